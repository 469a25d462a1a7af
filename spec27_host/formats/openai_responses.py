"""OpenAI's Responses API."""

from collections import Counter
from typing import Any

from spec27_host.formats.codec import Codec, as_answer
from spec27_host.formats.fields import count, get, items, text
from spec27_host.formats.usage import Charge, Tokens, price_context

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_FEES = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "containers",
    "image_generation_call": "images",
}


def is_pending(response: Any) -> bool:
    """Whether a response is being made in the background, and is to be fetched later."""
    return get(response, "status") in ("queued", "in_progress") and "output" in response


def _assemble(events: list[Any]) -> Any:
    last = [event.get("response") for event in items(events) if event.get("type") in _LAST_EVENTS]
    if not last or not isinstance(last[-1], dict):
        return None
    done = [e.get("item") for e in items(events) if e.get("type") == "response.output_item.done"]
    has_all = len(items(last[-1], "output")) >= len(done)
    return last[-1] | {"output": items(last[-1], "output") if has_all else done}


def _answers(response: Any) -> list[dict[str, Any]] | None:
    if get(response, "output") != (output := items(response, "output")):
        return None
    own = [item for item in output if item.get("role") != "user"]  # Compacting repeats the user's.
    return [] if is_pending(response) else [as_answer({"content": own})]


def _tokens(response: Any) -> Tokens | None:
    usage = get(response, "usage")
    if is_pending(response) or not isinstance(get(usage, "input_tokens"), int):
        return None
    counted = Tokens(count(usage, "input_tokens"), count(usage, "output_tokens"))
    return counted.with_total(count(usage, "total_tokens"))


def _charges(response: Any) -> list[Charge]:
    # To open a page that a search has found costs no fee.
    paid = [e for e in items(response, "output") if text(e, "action", "type") in ("", "search")]
    fees = Counter(_FEES[kind] for each in paid if (kind := text(each, "type")) in _FEES)
    context = price_context(service_tier=response.get("service_tier"))
    return [Charge(("openai", "responses"), response, context=context, fees=fees)]


CODEC = Codec(
    paths={"POST": r"/responses(/compact)?$", "GET": r"/responses/resp_\w+$"},
    is_request=lambda request: any(get(request, key) for key in ("model", "prompt")),
    prompt_keys=("instructions", "input"),
    assemble=_assemble,
    answers=_answers,
    tokens=_tokens,
    charges=_charges,
    usage_fields=("input_tokens", "output_tokens", "total_tokens"),
)
