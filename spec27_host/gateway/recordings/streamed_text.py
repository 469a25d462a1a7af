"""Find and replace values in a body, although a model may have streamed them in pieces."""

from base64 import b64decode, b64encode
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from spec27_host.formats import stream_pieces
from spec27_host.formats.fields import decode_json, text
from spec27_host.formats.stream_pieces import Piece
from spec27_host.records.credentials import Credential, found_in, in_headers
from spec27_host.records.masking import mask_bytes
from spec27_host.records.traffic import Recorded

_STREAMED_FIELDS = (
    *("content", "text", "delta", "arguments", "partial_json", "thinking", "input", "response"),
    *("reasoning", "reasoning_content"),
)
_MAX_DEPTH = 10


class _Event:
    """The JSON of one piece. Bedrock's InvokeModel wraps the model's own event in base64."""

    def __init__(self, piece: Piece) -> None:
        self.piece, self.payload, self.is_wrapped = piece, piece.payload, False
        self.value = decode_json(piece.payload.replace(b"\ndata:", b"\n"))
        if b":event-type: chunk" in piece.head:
            with suppress(ValueError):
                self.payload, self.is_wrapped = b64decode(text(self.value, "bytes")), True
                self.value = decode_json(self.payload)
        self._original = self.payload

    def with_swapped(self, swap: Callable[[str], str]) -> Piece:
        head, payload = (mask_bytes(swap, part) for part in (self.piece.head, self.payload))
        if payload == self._original:
            payload = self.piece.payload
        elif self.is_wrapped:
            payload = msgspec.json.encode({"bytes": b64encode(payload).decode()})
        return Piece(head, payload, self.piece.tail)


def texts_in(body: bytes) -> Iterator[str]:
    """Yield a body as text, and then each text that it streams, whole."""
    yield body.decode(errors="replace")
    if (stream := stream_pieces.split(body)) is not None:
        events = list(map(_Event, stream.pieces))
        yield from (event.payload.decode(errors="replace") for event in events if event.is_wrapped)
        for name, pieces in _streamed(events).items():
            yield "".join(holder[name] for _, holder in pieces)


def credentials_in(exchange: Recorded) -> Iterator[Credential]:
    """Yield the credentials in an exchange's URL, headers and bodies."""
    yield from found_in(exchange.url)
    yield from in_headers([*exchange.request_headers, *exchange.response_headers])
    for body in filter(None, [exchange.request, exchange.response]):
        yield from (credential for each in texts_in(body) for credential in found_in(each))


def swapped(body: bytes, swap: Callable[[str], str], *, may_be_split: bool = True) -> bytes:
    """Apply `swap` to a body. A value that is split over events is first moved into one."""
    is_plain = not (may_be_split or body.startswith(b"\0"))
    if is_plain or (stream := stream_pieces.split(body)) is None:
        return mask_bytes(swap, body)
    events = list(map(_Event, stream.pieces))
    for name, pieces in _streamed(events).items() if may_be_split else ():
        while (span := _first_value([holder[name] for _, holder in pieces], swap)) is not None:
            joined = swap("".join(holder[name] for _, holder in pieces[span]))
            for event, holder in pieces[span]:
                holder[name], joined = joined, ""  # The first piece takes all the text.
                event.payload = msgspec.json.encode(event.value)
            # The last piece may also have held the start of another value.
            pieces = pieces[span.start if span.stop - span.start > 1 else span.stop :]
    return stream._replace(pieces=[event.with_swapped(swap) for event in events]).body()


def _streamed(events: list[_Event]) -> dict[str, list[tuple[_Event, dict[str, Any]]]]:
    """For each field that may hold streamed text, list the events and objects that have it."""
    found: dict[str, list[tuple[_Event, dict[str, Any]]]] = {}
    for event in events:
        for holder, name in _streamed_fields(event.value):
            found.setdefault(name, []).append((event, holder))
    return found


def _first_value(pieces: list[str], swap: Callable[[str], str]) -> slice | None:
    """Return the shortest run of pieces that holds the first value to replace, or None."""

    def has_one(start: int, stop: int) -> bool:
        joined = "".join(pieces[start:stop])
        return swap(joined) != joined

    if not has_one(0, len(pieces)):
        return None
    stop = bisect_left(range(len(pieces) + 1), True, key=lambda end: has_one(0, end))
    start = bisect_left(range(stop + 1), True, key=lambda begin: not has_one(begin, stop)) - 1
    return slice(max(0, start), stop)


def _streamed_fields(value: Any, depth: int = 0) -> Iterator[tuple[dict[str, Any], str]]:
    if depth < _MAX_DEPTH and isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(item, str):
                yield from _streamed_fields(item, depth + 1)
            elif name in _STREAMED_FIELDS:
                yield value, name  # type: ignore[misc]
