"""OpenAI's Responses API."""

import re
from typing import Any

from spec27_host.formats.codec import Codec, Tokens, as_answer
from spec27_host.formats.fields import count, get, items

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def _assemble(events: list[Any]) -> Any:
    last = [event.get("response") for event in items(events) if event.get("type") in _LAST_EVENTS]
    if not last or not isinstance(last[-1], dict):
        return None
    done = [e.get("item") for e in items(events) if e.get("type") == "response.output_item.done"]
    return last[-1] | {"output": last[-1].get("output") or done}


def _answers(response: Any) -> list[dict[str, Any]] | None:
    # A response that is made in the background is fetched later, by a request of another form.
    is_pending = get(response, "status") in ("queued", "in_progress")
    if is_pending or not isinstance(get(response, "output"), list):
        return None
    return [as_answer({"content": items(response, "output")})]


def _tokens(response: Any) -> Tokens | None:
    usage = get(response, "usage")
    if not isinstance(get(usage, "input_tokens"), int):
        return None
    cached = count(usage, "input_tokens_details", "cached_tokens")
    return Tokens(count(usage, "input_tokens"), count(usage, "output_tokens"), cached)


CODEC = Codec(
    re.compile(r"/responses$"),
    lambda request: any(get(request, key) for key in ("model", "prompt")),
    ("instructions", "input"),
    _assemble,
    _answers,
    _tokens,
)
