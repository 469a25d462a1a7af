"""Recognise what a log's record is, and make the turns of a transcript from it."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from spec27_host import formats
from spec27_host.authoring.importing import payloads, traces
from spec27_host.authoring.importing.spans import Span, conversation_in, seconds_of, written_time
from spec27_host.formats.fields import get, items, parsed
from spec27_host.formats.messages.conversation import (
    TurnBuilder,
    build_turns,
    is_a_list_of_messages,
)
from spec27_host.formats.messages.events import Unreadable, is_a_message
from spec27_host.records.clipping import MAX_DEPTH, is_too_deep
from spec27_host.records.transcript import IMPORTED, ToolCall, Turn, reported_steps

_REQUEST_KEYS = ("request", "body", "params", "inputs", "input")
_RESPONSE_KEYS = ("response", "completion", "output", "outputs", "answer", "reply")
_LISTS_OF_A_RECORD = ("choices", "tools", "functions", "system", "output", "content", "parts")
_LISTS_OF_A_SPAN = ("attributes", "events", "links", "observations", "traces", "child_runs")
_LISTS_OF_RECORDS = ("data", "records", "rows", "logs", "spans", "runs")
_MAY_HOLD_A_CALL = re.compile(r"(tool|function)s?_?(calls?|use[sd]?|name)$|steps$|^spans$", re.I)
_MAX_KEYS_SHOWN = 8


class UnknownFormat(Unreadable):
    """A record is in none of the formats that can be imported."""

    def __init__(self, record: Any) -> None:
        keys = [key[:40] for key in record][:_MAX_KEYS_SHOWN] if isinstance(record, dict) else []
        found = f", with the fields {', '.join(keys)}," if keys else ""
        super().__init__(
            f"This record{found} is in no format that Spec27 imports. It reads chat messages that "
            "have a role and content, requests with their responses, OpenTelemetry spans, and the "
            "exports of Langfuse and LangSmith."
        )


class LoggedConversation(msgspec.Struct):
    """One conversation of a log."""

    name: str | None
    turns: list[Turn]
    instructions: str | None = None
    """The text of its system messages."""
    gap: str | None = None
    """Why it may have had a tool call that its turns lack."""
    other_spans: list[str] = []
    """The names of its spans that are not known to be a model's, an agent's or a tool's."""


def is_part_of_a_record(key: str | None, first: Any) -> bool:
    """Whether a list is a field of one record, and not a list of records.

    `key` is the list's key in its object, if it is in one. `first` is its first item.
    """
    if key in (*_LISTS_OF_A_RECORD, *_LISTS_OF_A_SPAN):
        return True
    if is_one_message(first):
        return id_of(first) is None
    # The first record may be malformed, so also go by its keys and by the list's own key.
    keys = {*payloads.MESSAGE_KEYS, *_REQUEST_KEYS, "attributes"}
    is_a_record = is_a_list_of_messages(first) or (isinstance(first, dict) and keys & first.keys())
    return key is not None and key not in _LISTS_OF_RECORDS and not is_a_record


def is_one_message(record: Any) -> bool:
    return is_a_message(record) and payloads.listed_messages(record) is None


def id_of(record: Any) -> str | None:
    """Return the conversation id that a record or its metadata gives, if any."""
    return conversation_in(record, get(record, "metadata"), get(record, "request", "metadata"))


def span_of(record: Any) -> Span:
    """Read a list of messages, or a request and perhaps its response. Raises Unreadable."""
    if is_a_list_of_messages(record):
        return Span(kind="model", inputs=record)
    holders = items([record, *(parsed(get(record, key)) for key in _REQUEST_KEYS)])
    written = next(filter(None, (get(record, key) for key in _RESPONSE_KEYS)), None)
    requests = [each for each in holders if payloads.listed_messages(each)]
    if not requests and isinstance(record, dict) and record.keys() & _RESPONSE_KEYS:
        requests = list(filter(payloads.asked_in, holders))
    if not requests:
        raise UnknownFormat(record)
    own_id = record.get("id") or record.get("custom_id") or record.get("name")
    span = Span(
        kind="model",
        conversation=id_of(record),
        name=str(own_id) if isinstance(own_id, str | int) else "",
        started=seconds_of(written_time(record)),
    )
    payloads.add_request(span, requests[0])
    # A response may also have been merged into the record.
    is_merged = formats.for_response(record) or is_a_message(get(record, "message"))
    payloads.add_response(span, record if is_merged else written)
    for key in (
        key for key, value in record.items() if parsed(value) and _MAY_HOLD_A_CALL.search(key)
    ):
        span.doubt = f"the field {key[:60]}"
    return span


def from_messages(name: str | None, messages: Iterable[Any]) -> LoggedConversation:
    return _logged(name, build_turns(messages), {})


def from_spans(name: str | None, spans: list[Span]) -> LoggedConversation:
    logged = _logged(name, *traces.rebuild(spans))
    logged.other_spans = sorted({span.name for span in spans if span.kind in ("other", "agent")})
    return logged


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
        steps = zip(reported_steps(calls, total.started), turn.calls, strict=True)
        is_last = number == len(turns) - 1
        converted.append(
            Turn(
                index=number,
                user=turn.user,
                reply=turn.reply if is_last else turn.reply or "",
                actor=IMPORTED,
                at=total.started or None,
                seconds=round(max(0, total.ended - total.started), 6) if total.started else 0,
                steps=[replace(step, ran=call.ran) for step, call in steps],
                tool_calls=calls,
                usage=total.usage if has_usage else None,
            )
        )
    gap = builder.doubt and f"The log has {builder.doubt}, which may hide a tool call."
    return LoggedConversation(name, converted, "\n\n".join(builder.instructions) or None, gap)


def _check_depth(value: Any) -> Any:
    """Return `value`. Raises Unreadable if it is nested deeper than checks and reports can go."""
    if is_too_deep(value):
        raise Unreadable(f"A tool's arguments or result are nested over {MAX_DEPTH} deep.")
    return value
