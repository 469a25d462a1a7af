"""Turn an exchange into a step: a call to a model, with its tokens and tools, or other HTTP."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from spec27_host import formats
from spec27_host.formats import mcp
from spec27_host.formats.codec import Call, Codec, ModelResponse
from spec27_host.formats.fields import decode_json, get, is_no_answer, text
from spec27_host.formats.openai_responses import is_pending
from spec27_host.formats.usage import own_cost
from spec27_host.gateway import prices
from spec27_host.gateway.bodies import MAX_SHOWN_BYTES
from spec27_host.gateway.exchange import Exchange
from spec27_host.records.transcript import GAVE_UP, HttpStep, ModelStep, Usage

MAX_STEPS = 10_000
"""The most requests that an agent may make in one turn."""
_CHARACTERS_PER_TOKEN = 4
_SHARED_FIELDS = ("source", "started", "seconds", "url", "status", "error", "replayed")
_MODEL_IN_A_URL = re.compile(r"/models?/([^/:?]+):[a-zA-Z]|/model/(.+)/(?:converse|invoke)")
_ERRORS = {
    "closed": "the server closed the connection",
    "reset": "the connection was reset",
    "unfinished": GAVE_UP,
}


@dataclass
class ParsedExchange:
    """The step, tool calls and token count that one exchange gives. Nothing is masked yet."""

    step: ModelStep | HttpStep
    calls: list[Call] = field(default_factory=list)
    results: list[Call] = field(default_factory=list)
    at_a_server: list[Call] = field(default_factory=list)
    """The tools that the request called at an MCP server."""
    tokens: int = 0
    """The tokens used. They are estimated from the bodies' sizes if the server gave no count."""
    gap: str | None = None
    """Set if the agent may have received a model's output that the gateway could not read."""
    size: int = 0
    """The size of the step's bodies, in bytes."""
    is_to_a_model: bool = False
    """Whether the request is a call to a model, even one whose API the gateway cannot read."""
    model_failed: bool = False
    """Whether a call to a model got an error, or no whole answer."""
    is_not_understood: bool = False
    """Whether a call to a model got a whole response, which is neither an answer nor an error."""
    lacks_its_key: bool = False
    """Whether the server wanted a key, and the agent has secrets but sent none of them."""
    has_fault: bool = False
    """Whether one of the case's `faults` is why the request failed."""
    is_for_a_service: bool = False
    is_own: bool = False
    """Whether the request went to a server in the agent's own sandbox."""
    words: str = ""
    """The text of the model's answer."""
    response_id: str = ""
    is_pending: bool = False
    """Whether the model is still at work, and its response is to be fetched later."""
    is_fetched: bool = False
    """Whether the request only fetches a response that another request has asked for."""

    def leave_uncounted(self) -> None:
        """Turn a call to a model into plain HTTP, since another exchange shows the same answer."""
        step = self.step
        fields = {name: getattr(step, name) for name in _SHARED_FIELDS}
        self.step = HttpStep(
            method="GET" if self.is_fetched else "POST", is_request_cut=True, **fields
        )
        self.calls, self.results, self.tokens, self.is_to_a_model = [], [], 0, False

    def drop_bodies(self) -> None:
        note = "(left out: this turn's bodies are larger than --max-message)"
        self.step = replace(self.step, request=note, response=note)
        if isinstance(self.step, HttpStep):
            self.step = replace(self.step, is_request_cut=True)


def read(exchange: Exchange) -> ParsedExchange:
    """Parse an exchange as a call to a model if it is one, and otherwise as plain HTTP."""
    parsed = _parse(exchange)
    parsed.is_for_a_service = exchange.is_for_a_service
    parsed.is_own = exchange.is_private and not exchange.is_for_a_service
    was_held_up = exchange.is_delayed and exchange.status is None
    parsed.has_fault = exchange.source == "fault" or was_held_up
    if isinstance(parsed.step, ModelStep):
        parsed.is_to_a_model = True
    elif exchange.is_to_a_model:
        parsed.is_to_a_model, parsed.model_failed = True, not parsed.step.is_answered
    return parsed


