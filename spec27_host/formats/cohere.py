"""Both versions of Cohere's chat."""

from typing import Any

from spec27_host.formats.codec import Codec, as_answer
from spec27_host.formats.fields import count, get, items
from spec27_host.formats.openai_chat import add_delta
from spec27_host.formats.usage import Charge, Tokens


def _assemble(events: list[Any]) -> Any:
    message: dict[str, Any] = {"role": "assistant", "content": ""}
    for event in items(events):
        if event.get("event_type") == "stream-end":  # In version 1, this has the whole response.
            return event.get("response")
        if event.get("type") == "message-end" and isinstance(event.get("delta"), dict):
            return event["delta"] | {"message": message}
        piece = get(event, "delta", "message")
        calls = [c | {"index": event.get("index")} for c in items([get(piece, "tool_calls")])]
        add_delta(message, {"content": get(piece, "content", "text"), "tool_calls": calls})
    return None


def _answers(response: Any) -> list[dict[str, Any]] | None:
    if not get(response, "finish_reason"):
        return None
    if isinstance(response.get("message"), dict):
        return [as_answer(response["message"])]
    message = {"content": response.get("text"), "tool_calls": response.get("tool_calls")}
    return [as_answer(message)] if "generation_id" in response else None


def _history(request: Any) -> list[Any]:
    """Return a request's messages. In version 1, each result comes with its call."""
    holders = [*items(request, "chat_history"), request]
    results = [result for holder in holders for result in items(holder, "tool_results")]
    return items(request, "messages") or [
        {"role": "tool", "name": get(result, "call", "name"), "content": result.get("outputs")}
        for result in results
    ]


def _usage(response: Any) -> Any:
    return get(response, "usage") or get(response, "meta")


def _tokens(response: Any) -> Tokens | None:
    counts = get(_usage(response), "tokens") or get(_usage(response), "billed_units")
    return Tokens(count(counts, "input_tokens"), count(counts, "output_tokens")) if counts else None


CODEC = Codec(
    paths={"POST": r"\.cohere\.(com|ai)/v\d/chat$"},
    is_request=lambda r: any(get(r, key) for key in ("messages", "message", "tool_results")),
    prompt_keys=("preamble", "chat_history", "message", "messages"),
    assemble=_assemble,
    answers=_answers,
    tokens=_tokens,
    charges=lambda response: [Charge(("cohere", "default"), {"usage": _usage(response)})],
    usage_fields=("tokens", "billed_units", "cached_tokens"),
    history=_history,
)
