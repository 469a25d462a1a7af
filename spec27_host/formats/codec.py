"""What the codecs of model APIs have in common."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from spec27_host.formats.event_streams import events_of_a_stream
from spec27_host.formats.fields import decode_json, get, items, text
from spec27_host.formats.messages.events import Event, Unreadable, events_of
from spec27_host.formats.usage import Charge, Tokens, unknown_counts

_STOPS_FOR_A_CALL = re.compile(r"tool.?(call|use)|function.?call", re.I)
INSTRUCTIONS = re.compile(r"(?i)system.*|developer|instructions|preamble")
"""The roles and the keys under which the APIs take a system prompt."""
_STOP_KEYS = ("finish_reason", "stop_reason", "stopReason", "finishReason")


class Call(NamedTuple):
    """A model's call of a tool, or the result that the agent sends back for such a call."""

    id: str | None
    name: str | None
    arguments: Any = None
    result: Any = None
    ran: bool = False
    """Whether the exchange that has the call also shows that it ran."""


class ModelResponse(NamedTuple):
    """The facts that the gateway takes from a model's response."""

    model: Any
    tokens: Tokens | None
    calls: list[Call]
    doubt: str | None
    """Something in the response that was not understood, and may hide a call or tokens."""


@dataclass(frozen=True, kw_only=True)
class Codec:
    """Says where one model API keeps its messages and its usage. `events_of` reads the messages."""

    paths: dict[str, str]
    """For each HTTP method, a regular expression for the end of the API's usual URL."""
    is_request: Callable[[Any], bool]
    """Whether a body is this API's request. Other services use the same paths."""
    prompt_keys: tuple[str, ...]
    """The keys of a request that hold its instructions, and last its messages."""
    assemble: Callable[[list[Any]], Any]
    """Joins a stream's events into a response. Gives None if the stream did not reach its end."""
    answers: Callable[[Any], list[dict[str, Any]] | None]
    """Gives a response's messages, or None if the response is not in this API's form."""
    tokens: Callable[[Any], Tokens | None]
    charges: Callable[[Any], list[Charge]]
    usage_fields: tuple[str, ...]
    """The fields of `usage` that `tokens` accounts for."""
    history: Callable[[Any], list[Any]] | None = None
    """Gives a request's messages, if they are not simply under the last of `prompt_keys`."""
    as_result: Callable[[Call], Call] = lambda result: result
    """Undoes what this API's clients do to a tool's result."""
    shorten: Callable[[Any], Any] = lambda response: response
    """Takes out of a response what is large, and of no use to a reader."""
    may_be_free: Callable[[Any], bool] = lambda response: False
    """Whether a response can truly have used no tokens."""
    can_call_tools: bool = True

    def has_path(self, method: str, url: str) -> bool:
        return method in self.paths and re.search(self.paths[method], url) is not None

    def decode(self, body: bytes) -> Any:
        """Return a response as JSON data, joined if it was streamed, or None if it is neither."""
        if isinstance(data := decode_json(body), dict):
            return self.shorten(data)
        # Gemini streams a JSON list unless it is asked for events.
        events = data if isinstance(data, list) else events_of_a_stream(body)
        is_damaged = None in events[:-1]  # A client may hang up in the middle of the last.
        return None if is_damaged else self.assemble(events)

    def read(self, response: Any) -> ModelResponse | None:
        """Read a decoded response. Returns None if it is not understood."""
        if (messages := self.answers(response)) is None:
            return None
        try:
            events = [event for message in messages for event in events_of(message)]
        except Unreadable:
            return None
        # The server gives the results of the tools that it ran itself.
        results = {event.id: event.value for event in events if event.kind == "result" and event.id}
        calls = [
            call._replace(result=results[call.id], ran=True) if call.id in results else call
            for call in _calls_among(events)
        ]
        tokens = self.tokens(response)
        if tokens == (0, 0) and events and not self.may_be_free(response):
            tokens = None  # The server has put zeros in place of a count.
        doubts = [*filter(None, (event.doubt for event in events)), *self._doubts(response, calls)]
        model = get(response, "model") or get(response, "modelVersion")
        return ModelResponse(model, tokens, calls, next(iter(doubts), None))

    def _doubts(self, response: Any, calls: list[Call]) -> Iterator[str]:
        holders = [response, *items(response, "choices"), *items(response, "candidates")]
        for reason in (text(holder, key) for holder in holders for key in _STOP_KEYS):
            if _STOPS_FOR_A_CALL.search(reason) and not calls:
                yield f"no tool call, although it stopped for {reason}"
        usage = get(response, "usage") or get(response, "usageMetadata")
        if not any(get(usage, name) for name in self.usage_fields if name.startswith("total")):
            yield from (f"the usage {name}" for name in unknown_counts(usage, self.usage_fields))

    def words(self, response: Any) -> str:
        """Return the text of a decoded response, without its tool calls."""
        with suppress(Unreadable):
            events = (
                event for message in self.answers(response) or () for event in events_of(message)
            )
            return "\n".join(event.text for event in events)
        return ""

    def results(self, request: Any, *, whole_history: bool = False) -> list[Call]:
        """Return the results that a request has for the model's latest tool calls, or for all."""
        asked: list[Call] = []
        given: list[Event] = []
        for events in map(_events_in, reversed(self._messages(request))):
            calls, kinds = _calls_among(events), {event.kind for event in events}
            if not (calls or whole_history) and (asked or ("agent" in kinds and not given)):
                break
            asked[:0] = calls
            given[:0] = (event for event in events if event.kind == "result" and not calls)
        results = []
        for event in given:
            call = next((call for call in asked if call.id == event.id and event.id), None)
            if call is not None:
                asked.remove(call)  # Ids can repeat.
            answered = call or Call(event.id, event.name)
            results.append(self.as_result(answered._replace(result=event.value)))
        return results

    def named_results(self, request: Any) -> Iterator[Event]:
        """Yield each result that the agent has put in a request, with its tool's name if known."""
        waiting: list[Call] = []
        for events in map(_events_in, self._messages(request)):
            calls = _calls_among(events)
            waiting = [*calls, *(call for call in waiting if call.id)] if calls else waiting
            for result in (event for event in events if event.kind == "result" and not calls):
                same = (c for c in waiting if c.id == result.id or not (c.id and result.id))
                if call := next((c for c in same if result.name in (None, c.name)), None):
                    waiting.remove(call)
                if not (call and call.ran):  # The provider would refuse a change to its own.
                    yield msgspec.structs.replace(result, name=call.name if call else result.name)

    def _messages(self, request: Any) -> list[Any]:
        return self.history(request) if self.history else items(request, self.prompt_keys[-1])

    def prompt(self, request: Any) -> list[tuple[str, Any]]:
        """Return the role and the content of each part of a request's prompt."""
        parts = []
        for key in (key for key in self.prompt_keys if get(request, key)):
            for item in request[key] if isinstance(request[key], list) else [request[key]]:
                fields = item if isinstance(item, dict) else {"content": item}
                rest = {name: value for name, value in fields.items() if name != "role" and value}
                content = rest["content"] if rest.keys() == {"content"} else rest
                parts.append((str(fields.get("role", key)), content))
        return parts


def as_answer(message: Any) -> dict[str, Any]:
    """Complete a response's message, from which a server may leave out the role or the content."""
    return {"content": None, **(message if isinstance(message, dict) else {}), "role": "assistant"}


def hosted_call(name: str, arguments: Any, result: Any = None) -> dict[str, Any]:
    """Return a part of a message for a tool that the provider ran, and reported elsewhere."""
    return {"type": "server_tool_use", "name": name, "input": arguments, "output": result}


def _events_in(message: Any) -> list[Event]:
    try:
        return list(events_of(message))
    except Unreadable:
        return []


def _calls_among(events: Iterable[Event]) -> list[Call]:
    return [Call(e.id, e.name, e.value, ran=e.is_hosted) for e in events if e.kind == "call"]
