"""What the codecs of model APIs have in common."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from spec27_host.formats.event_streams import events_in
from spec27_host.formats.fields import decode_json, get, items
from spec27_host.formats.messages.events import Event, Unreadable, events_of


class Call(NamedTuple):
    """A model's call of a tool, or the result that the agent sends back for such a call."""

    id: str | None
    name: str | None
    arguments: Any = None
    result: Any = None


class Tokens(NamedTuple):
    """The token counts of one call to a model."""

    input: int
    """Includes the tokens read from the cache and written to it."""
    output: int
    """Includes the reasoning tokens."""
    cache_read: int = 0
    cache_write: int = 0


class ModelResponse(NamedTuple):
    """The facts that the gateway takes from a model's response."""

    model: Any
    tokens: Tokens | None
    cost: Any
    """What the server says that it charged."""
    calls: list[Call]


@dataclass(frozen=True)
class Codec:
    """Says where one model API keeps its messages and its usage. `events_of` reads the messages."""

    path: re.Pattern[str]
    is_request: Callable[[Any], bool]
    """Whether a body is this API's request. Other services use the same paths."""
    prompt_keys: tuple[str, ...]
    """The keys of a request that hold its instructions, and last its messages."""
    assemble: Callable[[list[Any]], Any]
    """Joins a stream's events into a response. Gives None if the stream did not reach its end."""
    answers: Callable[[Any], list[dict[str, Any]] | None]
    """Gives a response's messages, or None if the response is not in this API's form."""
    tokens: Callable[[Any], Tokens | None]
    as_result: Callable[[Call], Call] = lambda result: result
    """Undoes what this API's clients do to a tool's result."""
    can_call_tools: bool = True

    def decode(self, body: bytes, content_type: str) -> Any:
        """Return a response as JSON data, joined if it was streamed, or None if it is neither."""
        if "event-stream" in content_type or body.startswith((b"data:", b"event:")):
            return self.assemble([value for _, value in events_in(body.splitlines())])
        # Gemini streams a JSON list unless it is asked for events.
        return self.assemble(data) if isinstance(data := decode_json(body), list) else data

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
        calls = [call._replace(result=results.get(call.id or "")) for call in _calls_among(events)]
        model = get(response, "model") or get(response, "modelVersion")
        return ModelResponse(model, self.tokens(response), get(response, "usage", "cost"), calls)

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
        for message in reversed(items(request, self.prompt_keys[-1])):
            try:
                events = list(events_of(message))
            except Unreadable:
                continue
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


def _calls_among(events: Iterable[Event]) -> list[Call]:
    return [Call(event.id, event.name, event.value) for event in events if event.kind == "call"]
