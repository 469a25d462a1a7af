"""Read one chat message, in any common format, as events: text, tool calls and tool results.

The formats are OpenAI's chat completions and Responses, Anthropic's Messages, Gemini's contents,
Bedrock's Converse, ShareGPT, and the messages of OpenTelemetry's GenAI spans.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from spec27_host.formats.fields import get, items, parsed, result_in, text

_ROLES = {
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "ai", "model", "bot", "agent"), "agent"),
    **dict.fromkeys(("bard", "bing", "claude"), "agent"),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "ipython"), "result"),
    **dict.fromkeys(("tool_response", "tool_result"), "result"),
    **dict.fromkeys(("function_call", "tool_call"), "call"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_INLINE_CALL = re.compile(r"<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.S)
_ATTACHMENT = re.compile(r"image|audio|video|file|document|blob|uri|inline_?data", re.I)
_WRAPPED_RESULTS = ("functionResponse", "function_response", "toolResult")
_HIDDEN_PART_TYPES = ("thinking", "redacted_thinking", "reasoning", "item_reference")


class Unreadable(Exception):
    """A logged message or record cannot be read. The error's text is a sentence that says why."""


class Event(NamedTuple):
    """One part of a message: the user's text, the agent's text, a tool call or a tool's result."""

    kind: Literal["user", "agent", "call", "result"]
    text: str = ""
    id: str | None = None
    """The id of the tool call, for a call or a result."""
    name: str | None = None
    value: Any = None
    """A call's arguments, or its result."""


def is_a_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    has_a_speaker = text(value, "role") or (text(value, "from") and "value" in value)
    return bool(has_a_speaker) or _is_a_responses_item(value)


def events_of(message: Any) -> Iterator[Event]:
    """Yield the events in one message. A system message has none. Raises Unreadable."""
    if not is_a_message(message):
        raise Unreadable("It is not a message: it has no role.")
    if "role" not in message and _is_a_responses_item(message):
        yield from _events_of_part(message, "agent")
        return
    speaker = (text(message, "role") or text(message, "from")).strip().lower()
    if speaker not in _ROLES:
        raise Unreadable(f"Its role, {speaker[:40]!r}, is not user, assistant, system or tool.")
    role = _ROLES[speaker]
    keys = [key for key in ("content", "parts", "value", "text") if message.get(key) is not None]
    content = message[keys[0]] if keys else None
    if role == "call":
        calls = parsed(content)
        yield from map(_call, calls if isinstance(calls, list) else [calls])
    elif role == "result":
        yield from _results(message, content)
    elif role != "system":
        yield from _events_of_speaker(message, content, "user" if role == "user" else "agent")


def words_in(content: Any) -> str:
    """Return the text of a message's content, without its thinking."""
    shown = (part for part in items(content) if not _is_hidden(part))
    return content if isinstance(content, str) else "".join(text(part, "text") for part in shown)


def _is_hidden(part: dict[str, Any]) -> bool:
    return text(part, "type") in _HIDDEN_PART_TYPES or bool(part.get("thought"))


def calls_written_in(said: Event) -> list[Event]:
    """Split an agent's text into its words, and the calls that it has between <tool_call> tags."""
    calls = [parsed(found.strip()) for found in _INLINE_CALL.findall(said.text)]
    if not (calls and all(text(call, "name") for call in calls)):
        return [said]
    words = _INLINE_CALL.sub("", said.text).strip()
    return [*([said._replace(text=words)] if words else []), *map(_call, calls)]


def _events_of_speaker(
    message: dict[str, Any], content: Any, speaker: Literal["user", "agent"]
) -> Iterator[Event]:
    """Yield the events in a user's or an agent's message: its content, then its tool calls."""
    other_texts = [text(message, "refusal"), text(message, "audio", "transcript")]
    calls = []
    for key in ("tool_calls", "toolCalls", "function_call"):
        if written := parsed(message.get(key)):
            calls += written if isinstance(written, list) else [written]
    calls = [call for call in calls if not isinstance(call, dict) or any(call.values())]
    if content is None and not (calls or any(other_texts) or "content" in message):
        raise Unreadable("It has no content.")
    parts = content if isinstance(content, list) else [content]
    for part in [*parts, *filter(None, other_texts)]:
        if isinstance(part, dict):
            yield from _events_of_part(part, speaker)
        elif part is not None:
            yield Event(speaker, str(part))
    yield from map(_call, calls)


