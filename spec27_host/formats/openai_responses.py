"""OpenAI's Responses API."""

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

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def _assemble(events: list[Any]) -> Any:
    last = [event.get("response") for event in items(events) if event.get("type") in _LAST_EVENTS]
    if not last or not isinstance(last[-1], dict):
        return None
    done = [e.get("item") for e in items(events) if e.get("type") == "response.output_item.done"]
    return last[-1] | {"output": last[-1].get("output") or done}


def _read(response: Any) -> ModelResponse | None:
    # A response that is made in the background is fetched later, by a request of another form.
    is_pending = get(response, "status") in ("queued", "in_progress")
    if is_pending or not isinstance(get(response, "output"), list):
        return None
    answer = ModelResponse(response.get("model"), cost=get(response, "usage", "cost"))
    usage = response.get("usage")
    if isinstance(get(usage, "input_tokens"), int):
        cached = count(usage, "input_tokens_details", "cached_tokens")
        answer.tokens = Tokens(count(usage, "input_tokens"), count(usage, "output_tokens"), cached)
    answer.calls = [_call(item) for item in items(response, "output") if _is_call(item)]
    return answer


def _is_call(item: dict[str, Any]) -> bool:
    return text(item, "type").endswith("_call")


def _call(item: dict[str, Any]) -> Call:
    """Read a tool call. A tool that the server runs, such as `web_search`, is named by its type."""
    name = item.get("name") or item["type"].removesuffix("_call")
    given = [item[key] for key in ("arguments", "input", "action") if item.get(key)]
    arguments = parsed(given[0]) if given else {}
    return Call(item.get("call_id"), name, arguments, result_in(item.get("output")))


def _results(request: Any) -> list[Call]:
    asked: dict[str, Call] = {}
    results: list[Call] = []
    for item in items(request, "input"):
        if _is_call(item):
            asked[text(item, "call_id")], results = _call(item), []
        elif text(item, "type").endswith("_call_output"):
            call = asked.get(text(item, "call_id")) or Call(item.get("call_id"), None)
            results.append(call._replace(result=result_in(item.get("output"))))
    return results


FORMAT = Format(
    re.compile(r"/responses$"),
    lambda request: any(get(request, key) for key in ("model", "prompt")),
    _assemble,
    _read,
    _results,
)
