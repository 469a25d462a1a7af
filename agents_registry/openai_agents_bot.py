"""An order desk with a tool, on the OpenAI Agents SDK.

Needs: pip install openai-agents
Secret: OPENAI_API_KEY. Settings: MODEL, OPENAI_BASE_URL.
"""

import os

from agents import Agent, OpenAIChatCompletionsModel, function_tool
from openai import AsyncOpenAI

from spec27 import context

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