def _events_of_part(part: dict[str, Any], speaker: Literal["user", "agent"]) -> Iterator[Event]:
    """Yield the events in one part of a message. An attachment becomes a note such as `[image]`."""
    kind = text(part, "type")
    wrapped_call = (
        part.get("functionCall") or part.get("toolUse") or (not kind and part.get("function_call"))
    )
    if _is_hidden(part) and not wrapped_call:
        return
    if _is_a_result(part):
        if part.get("status") != "running":
            yield _result(part)
    elif wrapped_call:
        yield _call(wrapped_call)
    elif kind.replace("-", "_").endswith(("tool_use", "_call")):
        yield _call(part)
        if part.get("output") is not None:  # The server ran the tool itself.
            yield _result(part)._replace(id=_call(part).id)
    elif (said := _text_of(part)) is not None:
        yield Event(speaker, said)
    elif attachment := _ATTACHMENT.search(kind or " ".join(part)):
        yield Event(speaker, f"[{attachment[0].lower()}]")
    else:  # A part of an unknown kind may hold text, which checks must see.
        yield Event(speaker, json.dumps(part, ensure_ascii=False))


def _text_of(part: dict[str, Any]) -> str | None:
    """Return a part's text, or None for an image or another attachment."""
    keys = ["text", "refusal"]
    if text(part, "type").endswith("text"):
        keys.append("content")
    for key in keys:
        if isinstance(part.get(key), str):
            return str(part[key])
    return text(part, "text", "value") or None


def _is_a_responses_item(value: dict[str, Any]) -> bool:
    """Whether a value is an item of OpenAI's Responses API that has no role, such as a call."""
    kind = text(value, "type")
    return kind.endswith(("_call", "_call_output")) or kind in ("reasoning", "item_reference")


def _is_a_result(part: dict[str, Any]) -> bool:
    kind = text(part, "type").replace("-", "_")
    return bool(_first(part, *_WRAPPED_RESULTS)) or kind.endswith(
        ("tool_result", "_call_response", "_call_output")
    )


def _call(call: Any) -> Event:
    inner = get(call, "function") or get(call, "custom") or call
    name = text(inner, "name") or text(inner, "toolName")
    if not name and text(call, "type") not in ("function_call", "tool_call"):
        # A tool that the server runs, such as web_search, has no name but that of its type.
        name = text(call, "type").removesuffix("_call") if "_call" in text(call, "type") else ""
    if not name:
        raise Unreadable("It has a tool call without a name.")
    given = _first(inner, "arguments", "input", "args", "parameters", "action")
    id = _first(call, "call_id", "toolCallId", "toolUseId", "id")
    value = parsed(given) if given else None if get(call, "willContinue") else {}
    return Event("call", id=id and str(id), name=name, value=value)


def _results(message: dict[str, Any], content: Any) -> Iterator[Event]:
    """Yield the results in a message whose role is that of a tool."""
    if parts := [part for part in items(content) if _is_a_result(part)]:
        yield from map(_result, parts)
    else:
        id, name = _first(message, "tool_call_id", "id"), text(message, "name") or None
        yield Event("result", id=id and str(id), name=name, value=result_in(content))


def _result(part: dict[str, Any]) -> Event:
    inner = _first(part, *_WRAPPED_RESULTS) or part
    id = _first(inner, "tool_use_id", "toolUseId", "call_id", "toolCallId", "id")
    value = result_in(_first(inner, "content", "response", "result", "output"))
    return Event("result", id=id and str(id), name=text(inner, "name") or None, value=value)


def _first(data: Any, *keys: str) -> Any:
    """Return the value of the first of these keys that `data` has, or None."""
    return next((value for key in keys if (value := get(data, key)) is not None), None)
