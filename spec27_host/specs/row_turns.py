"""Read the turns of a row that holds a whole conversation.

The row has either chat messages, or an eval case of Google's Agent Development Kit (ADK).
"""

from typing import Any, NamedTuple

from spec27_host.engine.checks.matching import parse_json
from spec27_host.formats.messages import conversation
from spec27_host.formats.messages.events import is_a_message
from spec27_host.specs.documents import typed
from spec27_host.specs.tables import normal_name


class RowTurn(NamedTuple):
    """One message of the user in a row, with what the row expects of the agent in that turn."""

    say: str
    expected: str | None = None
    """The reply that the row expects."""
    tools: list[dict[str, Any]] = []
    """The tool calls that the row expects, each in the form of `tool_called`."""


def messages_in(cell: Any) -> list[Any] | None:
    """Return the chat messages in a cell, or else None. In a table, they are JSON text."""
    value = parse_json(cell) if isinstance(cell, str) and cell.startswith("[") else cell
    # Other data has a `role` too, such as a list of people.
    has_speech = isinstance(value, list) and any(
        is_a_message(item) and item.keys() & {"content", "parts", "value"} for item in value
    )
    return value if has_speech else None


def turns_of_messages(messages: list[Any]) -> list[RowTurn]:
    """Return one turn for each of the user's messages. Raises Unreadable."""
    return [RowTurn(turn.user) for turn in conversation.build_turns(messages).turns if turn.user]


def is_from_adk(row: dict[str, Any]) -> bool:
    keys = set(map(normal_name, row))
    return "eval_id" in keys and bool(keys & {"conversation", "conversation_scenario"})


def adk_case(row: dict[str, Any]) -> tuple[dict[str, Any], list[RowTurn]]:
    """Return the cells that an eval case of ADK stands for, and its turns."""
    scenario = _field(row, "conversation_scenario")
    cells = {"name": _field(row, "eval_id"), "goal": _field(scenario, "conversation_plan")}
    opening = _field(scenario, "starting_prompt")
    turns = [RowTurn(str(opening))] if opening else []
    for invocation in _objects(_field(row, "conversation")):
        data = _field(invocation, "intermediate_data")
        events = _objects(_field(data, "invocation_events"))
        parts = [part for event in events for part in _parts(event.get("content"))]
        calls = _objects(_field(data, "tool_uses"))
        calls += _objects([_field(part, "function_call") for part in parts])
        tools = [
            {"name": call.get("name"), "arguments": typed(call.get("args") or {})} for call in calls
        ]
        said = _text(_field(invocation, "user_content"))
        answered = _text(_field(invocation, "final_response"))
        turns.append(RowTurn(said, answered or None, tools))
    return cells, turns


def _field(data: Any, name: str) -> Any:
    """Return a field or None. ADK writes its keys in snake_case or in camelCase."""
    items = data.items() if isinstance(data, dict) else ()
    return next((value for key, value in items if normal_name(key) == name), None)


def _objects(value: Any) -> list[dict[str, Any]]:
    """Return the mappings in a list, or nothing if the value is not a list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _parts(content: Any) -> list[dict[str, Any]]:
    return _objects(_field(content, "parts"))


def _text(content: Any) -> str:
    return "\n".join(str(part["text"]) for part in _parts(content) if part.get("text")).strip()
