"""Work out what each record of a log holds. In a large log, forks share that work."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any, Self

import msgspec

from spec27_host import forks
from spec27_host.authoring.importing import conversations, otel, tracers
from spec27_host.authoring.importing.conversations import LoggedConversation
from spec27_host.authoring.importing.json_records import Record
from spec27_host.authoring.importing.spans import Span
from spec27_host.formats.messages.conversation import is_a_list_of_messages
from spec27_host.formats.messages.events import Unreadable

_RECORDS_WITHOUT_FORKS = 500


class _Part(msgspec.Struct, tag=True, array_like=True):
    pass


class Message(_Part):
    fields: dict[str, Any]


class Spans(_Part):
    """A tracer's spans, or one call to a model that belongs to a named conversation."""

    spans: list[Span]
    is_traced: bool


class Offer(_Part):
    """The names of the tools that a model was offered."""

    tools: list[str]


class Whole(_Part):
    """A whole conversation as JSON, with what a log must know of it."""

    logged: msgspec.Raw
    name: str | None
    is_answered: bool
    called: list[str]

    @classmethod
    def of(cls, logged: LoggedConversation) -> Self:
        called = [call.name for turn in logged.turns for call in turn.tool_calls]
        is_answered = logged.turns[-1].reply is not None
        return cls(msgspec.Raw(msgspec.json.encode(logged)), logged.name, is_answered, called)


class Skipped(_Part):
    why: str

    @classmethod
    def after(cls, error: Unreadable | RecursionError) -> Self:
        return cls(
            str(error) if isinstance(error, Unreadable) else "This record is nested too deep."
        )


Part = Message | Spans | Offer | Whole | Skipped


def parts_of(records: Iterator[Record]) -> Iterator[tuple[int, Part]]:
    """Yield each part of each record in order, with its line."""
    yield from _parts_in(islice(records, _RECORDS_WITHOUT_FORKS))
    decode = msgspec.json.Decoder(list[tuple[int, Part]]).decode
    batches = forks.in_batches(records, _size_of)
    with closing(forks.answers_to(batches, _encoded_parts_in)) as answers:
        for batch, answer in answers:
            yield from _parts_in(batch) if answer is None else decode(answer)


def _size_of(record: Record) -> int:
    try:
        return len(msgspec.json.encode(record))
    except RecursionError:
        return 0  # It will be skipped.


def _encoded_parts_in(records: list[Record]) -> bytes:
    return msgspec.json.encode(list(_parts_in(records)))


def _parts_in(records: Iterable[Record]) -> Iterator[tuple[int, Part]]:
    for line, record in records:
        try:
            for part in _parts_of_one(record):
                yield line, part
        except (Unreadable, RecursionError) as error:
            yield line, Skipped.after(error)


def _parts_of_one(record: Any) -> Iterator[Part]:
    """Read a record, which may be a message, spans, a list of records or a conversation."""
    if conversations.is_one_message(record):
        yield Message(record)
    elif (spans := tracers.spans_in(record) or otel.spans_in(record)) is not None:
        yield from _offers_in(spans)
        yield Spans(spans, is_traced=True)
    elif isinstance(record, list) and not is_a_list_of_messages(record):
        for inner in record:
            yield from _parts_of_one(inner)
    else:
        yield from _offers_in([span := conversations.span_of(record)])
        if span.conversation:
            yield Spans([span], is_traced=False)
        else:
            yield Whole.of(conversations.from_spans(span.name, [span]))


def _offers_in(spans: list[Span]) -> list[Offer]:
    return [Offer(span.offered_tools) for span in spans if span.offered_tools is not None]
