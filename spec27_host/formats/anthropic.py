"""Anthropic's Messages API, which Bedrock and Vertex serve too."""

from typing import Any

from spec27_host.formats.codec import Codec, as_answer
from spec27_host.formats.fields import count, get, items, parsed, text
from spec27_host.formats.usage import Charge, Tokens, price_context

# Anthropic's `input_tokens` leaves out the cached tokens.
_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_STREAMED_FIELDS = ("text", "thinking", "partial_json")
_OTHER_DELTAS = ("signature_delta", "citations_delta", "compaction_delta")


def _assemble(events: list[Any]) -> Any:
    response: dict[str, Any] = {}
    usage: dict[str, Any] = {}
    blocks: list[dict[str, Any]] = []
    by_index: dict[int, dict[str, Any]] = {}
    for event in items(events):
        kind, index = event.get("type"), count(event, "index")
        if kind == "content_block_start" and isinstance(event.get("content_block"), dict):
            by_index[index] = dict(event["content_block"])
            blocks.append(by_index[index])
        elif kind == "content_block_delta":
            _add_delta(event.get("delta"), by_index.get(index), blocks)
        elif kind in ("message_start", "message_delta"):
            blocks += items(event, "message", "content")  # A call that code made comes whole.
            for part in items([event.get("message") or event.get("delta")]):
                response |= part
            for counts in items([get(event, "message", "usage"), event.get("usage")]):
                usage |= {name: value for name, value in counts.items() if value is not None}
    for block in blocks:
        if "partial_json" in block:
            block["input"] = parsed(block.pop("partial_json"))
    has_stop_event = any(get(event, "type") == "message_stop" for event in events)
    if not (response.get("stop_reason") or has_stop_event):
        return None
    return response | {"content": blocks, "usage": usage}


def _add_delta(delta: Any, block: dict[str, Any] | None, blocks: list[dict[str, Any]]) -> None:
    name = next((name for name in _STREAMED_FIELDS if isinstance(get(delta, name), str)), None)
    if name and block is not None:
        if delta[name]:
            block[name] = text(block, name) + delta[name]
    elif text(delta, "type") not in _OTHER_DELTAS:
        blocks.append({"type": text(delta, "type"), "delta": delta})  # So that it is not lost.


def _iterations(response: Any) -> list[Any]:
    """Return the usage of each pass of a model. The top level sums only the `message` ones."""
    usage = get(response, "usage")
    return [usage, *(e for e in items(usage, "iterations") if e.get("type") != "message")]


def _tokens(response: Any) -> Tokens | None:
    if not isinstance(get(response, "usage", "input_tokens"), int):
        return None
    parts = items(response, "usage", "iterations") or [response["usage"]]
    input_tokens = sum(count(part, name) for part in parts for name in _INPUTS)
    return Tokens(input_tokens, sum(count(part, "output_tokens") for part in parts))


def _charges(response: Any) -> list[Charge]:
    top = get(response, "usage")
    context = price_context(service_tier=get(top, "service_tier"), speed=get(top, "speed"))
    searches = {"web_searches": count(top, "server_tool_use", "web_search_requests")}
    return [
        Charge(
            ("anthropic", "default"),
            {"usage": usage},
            text(usage, "model") or None,
            context,
            searches if usage is top else {},
        )
        for usage in _iterations(response)
    ]


def _is_from_code(response: Any) -> bool:
    """Whether a response only passes on the calls that the model's running code has made."""
    callers = [text(block, "caller", "type") for block in items(response, "content")]
    return all(caller.startswith("code_execution") for caller in callers)


CODEC = Codec(
    paths={"POST": r"/messages$"},
    is_request=lambda request: (
        isinstance(get(request, "messages"), list)
        and bool(get(request, "model") or get(request, "anthropic_version"))
    ),
    prompt_keys=("system", "messages"),
    assemble=_assemble,
    answers=lambda r: [as_answer(r)] if isinstance(get(r, "content"), list) else None,
    tokens=_tokens,
    charges=_charges,
    usage_fields=(*_INPUTS, "output_tokens", "cache_creation", "iterations"),
    may_be_free=_is_from_code,
)
