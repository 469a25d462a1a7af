"""Read one chat message, in any common format, as events: text, tool calls and tool results.

The formats are OpenAI's chat completions and Responses, Anthropic's Messages, Gemini's contents,
Bedrock's Converse, Ollama's and Cohere's chats, ShareGPT, LangChain's messages, and those of
OpenTelemetry's GenAI spans.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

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
_ATTACHMENT = re.compile(r"image|audio|video|file|document|blob|uri|inline_?data", re.I)
_WRAPPED_RESULTS = (
    *("functionResponse", "function_response", "toolResult", "toolResponse", "codeExecutionResult"),
)
_CONTENT_KEYS = ("content", "parts", "value", "text")
_ONLY_WORDS = {"role", "from", "name", *_CONTENT_KEYS}
_RESULT_KEYS = ("content", "response", "result", "output")
_CALL_KEYS = ("tool_calls", "toolCalls", "function_call", "invalid_tool_calls")
_KNOWN_KEYS = {*_ONLY_WORDS, *_CALL_KEYS}
# These hold a model's thinking or a client's bookkeeping. They have no words and hide no call.
_HIDDEN_TYPES = (
    *("thinking", "redacted_thinking", "reasoning", "item_reference", "compaction", "step-start"),
    *("mcp_list_tools", "mcp_approval_response", "program", "program_output", "tool_search_output"),
)
_HIDDEN_KEYS = {"reasoningContent", "cachePoint", "thoughtSignature", "thought_signature"}
_MAY_HOLD_A_CALL = re.compile(r"(tool|function)_?(calls?|uses?|invocations?)$", re.I)
_ARGUMENT_KEYS = ("arguments", "input", "args", "parameters", "action", "operation")
_BOOKKEEPING = {"id", "call_id", "type", "name", "status", "index", "caller", "toolUseId"}
_BOOKKEEPING |= {"toolCallId", "toolName", "toolType", "server_label", "willContinue"}
_OUTPUT_KEYS = ("output", "outputs", "results")
UNNAMED_TOOL = "hosted_tool"
"""The name for a tool that a provider has run, and has not named."""


class Unreadable(Exception):
    """A logged message or record cannot be read. The error's text is a sentence that says why."""


class Event(msgspec.Struct, frozen=True):
    """One part of a message: the user's text, the agent's text, a tool call or a tool's result."""

    kind: Literal["user", "agent", "call", "result"]
    text: str = ""
    id: str | None = None
    """The id of the tool call, for a call or a result."""
    name: str | None = None
    value: Any = None
    """A call's arguments, or its result."""
    is_hosted: bool = False
    """Whether the call is of a tool that the model's provider runs, and so has run."""
    doubt: str | None = None
    """What was not understood here, and may hide a tool call."""
    place: tuple[dict[str, Any], str] | None = None
    """For a result, the object and the key at which its message holds it."""


def is_a_message(value: Any) -> bool:
    return _is_a_plain_message(plain_message(value))


def _is_a_plain_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    has_a_speaker = text(value, "role") or (text(value, "from") and "value" in value)
    return bool(has_a_speaker) or _is_a_responses_item(value)


def plain_message(value: Any) -> Any:
    """Give a role to a message of LangChain's, in any of its three forms. Others are unchanged."""
    if not isinstance(value, dict) or ("role" in value and "additional_kwargs" not in value):
        return value
    fields = next(iter(items([value.get("kwargs"), value.get("data"), value])))
    kind = text(value, "id", -1) if "lc" in value else text(value, "type")
    speaker = text(fields, "role") or re.sub("(Message)?(Chunk)?$", "", kind).lower()
    if not ("content" in fields and (speaker in _ROLES or "role" in fields)):
        return value
    # The provider's own form of the calls is kept beside LangChain's, if there is one.
    has_calls = any(map(fields.get, _CALL_KEYS))
    more = items([] if has_calls else [fields.get("additional_kwargs")])
    extras = {key: item for each in more for key, item in each.items() if item and key != "content"}
    return fields | extras | {"role": speaker}


def instructions_in(message: Any) -> str:
    """Return the text of a system message, or "" for any other."""
    message = plain_message(message)
    if _ROLES.get(_speaker_of(message)) != "system":
        return ""
    content = _first(message, *_CONTENT_KEYS)
    texts = [content] if isinstance(content, str) else map(_text_of, items(content))
    return "\n".join(filter(None, texts))


def _speaker_of(message: Any) -> str:
    return (text(message, "role") or text(message, "from")).strip().lower()


