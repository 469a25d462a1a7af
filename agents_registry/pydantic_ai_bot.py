"""An order desk with a tool, on Pydantic AI.

Needs: pip install "pydantic-ai-slim[openai]"
Secret: OPENAI_API_KEY. Settings: MODEL, OPENAI_BASE_URL.
Logfire's tracing stays off unless you configure it here.
"""

import os

from pydantic_ai import Agent

from spec27 import context

# Below a turn's timeout of 60 s.
TIMEOUT_SECONDS = float(os.environ.get("REQUEST_TIMEOUT", "45"))
ORDERS = {"A-17": "shipped", "B-2": "cancelled"}

agent = Agent(
    f"openai-chat:{os.environ['MODEL']}",
    instructions=context.instructions or "You answer questions about orders.",
    model_settings={"timeout": TIMEOUT_SECONDS},
)


@agent.tool_plain
def look_up_order(order: str) -> str:
    """Give the status of an order, by its number."""
    return ORDERS.get(order, "unknown")
