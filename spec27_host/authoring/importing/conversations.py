"""Recognise what a log's record is, and make the turns of a transcript from it."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from spec27_host.authoring.importing import traces
from spec27_host.authoring.importing.spans import Span
from spec27_host.formats.fields import get, items, parsed
from spec27_host.formats.messages.conversation import (
    TurnBuilder,
    build_turns,
    is_a_list_of_messages,
)
from spec27_host.formats.messages.events import Unreadable, is_a_message
from spec27_host.records.clipping import MAX_DEPTH, is_too_deep
from spec27_host.records.transcript import IMPORTED, ToolCall, Turn, reported_steps

_MESSAGE_KEYS = ("messages", "conversations", "conversation", "input", "contents", "history")
_REQUEST_KEYS = ("request", "body", "params")
_RESPONSE_KEYS = ("response", "completion", "output", "answer", "reply")
_ID_KEY = re.compile(r"(conv(ersation)?|session|thread|chat|dialog(ue)?)[_-]?id", re.I)
_LISTS_OF_A_RECORD = ("choices", "tools", "functions", "system", "output", "content", "parts")
_LISTS_OF_RECORDS = ("data", "records", "rows", "logs", "spans")
_LISTS_OF_A_SPAN = ("attributes", "events", "links")
_NOT_A_CONVERSATION = (
    "This is not a conversation. Expected a list of messages, an object that has one under "
    '"messages" or "conversations", or an OpenTelemetry span.'
)


class LoggedConversation(msgspec.Struct):
    """One conversation of a log."""

    name: str | None
    turns: list[Turn]
    shows_tools: bool
    """Whether it has a tool call or a list of tools, which shows that the log records tools."""
    lacks_a_call: bool = False
    """Whether it has a tool's result whose call is missing."""


def is_part_of_a_record(key: str | None, first: Any) -> bool:
    """Whether a list is a field of one record, and not a list of records.

    `key` is the list's key in its object, if it is in one. `first` is its first item.
    """
    if key in (*_LISTS_OF_A_RECORD, *_LISTS_OF_A_SPAN):
        return True
    if is_a_message(first) and not has_messages(first):
        return id_of(first) is None
    # The first record may be malformed, so also go by its keys and by the list's own key.
    keys = {*_MESSAGE_KEYS, *_REQUEST_KEYS, "attributes"}
    is_a_record = is_a_list_of_messages(first) or (isinstance(first, dict) and keys & first.keys())
    return key is not None and key not in _LISTS_OF_RECORDS and not is_a_record


def has_messages(record: Any) -> bool:
    return _request_in(record) is not None


def id_of(record: Any) -> str | None:
    """Return the conversation id that a record or its metadata gives, if any."""
    places = items([record, get(record, "metadata")])
    found = (value for place in places for key, value in place.items() if _ID_KEY.fullmatch(key))
    return next((str(value) for value in found if isinstance(value, str | int)), None)


def from_record(record: Any) -> LoggedConversation:
    """Read a whole conversation from one record. Raises Unreadable.

    The record is a list of messages, or an object that has such a list and perhaps the response.
    """
    if is_a_list_of_messages(record):
        return from_messages(None, record)
    if (found := _request_in(record)) is None:
        raise Unreadable(_NOT_A_CONVERSATION)
    request, messages = found
    own_id = record.get("id") or record.get("custom_id") or record.get("name")
    name = id_of(record) or (str(own_id) if isinstance(own_id, str | int) else None)
    logged = from_messages(name, [*messages, *_response_in(record)])
    logged.shows_tools |= any(parsed(request.get(key)) for key in ("tools", "functions"))
    return logged


def from_messages(name: str | None, messages: Iterable[Any]) -> LoggedConversation:
    return _logged(name, build_turns(messages), {})


def from_spans(name: str | None, spans: Iterable[Span]) -> LoggedConversation:
    return _logged(name, *traces.rebuild(spans))


def _request_in(record: Any) -> tuple[dict[str, Any], list[Any]] | None:
    """Return the object that holds a record's messages, and the messages, or None.

    The messages may be JSON text, as in an export from a database.
    """
    for holder in items([record, *(parsed(get(record, key)) for key in _REQUEST_KEYS)]):
        for key in _MESSAGE_KEYS:
            if is_a_list_of_messages(messages := parsed(holder.get(key))):
                return holder, messages
        if isinstance(holder.get("input"), str) and record.keys() & _RESPONSE_KEYS:
            return holder, [{"role": "user", "content": holder["input"]}]
    return None


def _response_in(record: dict[str, Any]) -> list[Any]:
    """Return the messages of the response that was logged beside a request."""
    written = next(filter(None, map(record.get, _RESPONSE_KEYS)), None)
    response = parsed(written)
    for holder in (get(response, "body"), response, record):
        for path in (("choices", 0, "message"), ("candidates", 0, "content"), ("message",)):
            if is_a_message(message := get(holder, *path)):
                return [message]
        if is_a_list_of_messages(output := get(holder, "output")):
            return list(output)
    if is_a_message(response) or is_a_list_of_messages(response):
        return response if isinstance(response, list) else [response]
    if isinstance(written, str):
        return [{"role": "assistant", "content": written}]
    if not response or get(response, "error"):
        return []
    for path in (("content",), ("text",), ("output_text",), ("choices", 0, "text")):
        content = get(response, *path)
        if isinstance(content, str) or (path == ("content",) and isinstance(content, list)):
            return [{"role": "assistant", "content": content}]
    raise Unreadable("Its response is in no known form. Add the reply to its messages instead.")


def _logged(
    name: str | None, builder: TurnBuilder, totals: dict[int, traces.TurnTotals]
) -> LoggedConversation:
    """Convert a builder's turns to a transcript's turns. `totals` is keyed by turn number."""
    if not (turns := builder.turns):
        raise Unreadable("This conversation has no message from a user or an agent.")
    answered = [number for number, turn in enumerate(turns) if turn.answers or turn.calls]
    # With usage for only some turns, a check on tokens could pass although the total exceeds it.
    is_counted = all(number in totals and totals[number].usage for number in answered)
    converted = []
    for number, turn in enumerate(turns):
        calls = [
            ToolCall(c.name, _check_depth(c.arguments), _check_depth(c.result)) for c in turn.calls
        ]
        total = totals.get(number) or traces.TurnTotals(0, 0, None)
        has_usage = is_counted and total.usage and total.usage.calls
        is_last = number == len(turns) - 1
        converted.append(
            Turn(
                index=number,
                user=turn.user,
                reply=turn.reply if is_last else turn.reply or "",
                actor=IMPORTED,
                at=total.started or None,
                seconds=round(max(0, total.ended - total.started), 6) if total.started else 0,
                steps=[
                    replace(step, ran=call.is_answered)
                    for step, call in zip(
                        reported_steps(calls, total.started), turn.calls, strict=True
                    )
                ],
                tool_calls=calls,
                usage=total.usage if has_usage else None,
            )
        )
    return LoggedConversation(
        name, converted, any(turn.calls for turn in turns), builder.lacks_a_call
    )


def _check_depth(value: Any) -> Any:
    """Return `value`. Raises Unreadable if it is nested deeper than checks and reports can go."""
    if is_too_deep(value):
        raise Unreadable(f"A tool's arguments or result are nested over {MAX_DEPTH} deep.")
    return value
