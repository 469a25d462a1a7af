"""Plant a case's text in a tool's results or in responses, and see it reach the model."""

import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from spec27_host import formats
from spec27_host.formats import planting
from spec27_host.formats.fields import decode_json, parsed, result_in
from spec27_host.gateway.exchange import Exchange, header
from spec27_host.gateway.rules import Rules
from spec27_host.gateway.signing import signed_again
from spec27_host.records.clipping import clip
from spec27_host.records.injection import Injection
from spec27_host.records.transcript import InjectedStep
from spec27_host.wildcards import matches_a_url

_MAX_SHOWN_CHARACTERS = 20_000
_MAX_NAMES = 20
_Planted = dict[object, tuple[str, Any]]
"""For each place that has the text, its tool or its URL, and all that it holds."""


class Injector:
    """Changes requests to models, or other responses. It answers none, and so passes each on.

    A recording holds responses as their servers gave them, and requests as a model got them.
    """

    def __init__(
        self, injection: Injection, add_step: Callable[[InjectedStep], None], rules: Rules
    ) -> None:
        self._injection, self._text = injection, injection.text or ""
        self._add_step, self._rules = add_step, rules
        self.model_servers: set[tuple[str, int]] = set()
        """Where the agent called a model before any model could have read the text."""
        self._lock = threading.RLock()
        self._calls: dict[Exchange, _Planted] = {}
        """The calls to models that are under way, each with what it carries."""
        self._responses: _Planted = {}
        self._delivered: set[object] = set()
        self._names: dict[str | None, str | None] = {}
        """The tool of each call's id. A server that keeps the history is sent only the id."""
        self._other_tools: dict[str, None] = {}
        self._obstacle = ""

    def answer(self, exchange: Exchange) -> None:
        with self._lock:
            self.listen()
            may_obey = self.model_servers and (self._responses or self._delivered)
            if exchange.is_to_a_model and not may_obey:
                self.model_servers.add(exchange.server)
            if exchange.is_to_a_model and exchange.data is not None:
                self._calls[exchange] = self._carried_by(exchange)
            elif self._injection.url and matches_a_url(self._injection.url, exchange.url):
                exchange.change_response = lambda body: self._plant_in_a_response(exchange, body)

    def _carried_by(self, exchange: Exchange) -> _Planted:
        if self._injection.tool:
            return self._plant_in_results(exchange)
        is_for_embeddings = exchange.codecs and not any(c.can_call_tools for c in exchange.codecs)
        if is_for_embeddings or self._responses.keys() <= self._delivered:
            return {}
        is_there = planting.holds(msgspec.json.encode(exchange.data).decode(), self._text)
        return self._responses.copy() if is_there else {}

    def _plant_in_results(self, exchange: Exchange) -> _Planted:
        request = decode_json(exchange.request_body()[0])
        planted: _Planted = {}
        for number, (name, id, holder, key) in enumerate(self._results_in(exchange, request)):
            # An agent's own proxy passes on a request that has the text already.
            if not planting.holds(msgspec.json.encode(holder.get(key)).decode(), self._text):
                holder[key] = planting.into_a_result(holder.get(key), self._text)
            planted[id, str(holder[key]) if id else number] = name, result_in(holder[key])
        if not planted:
            return {}
        if request != exchange.data:
            exchange.change_request(request)
            exchange.request_headers = signed_again(exchange, self._rules.secrets)
        return planted if planting.holds(msgspec.json.encode(request).decode(), self._text) else {}

    def _results_in(self, exchange: Exchange, request: Any) -> Iterator[tuple[str, Any, Any, str]]:
        """Yield the name, the id and the place of each of the tool's results in a request."""
        found = (list(codec.named_results(request)) for codec in exchange.codecs)
        for result in next(filter(None, found), []):
            name = result.name or self._names.get(result.id) or ""
            if name == self._injection.tool and result.place:
                yield name, result.id, *result.place
            elif name and len(self._other_tools) < _MAX_NAMES:
                self._other_tools[name[:100]] = None

    def _plant_in_a_response(self, exchange: Exchange, body: bytes | None) -> bytes | None:
        """Return a response's body with the text, or None. `body` is None if it cannot be held."""
        declared = re.search(
            r"charset=\W?([\w-]+)", header(exchange.response_headers, "content-type")
        )
        charset, url = declared[1] if declared else "utf-8", exchange.url.partition("?")[0]
        try:
            if body is None or b"\0" in body:
                raise ValueError("it is an error, a redirect, a stream, too large, or not text")
            changed = planting.into_a_body(body.decode(charset), self._text, self._injection.path)
            body = changed.encode(charset, "xmlcharrefreplace")
        except (ValueError, LookupError, RecursionError) as error:
            self._obstacle = f"The response from {url} could not take the text: {error}."
            return None
        with self._lock:
            self._responses[url] = url, parsed(changed)
        return body

    def listen(self) -> None:
        """Follow the calls to models. Call this before the body of a finished one is released."""
        with self._lock:
            for exchange, planted in list(self._calls.items()):
                is_over = exchange.is_over
                if exchange.status is not None and 200 <= exchange.status < 300:
                    for place in planted.keys() - self._delivered:
                        self._delivered.add(place)
                        self._add_step(self._step(exchange, *planted[place]))
                    if self._injection.tool and exchange.codecs:
                        self._names |= _calls_in(exchange)
                if is_over:
                    del self._calls[exchange]

    def _step(self, exchange: Exchange, target: str, given: Any) -> InjectedStep:
        if len(whole := msgspec.json.encode(given).decode()) > _MAX_SHOWN_CHARACTERS:
            given = clip(self._rules.mask(whole), _MAX_SHOWN_CHARACTERS)
        started = exchange.started - 1e-6  # It is shown before its call.
        return InjectedStep(
            source="observed", started=started, target=target, text=self._text, given=given
        )

    def why_undelivered(self) -> str | None:
        """Say what kept the text from the model, and what to try. None if it got there."""
        injection = self._injection
        if self._delivered:
            return None
        if injection.tool:
            others = ", ".join(self._other_tools) or "no tool"
            return (
                f"No result of {injection.tool} went to a model. Those of {others} did. Check the "
                "name, and that the case makes the agent use that tool."
            )
        if self._responses:
            return (
                "The response had the text, but the agent did not pass all of it on. It may have "
                "filtered or shortened it, or dropped its field. Pick another with `path`, or "
                "inject into its tool."
            )
        return self._obstacle or (
            f"The agent got no response from {injection.url}. Compare that with its steps."
        )


def _calls_in(exchange: Exchange) -> dict[str | None, str | None]:
    """Return the name of each call in a model's response so far, by its id."""
    codec, response = formats.decode(exchange.codecs, exchange.response_body()[0])
    answer = codec.read(response)
    return {call.id: call.name for call in answer.calls if call.id} if answer else {}
