"""Anthropic's Messages API."""

import re
from typing import Any

from spec27_host.formats.codec import Codec, Tokens, as_answer
from spec27_host.formats.fields import count, get, items, parsed, text


def _assemble(events: list[Any]) -> Any:
    response: dict[str, Any] = {}
    usage: dict[str, Any] = {}
    blocks: dict[int, dict[str, Any]] = {}
    for event in items(events):
        kind, index = event.get("type"), count(event, "index")
        if kind == "content_block_start" and isinstance(event.get("content_block"), dict):
            blocks[index] = dict(event["content_block"])
        elif kind == "content_block_delta" and index in blocks:
            for name in ("text", "thinking", "partial_json"):
                if piece := text(event, "delta", name):
                    blocks[index][name] = text(blocks[index], name) + piece
        elif kind in ("message_start", "message_delta"):
            for part in items([event.get("message") or event.get("delta")]):
                response |= part
            for counts in items([get(event, "message", "usage"), event.get("usage")]):
                usage |= {name: value for name, value in counts.items() if value is not None}
    for block in blocks.values():
        if "partial_json" in block:
            block["input"] = parsed(block.pop("partial_json"))
    has_stop_event = any(get(event, "type") == "message_stop" for event in events)
    if not (response.get("stop_reason") or has_stop_event):
        return None
    return response | {"content": list(blocks.values()), "usage": usage}


def _tokens(response: Any) -> Tokens | None:
    usage = get(response, "usage")
    if not isinstance(get(usage, "input_tokens"), int):
        return None
    # Anthropic's `input_tokens` leaves out the cached tokens.
    cached = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    input_tokens = count(usage, "input_tokens") + sum(cached)
    return Tokens(input_tokens, count(usage, "output_tokens"), *cached)


CODEC = Codec(
    re.compile(r"/messages$"),
    lambda request: isinstance(get(request, "messages"), list) and bool(get(request, "model")),
    ("system", "messages"),
    _assemble,
    lambda response: [as_answer(response)] if isinstance(get(response, "content"), list) else None,
    _tokens,
)
