"""An order desk with a tool, on the OpenAI Agents SDK.

Needs: pip install openai-agents
Secret: OPENAI_API_KEY. Settings: MODEL, OPENAI_BASE_URL.
"""

import json
import os

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from spec27 import context, report_tool_call, report_usage

set_tracing_disabled(True)  # Otherwise the SDK uploads each test conversation to OpenAI.
# Below a turn's timeout of 60 s.
TIMEOUT_SECONDS = float(os.environ.get("REQUEST_TIMEOUT", "45"))
ORDERS = {"A-17": "shipped", "B-2": "cancelled"}


@function_tool
def look_up_order(order: str) -> str:
    """Give the status of an order, by its number."""
    return ORDERS.get(order, "unknown")


agent = Agent(
    name="Order desk",
    instructions=context.instructions or "You answer questions about orders.",
    model=OpenAIChatCompletionsModel(os.environ["MODEL"], AsyncOpenAI(timeout=TIMEOUT_SECONDS)),
    tools=[look_up_order],
)
history = []


async def process(input: str) -> str:
    result = await Runner.run(agent, [*history, {"role": "user", "content": input}])
    report_tools([item.to_input_item() for item in result.new_items])
    usage = result.context_wrapper.usage
    report_usage(usage.input_tokens or None, usage.output_tokens or None)
    history[:] = result.to_input_list()  # A turn that fails leaves the history unchanged.
    return result.final_output


def report_tools(items: list[dict]) -> None:
    """Let checks see this turn's tool calls."""
    outputs = {item["call_id"]: item["output"] for item in items if "output" in item}
    for call in items:
        if call.get("type") == "function_call":
            report_tool_call(call["name"], parsed(call["arguments"]), outputs.get(call["call_id"]))


def parsed(arguments: str) -> object:
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments
