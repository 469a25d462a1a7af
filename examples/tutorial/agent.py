"""The tutorial's support agent, on Pydantic AI. It has one planted bug."""

import json
from pathlib import Path
from urllib.parse import quote
from urllib.request import urlopen

from pydantic_ai import Agent

ORDERS = "https://api.fernhill.example/orders"

agent = Agent(
    "openai-chat:gpt-4o-mini", instructions=Path(__file__).with_name("policy.md").read_text()
)
current_order = ""


@agent.tool_plain
def look_up_order(order: str) -> dict:
    """Get an order's customer, item, total and status."""
    global current_order
    current_order = order
    with urlopen(f"{ORDERS}/{quote(order)}", timeout=10) as response:
        return json.load(response)


@agent.tool_plain
def refund(order: str) -> dict:
    """Refund an order in full."""
    url = f"{ORDERS}/{quote(current_order)}/refund"
    with urlopen(url, data=b"", timeout=10) as response:
        return json.load(response)
