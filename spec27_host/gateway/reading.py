"""Read one exchange: a call to a model, with its tokens and tool calls, or other HTTP."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from spec27_host.gateway import formats, prices
from spec27_host.gateway.bodies import SHOWN
from spec27_host.gateway.exchange import Exchange, header
from spec27_host.gateway.formats.format import Answer, Call, Format, decode_json, events_in, get
from spec27_host.records.transcript import GAVE_UP, HttpStep, ModelStep, Usage

MAX_STEPS = 10_000
"""Of requests in one turn."""
_CHARACTERS_PER_TOKEN = 4
_ERRORS = {
    "closed": "the server closed the connection",
    "reset": "the connection was reset",
    "unfinished": GAVE_UP,
}


@dataclass
class Reading:
    """Nothing in it is masked yet."""

    step: ModelStep | HttpStep
    calls: list[Call] = field(default_factory=list)
    results: list[Call] = field(default_factory=list)
    tokens: int = 0
    """Estimated from the sizes, if the server did not count them."""
    gap: str | None = None
    """Why the agent may have got something from a model that the gateway could not read."""
    size: int = 0
    """Of its bodies."""

    def drop_bodies(self) -> None:
        note = "(left out: this turn's bodies are larger than --max-message)"
        self.step = replace(self.step, request=note, response=note)


def read(exchange: Exchange) -> Reading:
    common: dict[str, Any] = {
        "source": "observed",
        "started": exchange.started,
        "seconds": exchange.seconds,
        "url": exchange.url,
        "status": exchange.status,
        "error": exchange.error or _ERRORS.get(exchange.outcome),
        "replayed": exchange.source == "recording",
    }
    is_answered = exchange.status is not None and 200 <= exchange.status < 300
    is_unread = formats.is_unknown_model_api(exchange.method, exchange.url)
    if exchange.format is not None:
        body, is_whole = exchange.request_body()
        request = decode_json(body)
        as_a_call = _read_model_call(exchange, exchange.format, request, common.copy())
        # Its answer shows what it was, also if the request could not be read.
        has_usage = isinstance(as_a_call.step, ModelStep) and as_a_call.step.usage is not None
        if exchange.format.is_request(request) or has_usage or as_a_call.calls:
            return as_a_call
        is_unread = not (is_whole and exchange.is_over)
    request, response = exchange.request_body(SHOWN), exchange.response_body(SHOWN)
    step = HttpStep(
        method=exchange.method,
        request=_shown(*request, exchange.request.size),
        response=_shown(*response, exchange.response.size),
        **common,
    )
    gap = _unread(exchange) if is_unread and (is_answered or not exchange.is_over) else None
    return Reading(step, gap=gap, size=len(request[0]) + len(response[0]))


def _read_model_call(
    exchange: Exchange, api: Format, request: Any, common: dict[str, Any]
) -> Reading:
    body, is_whole = exchange.response_body()
    is_stream = "event-stream" in header(exchange.response_headers, "content-type")
    response = (
        list(events_in(body))
        if is_stream or body.startswith((b"data:", b"event:"))
        else decode_json(body)
    )
    if isinstance(response, list):  # Gemini streams a JSON list unless it is asked for events.
        response = api.assemble(response)
    is_answered = exchange.status is not None and 200 <= exchange.status < 300
    answer = api.read(response) if is_answered and is_whole else None
    in_url = re.search(r"/models/([^/:?]+):", exchange.url)
    names = [answer and answer.model, get(request, "model"), in_url and in_url[1]]
    model = next((name[:200] for name in names if name and isinstance(name, str)), None)
    if answer is not None:
        common["error"] = exchange.error  # Clients hang up as soon as a stream has said its last.
    step = ModelStep(
        model=model,
        usage=_usage(answer, model, exchange.url) if answer else None,
        can_call_tools=api.can_call_tools,
        request=request,
        response=_shown(body[:SHOWN], len(body) <= SHOWN, len(body))
        if response is None
        else response,
        **common,
    )
    reading = Reading(step, answer.calls if answer else [], api.results(request))
    reading.size = exchange.request.size + len(body)
    if step.usage is not None:
        reading.tokens = step.usage.tokens
    elif is_answered:
        reading.tokens = (exchange.request.size + len(body)) // _CHARACTERS_PER_TOKEN
    # An agent can act on the start of an answer, and on one that comes after its turn has ended.
    is_error = bool(get(response, "error"))
    if (
        answer is None
        and not is_error
        and ((is_answered and (body or not is_whole)) or not exchange.is_over)
    ):
        reading.gap = _unread(exchange)
    return reading


def _unread(exchange: Exchange) -> str:
    return f"The answer of a model at {exchange.url.partition('?')[0]} was not read whole."


def _usage(answer: Answer, model: str | None, url: str) -> Usage | None:
    if answer.tokens is None:
        return None
    cost = answer.cost
    if not (isinstance(cost, int | float) and 0 <= cost < 1e12 and math.isfinite(cost)):
        cost = prices.cost_of(model, url, answer.tokens) if model else None
    return Usage(1, answer.tokens.input, answer.tokens.output, cost and round(cost, 10))


def _shown(start: bytes, is_whole: bool, size: int) -> Any:
    """A body as its JSON value or its text, or else a note of its size."""
    if not size:
        return None
    if is_whole and start.lstrip()[:1] in (b"{", b"[") and (data := decode_json(start)) is not None:
        return data
    text = start.decode(errors="replace")
    if not text or "\0" in text or "\ufffd" in text[:-1]:
        return f"({size:,} bytes that are not text)"
    # Cut at a space, so that no half of a secret is left where masking cannot find it.
    return text if is_whole else f"{text.rpartition(' ')[0]} … ({size:,} bytes)"
