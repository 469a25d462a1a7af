"""Read the turns of a row that holds a whole conversation.

The row has either chat messages, or an eval case of Google's Agent Development Kit (ADK).
"""

from typing import Any, NamedTuple

from spec27_host.engine.checks.values import parse_json
from spec27_host.formats.fields import items
from spec27_host.formats.messages.events import is_a_message
from spec27_host.specs.documents import typed
from spec27_host.specs.tables import normal_name


class RowTurn(NamedTuple):
    """One message of the user in a row, with what the row expects of the agent in that turn."""

    say: str
    expected: str | None = None
    """The reply that the row expects."""
    tools: list[dict[str, Any]] | None = None
    """The row's `tool_sequence` for the turn, if it says which tools are called."""


def messages_in(cell: Any) -> list[Any] | None:
    """Return the chat messages in a cell, or else None. In a table, they are JSON text."""
    value = parse_json(cell) if isinstance(cell, str) and cell.startswith("[") else cell
    # Other data has a `role` too, such as a list of people.
    has_speech = isinstance(value, list) and any(
        is_a_message(item) and item.keys() & {"content", "parts", "value"} for item in value
    )
    return value if has_speech else None


def is_from_adk(row: dict[str, Any]) -> bool:
    keys = set(map(normal_name, row))
    return "eval_id" in keys and bool(keys & {"conversation", "conversation_scenario"})


def adk_case(row: dict[str, Any]) -> tuple[dict[str, Any], list[RowTurn]]:
    """Return the cells that an eval case of ADK stands for, and its turns."""
    scenario = _field(row, "conversation_scenario")
    cells = {"name": _field(row, "eval_id"), "goal": _field(scenario, "conversation_plan")}
    opening = _field(scenario, "starting_prompt")
    turns = [RowTurn(str(opening))] if opening else []
    lists_tools = False
    for invocation in items(_field(row, "conversation")):
        data = _field(invocation, "intermediate_data")
        events = items(_field(data, "invocation_events"))
        parts = [part for event in events for part in items(_field(event.get("content"), "parts"))]
        calls = items(_field(data, "tool_uses"))
        calls += items([_field(part, "function_call") for part in parts])
        tools = [
            {"name": call.get("name"), "arguments": typed(call.get("args") or {})} for call in calls
        ]
        said = _text(_field(invocation, "user_content"))
        answered = _text(_field(invocation, "final_response"))
        turns.append(RowTurn(said, answered or None, tools))
        lists_tools |= bool(tools) or _field(data, "tool_uses") is not None
    return cells, turns if lists_tools else [turn._replace(tools=None) for turn in turns]


def _field(data: Any, name: str) -> Any:
    """Return a field or None. ADK writes its keys in snake_case or in camelCase."""
    pairs = data.items() if isinstance(data, dict) else ()
    return next((value for key, value in pairs if normal_name(key) == name), None)


def _text(content: Any) -> str:
    parts = items(_field(content, "parts"))
    return "\n".join(str(part["text"]) for part in parts if part.get("text")).strip()
