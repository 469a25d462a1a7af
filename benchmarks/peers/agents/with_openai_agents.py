from agents import Agent, Runner, function_tool, set_tracing_disabled

set_tracing_disabled(True)
history = []


@function_tool
def look_up(order: str) -> str:
    """Give an order's status."""
    return f"{order} has shipped"


agent = Agent(name="Clerk", instructions="Help with orders.", model="gpt-4o", tools=[look_up])


async def process(input):
    result = await Runner.run(agent, [*history, {"role": "user", "content": input}])
    history[:] = result.to_input_list()
    return result.final_output
