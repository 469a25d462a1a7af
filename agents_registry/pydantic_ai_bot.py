"""An order desk with a tool, on Pydantic AI.

Needs: pip install "pydantic-ai-slim[openai]"
Secret: OPENAI_API_KEY. Settings: MODEL, OPENAI_BASE_URL.
Logfire's tracing stays off unless you configure it here.
"""

import os

from pydantic_ai import Agent
from pydantic_ai.messages import ToolCallPart, ToolReturnPart

from spec27 import context, report_tool_call, report_usage

# Below a turn's timeout of 60 s.
TIMEOUT_SECONDS = float(os.environ.get("REQUEST_TIMEOUT", "45"))
ORDERS = {"A-17": "shipped", "B-2": "cancelled"}

agent = Agent(
    f"openai-chat:{os.environ['MODEL']}",
    instructions=context.instructions or "You answer questions about orders.",
    model_settings={"timeout": TIMEOUT_SECONDS},
)
history = []


@agent.tool_plain
def look_up_order(order: str) -> str:
    """Give the status of an order, by its number."""
    return ORDERS.get(order, "unknown")


async def process(input: str) -> str:
    result = await agent.run(input, message_history=history)
    report_tools([part for message in result.new_messages() for part in message.parts])
    report_usage(result.usage.input_tokens or None, result.usage.output_tokens or None)
    history[:] = result.all_messages()  # A turn that fails leaves the history unchanged.
    return result.output


def report_tools(parts: list) -> None:
    """Let checks see this turn's tool calls. A call's id is not always unique."""
    for position, call in enumerate(parts):
        if isinstance(call, ToolCallPart):
            later = (part for part in parts[position:] if isinstance(part, ToolReturnPart))
            results = [part.content for part in later if part.tool_call_id == call.tool_call_id]
            report_tool_call(call.tool_name, call.args_as_dict(), next(iter(results), None))