def events_of(message: Any) -> list[Event]:
    """Return the events in one message. A system message has none. Raises Unreadable."""
    if not _is_a_plain_message(message := plain_message(message)):
        raise Unreadable("It is not a message: it has no role.")
    if "role" not in message and _is_a_responses_item(message):
        return list(_events_of_part(message, "agent"))
    if (role := _ROLES.get(speaker := _speaker_of(message))) is None:
        raise Unreadable(f"Its role, {speaker[:40]!r}, is not user, assistant, system or tool.")
    content = _first(message, *_CONTENT_KEYS)
    if role == "call":
        calls = parsed(content)
        return list(map(call_in, calls if isinstance(calls, list) else [calls]))
    if role == "result":
        return _results(message, content)
    if role == "system":
        return []
    return _events_of_speaker(message, content, "user" if role == "user" else "agent")


def words_in(content: Any) -> str:
    """Return the text of a message's content, without its thinking."""
    shown = (part for part in items(content) if not _is_hidden(part))
    return content if isinstance(content, str) else "".join(text(part, "text") for part in shown)


def _is_hidden(part: dict[str, Any]) -> bool:
    has_nothing_else = all(key in _HIDDEN_KEYS or value is None for key, value in part.items())
    return has_nothing_else or text(part, "type") in _HIDDEN_TYPES or bool(part.get("thought"))


def _events_of_speaker(
    message: dict[str, Any], content: Any, speaker: Literal["user", "agent"]
) -> list[Event]:
    """Return the events in a user's or an agent's message: its content, then its tool calls."""
    if isinstance(content, str) and message.keys() <= _ONLY_WORDS:  # As most messages are.
        return [Event(speaker, content)]
    other_texts = [text(message, "refusal"), text(message, "audio", "transcript")]
    calls = []
    for key in _CALL_KEYS:
        if key in message and (written := parsed(message[key])):
            calls += written if isinstance(written, list) else [written]
    calls = [call for call in calls if not _is_blank(call)]
    if content is None and not (calls or any(other_texts) or "content" in message):
        raise Unreadable("It has no content.")
    events: list[Event] = []
    for part in [
        *(content if isinstance(content, list) else [content]),
        *filter(None, other_texts),
    ]:
        if isinstance(part, dict):
            events += _events_of_part(part, speaker)
        elif part is not None:
            events.append(Event(speaker, str(part)))
    # LangChain lists a call again that is also a part of the content.
    listed = list(map(call_in, calls))
    if events and listed:
        repeated = {(call.id, call.name) for call in listed if call.id}
        events = [e for e in events if e.kind != "call" or (e.id, e.name) not in repeated]
    events += listed
    for key, value in message.items():
        if value and key not in _KNOWN_KEYS and _MAY_HOLD_A_CALL.search(key):
            events.append(Event(speaker, doubt=f"the field {key[:60]}"))
    return events


def _is_blank(call: Any) -> bool:
    """Whether a call has neither a name nor arguments, which some servers send for no call."""
    inner = get(call, "function") or call
    return isinstance(inner, dict) and not any(inner.values())


def _events_of_part(part: dict[str, Any], speaker: Literal["user", "agent"]) -> Iterator[Event]:
    """Yield the events in one part of a message. An attachment becomes a note such as `[image]`."""
    kind = text(part, "type")
    if call := _wrapped_call(part):
        yield call_in(call)
    elif _is_hidden(part):
        return
    elif _is_a_result(part):
        if part.get("status") != "running":
            yield _result(part)
    elif kind.replace("-", "_").endswith(("tool_use", "_call")):
        event, output = call_in(part), _first(part, *_OUTPUT_KEYS)
        event = replace(event, id=event.id or (output and f"hosted-{id(part)}") or None)
        yield event
        if output is not None:  # The server ran the tool itself.
            yield Event("result", id=event.id, name=event.name, value=result_in(output))
    elif kind == "message" or "role" in part:
        yield from events_of({"role": "assistant"} | part)
    elif (said := _text_of(part)) is not None:
        yield Event(speaker, said)
    elif attachment := _ATTACHMENT.search(kind or " ".join(part)):
        yield Event(speaker, f"[{attachment[0].lower()}]")
    else:  # A part of an unknown kind may hold text, which checks must see.
        doubt = f"a part of the kind {(kind or min(part))[:60]}" if speaker == "agent" else None
        yield Event(speaker, json.dumps(part, ensure_ascii=False), doubt=doubt)


def _wrapped_call(part: dict[str, Any]) -> Any:
    """Return the call in a part that names its kind by a key, as Gemini's and Bedrock's do."""
    hosted = {"type": "server_tool_use"}
    if isinstance(call := part.get("toolCall"), dict) and "toolType" in call:
        return call | hosted | {"name": text(call, "toolType").lower().removesuffix("_web")}
    if isinstance(code := part.get("executableCode"), dict):
        return code | hosted | {"name": "code_execution"}
    in_snake_case = not text(part, "type") and part.get("function_call")
    return part.get("functionCall") or part.get("toolUse") or in_snake_case


