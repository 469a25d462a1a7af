from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

history = []


def look_up(order: str) -> str:
    """Give an order's status."""
    return f"{order} has shipped"


agent = create_agent(ChatOpenAI(model="gpt-4o"), [look_up], system_prompt="Help with orders.")


def process(input):
    history[:] = agent.invoke({"messages": [*history, ("user", input)]})["messages"]
    return history[-1].content