def _parse(exchange: Exchange) -> ParsedExchange:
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
    is_unread = exchange.is_to_a_model
    if exchange.codecs:
        api, model_call = _read_model_call(exchange, common.copy())
        # Usage or tool calls in the response prove a model call, even if the request is unreadable.
        has_usage = isinstance(model_call.step, ModelStep) and model_call.step.usage is not None
        # On a path that is no API's own, the response must show which API it is.
        has_its_path = len(exchange.codecs) == 1 and api.is_request(exchange.data)
        if has_usage or model_call.calls or model_call.words or has_its_path:
            return model_call
        is_unread |= not (exchange.request_body()[1] and exchange.is_over)
    request, response = (
        exchange.request_body(MAX_SHOWN_BYTES),
        exchange.response_body(MAX_SHOWN_BYTES),
    )
    step = HttpStep(
        method=exchange.method,
        request=_shown(*request, exchange.request.size),
        response=_shown(*response, exchange.response.size),
        is_request_cut=not request[1],
        is_unserved=exchange.source == "no route",
        **common,
    )
    gap = gap_for(exchange) if is_unread and is_answered else None
    parsed = ParsedExchange(step, gap=gap, size=len(request[0]) + len(response[0]))
    if mcp.has_calls(exchange.data):
        parsed.at_a_server = mcp.calls_in(exchange.data, exchange.response_body()[0], is_answered)
    return parsed


def _read_model_call(exchange: Exchange, common: dict[str, Any]) -> tuple[Codec, ParsedExchange]:
    """Parse an exchange as a call to a model. `common` has the fields of every kind of step."""
    body, is_whole = exchange.response_body()
    request, (api, response) = exchange.data, formats.decode(exchange.codecs, body)
    is_answered = exchange.status is not None and 200 <= exchange.status < 300
    answer = api.read(response) if is_answered and is_whole else None
    in_url = _MODEL_IN_A_URL.search(exchange.url)
    names = [
        answer and answer.model,
        get(request, "model"),
        in_url and unquote(in_url[1] or in_url[2]),
    ]
    model = next((name[:200] for name in names if name and isinstance(name, str)), None)
    if answer is not None:
        # Clients hang up as soon as they have a stream's last event, which is no error.
        common["error"] = exchange.error
    shown = response
    if response is None:
        shown = _shown(body[:MAX_SHOWN_BYTES], len(body) <= MAX_SHOWN_BYTES, len(body))
    step = ModelStep(
        model=model,
        usage=_usage(api, response, answer, model, exchange.url) if answer else None,
        can_call_tools=api.can_call_tools,
        request=request,
        response=shown,
        **common,
    )
    results = api.results(exchange.original_data or request)  # As the tools gave them.
    reading = ParsedExchange(step, answer.calls if answer else [], results)
    reading.size = exchange.request.size + len(body)
    reading.response_id, reading.is_fetched = text(response, "id"), exchange.method == "GET"
    if answer is not None:
        reading.words, reading.is_pending = api.words(response), is_pending(response)
        reading.gap = answer.doubt and (
            f"The answer of a model at {exchange.url.partition('?')[0]} has {answer.doubt}, which "
            "may hide a tool call or tokens."
        )
    if step.usage is not None:
        reading.tokens = step.usage.tokens
    elif is_answered:
        reading.tokens = (exchange.request.size + len(body)) // _CHARACTERS_PER_TOKEN
    # An agent can act on part of a response.
    if answer is None and is_answered and (body or not is_whole) and not get(response, "error"):
        reading.gap = gap_for(exchange)
    reading.model_failed = not is_answered or bool(get(response, "error"))
    if answer is None:
        is_all_there = exchange.outcome == "complete" and is_whole
        is_cut_off = exchange.outcome in ("closed", "reset")
        reading.model_failed |= is_cut_off or (is_all_there and is_no_answer(body))
        reading.is_not_understood = is_all_there and not reading.model_failed
    return api, reading


def gap_for(exchange: Exchange) -> str:
    return f"The answer of a model at {exchange.url.partition('?')[0]} was not read whole."


def _usage(
    api: Codec, response: Any, answer: ModelResponse, model: str | None, url: str
) -> Usage | None:
    """Return a call's usage. Its cost is the server's own figure, or else the list price."""
    if is_pending(response):
        return Usage()  # It is counted when it is fetched.
    if answer.tokens is None:
        return None
    cost, is_whole = own_cost(get(response, "usage")), True
    if cost is None and model:
        cost, is_whole = prices.cost_of(model, url, api.charges(response))
    return Usage(1, *answer.tokens, cost and round(cost, 10), cost is not None and not is_whole)


def _shown(start: bytes, is_whole: bool, size: int) -> Any:
    """Return what a step shows of a body: its JSON value, its text, or a note of its size."""
    if not size:
        return None
    if is_whole and start.lstrip()[:1] in (b"{", b"[") and (data := decode_json(start)) is not None:
        return data
    text = start.decode(errors="replace")
    if not text or "\0" in text or "\ufffd" in text[:-1]:
        return f"({size:,} bytes that are not text)"
    # Cut at a space, so that no half of a secret is left where masking cannot find it.
    return text if is_whole else f"{text.rpartition(' ')[0]} … ({size:,} bytes)"
