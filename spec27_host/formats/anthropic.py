"""Anthropic's Messages API."""

import re
from typing import Any

from spec27_host.formats.format import (
    Call,
    Format,
    ModelResponse,
    Tokens,
    count,
    get,
    items,
    parsed,
    result_in,
    text,
)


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


def _read(response: Any) -> ModelResponse | None:
    if not isinstance(get(response, "content"), list):
        return None
    answer = ModelResponse(response.get("model"), calls=_calls_in(response))
    usage = response.get("usage")
    if isinstance(get(usage, "input_tokens"), int):
        # Anthropic's `input_tokens` leaves out the cached tokens.
        cached = (
            count(usage, "cache_read_input_tokens"),
            count(usage, "cache_creation_input_tokens"),
        )
        input_tokens = count(usage, "input_tokens") + sum(cached)
        answer.tokens = Tokens(input_tokens, count(usage, "output_tokens"), *cached)
    return answer


def _calls_in(message: dict[str, Any]) -> list[Call]:
    """Return a message's tool calls, with the results of those that the server ran itself."""
    blocks = items(message, "content")
    results = {text(b, "tool_use_id"): b.get("content") for b in blocks if text(b, "tool_use_id")}
    return [
        Call(b.get("id"), b.get("name"), b.get("input"), result_in(results.get(text(b, "id"))))
        for b in blocks
        if text(b, "type").endswith("tool_use")
    ]


def _results(request: Any) -> list[Call]:
    asked: list[Call] = []
    results: list[Call] = []
    for message in items(request, "messages"):
        if message.get("role") == "assistant":
            asked, results = _calls_in(message), []
            continue
        for block in items(message, "content"):
            if block.get("type") == "tool_result" and block.get("status") != "running":
                id = block.get("tool_use_id")
                call = next((call for call in asked if call.id == id), Call(id, None))
                results.append(call._replace(result=result_in(block.get("content"))))
    return results


FORMAT = Format(
    re.compile(r"/messages$"),
    lambda request: isinstance(get(request, "messages"), list) and bool(get(request, "model")),
    _assemble,
    _read,
    _results,
)