def _text_of(part: dict[str, Any]) -> str | None:
    """Return a part's text, or None for an image or another attachment."""
    keys = ["text", "refusal"]
    if text(part, "type").endswith("text"):
        keys.append("content")
    for key in keys:
        if isinstance(part.get(key), str):
            return str(part[key])
    guarded = text(part, "guardContent", "text", "text")
    cited = words_in(get(part, "citationsContent", "content"))
    return text(part, "text", "value") or guarded or cited or None


def _is_a_responses_item(value: dict[str, Any]) -> bool:
    """Whether a value is an item of OpenAI's Responses API that has no role, such as a call."""
    kind = text(value, "type")
    return kind.endswith(("_call", "_call_output")) or kind in (
        *_HIDDEN_TYPES,
        "mcp_approval_request",
    )


def _is_a_result(part: dict[str, Any]) -> bool:
    kind = text(part, "type").replace("-", "_")
    return bool(_first(part, *_WRAPPED_RESULTS)) or kind.endswith(
        ("tool_result", "_call_response", "_call_output")
    )


def call_in(call: Any) -> Event:
    """Read a tool call in any format. Raises Unreadable if it has no name."""
    inner = get(call, "function") or get(call, "custom") or call
    name = text(inner, "name") or text(inner, "toolName")
    if not name and text(call, "type") not in ("function_call", "tool_call"):
        # A tool that the server runs, such as web_search, has no name but that of its type.
        name = text(call, "type").removesuffix("_call") if "_call" in text(call, "type") else ""
    if not name:
        raise Unreadable("It has a tool call without a name.")
    kind, id = text(call, "type"), _first(call, "call_id", "toolCallId", "toolUseId", "id")
    # An item that the client must answer has a call_id for that.
    is_an_item = kind.endswith("_call") and kind not in ("function_call", "tool_call")
    is_hosted = kind in ("server_tool_use", "mcp_tool_use") or (
        is_an_item and not call.get("call_id")
    )
    value, doubt = _arguments(inner), None
    is_free_text = kind.startswith("custom") or bool(get(call, "custom"))
    if get(call, "willContinue"):
        value, doubt = None, f"the arguments of {name[:60]}, which came in pieces"
    elif isinstance(value, str) and value.lstrip().startswith("{") and not is_free_text:
        doubt = f"arguments of {name[:60]} that are not JSON"  # They may be those of two calls.
    elif name == UNNAMED_TOOL:
        doubt = "a hosted tool that it does not name"
    return Event("call", "", id and str(id), name, value, is_hosted, doubt)


def _arguments(call: dict[str, Any]) -> Any:
    """Return a call's arguments. If no usual key has them, they are all its other fields."""
    given = _first(call, *_ARGUMENT_KEYS)
    if given and not (given == call.get("action") and isinstance(given, str)):
        return parsed(given)
    if given in ("", {}, []):
        return {}
    if text(call, "type") == "server_tool_use" and call.get("input", "") is None:
        return None
    others = call.keys() - {*_BOOKKEEPING, *_ARGUMENT_KEYS, *_OUTPUT_KEYS, "result"}
    return {key: call[key] for key in call if key in others and call[key] is not None}


def _results(message: dict[str, Any], content: Any) -> list[Event]:
    """Return the results in a message whose role is that of a tool."""
    if type(content) is list and (parts := list(filter(_is_a_result, items(content)))):
        return list(map(_result, parts))
    id = _first(message, "tool_call_id", "id")
    name, place = (
        text(message, "name") or text(message, "tool_name"),
        _place_of(message, *_CONTENT_KEYS),
    )
    return [Event("result", "", id and str(id), name or None, result_in(content), place=place)]


def _result(part: dict[str, Any]) -> Event:
    inner = _first(part, *_WRAPPED_RESULTS) or part
    id = _first(inner, "tool_use_id", "toolUseId", "call_id", "toolCallId", "id")
    value, name = result_in(_first(inner, *_RESULT_KEYS)), text(inner, "name") or None
    return Event("result", "", id and str(id), name, value, place=_place_of(inner, *_RESULT_KEYS))


def _place_of(holder: Any, *keys: str) -> tuple[dict[str, Any], str] | None:
    """Return the place of the value that `_first` gives, or else the place where one would go."""
    if not isinstance(holder, dict):
        return None
    for key in keys:
        if holder.get(key) is not None:
            return holder, key
    return holder, next((key for key in keys if key in holder), keys[0])


def _first(data: Any, *keys: str) -> Any:
    """Return the value of the first of these keys that `data` has, or None."""
    for key in keys if isinstance(data, dict) else ():
        if (value := data.get(key)) is not None:
            return value
    return None
