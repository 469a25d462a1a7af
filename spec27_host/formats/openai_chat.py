"""OpenAI's chat completions, which many other servers speak too."""

import re
from typing import Any

from spec27_host.formats.codec import Codec, Tokens, as_answer
from spec27_host.formats.event_streams import DONE
from spec27_host.formats.fields import count, get, items, text


def _assemble(events: list[Any]) -> Any:
    response: dict[str, Any] = {}
    choices: dict[int, dict[str, Any]] = {}
    for event in events:
        for name in ("id", "model", "usage", "error"):
            if get(event, name):
                response[name] = event[name]
        for piece in items(event, "choices"):
            blank = {"message": {"role": "assistant", "content": ""}, "finish_reason": None}
            choice = choices.setdefault(count(piece, "index"), blank)
            choice["finish_reason"] = piece.get("finish_reason") or choice["finish_reason"]
            _add_delta(choice["message"], piece.get("delta"))
    has_ended = DONE in events or any(choice["finish_reason"] for choice in choices.values())
    return response | {"choices": list(choices.values())} if has_ended else None


def _add_delta(message: dict[str, Any], delta: Any) -> None:
    """Add one streamed fragment to the message that is being assembled."""
    for name in ("content", "refusal"):
        if text(delta, name):
            message[name] = message.get(name, "") + delta[name]
    legacy_calls = [{"function": delta["function_call"]}] if get(delta, "function_call") else []
    for piece in items(delta, "tool_calls") + legacy_calls:
        calls = message.setdefault("tool_calls", [])
        index = piece.get("index")
        call = next((each for each in reversed(calls) if each["index"] == index), None)
        if call is None or _starts_another_call(piece, call):
            function = {"name": "", "arguments": ""}
            call = {"index": index, "id": piece.get("id"), "function": function}
            calls.append(call)
        if name := text(piece, "function", "name"):
            call["function"]["name"] = name
        call["function"]["arguments"] += text(piece, "function", "arguments")


def _starts_another_call(piece: dict[str, Any], call: dict[str, Any]) -> bool:
    """Whether a fragment begins a new tool call, although it has the same index as `call`.

    Some servers give every call the index 0, or no index, and tell them apart by id or by name.
    """
    if not (text(piece, "function", "name") and call["function"]["name"]):
        return False
    if id := piece.get("id"):
        return bool(id != call["id"])
    return piece.get("index") is None


def tokens_in(response: Any) -> Tokens:
    usage = get(response, "usage")
    input_tokens, details = count(usage, "prompt_tokens"), get(usage, "prompt_tokens_details")
    # Gemini's server counts its thinking only in the total.
    output = max(count(usage, "completion_tokens"), count(usage, "total_tokens") - input_tokens)
    cached = count(details, "cached_tokens"), count(details, "cache_write_tokens")
    return Tokens(input_tokens, output, *cached)


CODEC = Codec(
    re.compile(r"/chat/completions$"),
    lambda request: isinstance(get(request, "messages"), list),
    ("messages",),
    _assemble,
    lambda response: [as_answer(c.get("message")) for c in items(response, "choices")] or None,
    lambda r: tokens_in(r) if isinstance(get(r, "usage", "prompt_tokens"), int) else None,
)
