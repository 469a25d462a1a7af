"""Mask a secret that a model has streamed in pieces, none of which is the secret by itself."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from spec27_host.formats.event_streams import events_in

_STREAMED_FIELDS = ("content", "text", "delta", "arguments", "partial_json", "thinking")
_MAX_DEPTH = 10


def join_split_secrets(stream: bytes, mask: Callable[[str], str]) -> bytes:
    """Return an event stream in which each secret's pieces are moved into one event and masked."""
    if b"\ndata:" not in stream:
        return stream
    lines = stream.split(b"\n")
    events = list(events_in(lines))
    fields = [(event, *field) for event in events for field in _streamed_fields(event[1])]
    for name in _STREAMED_FIELDS:
        pieces = [(event, holder) for event, holder, key in fields if key == name]
        while (span := _split_secret([holder[name] for _, holder in pieces], mask)) is not None:
            joined = "".join(holder[name] for _, holder in pieces[span])
            for ((first, *others), value), holder in pieces[span]:
                holder[name] = mask(joined)
                joined = ""  # The first piece takes all the text, and the others are emptied.
                lines[first] = b"data: " + msgspec.json.encode(value)
                for number in others:
                    lines[number] = b"data:"
            # The last piece may also have held the start of another secret.
            pieces = pieces[span.start if span.stop - span.start > 1 else span.stop :]
    return b"\n".join(lines)


def _split_secret(pieces: list[str], mask: Callable[[str], str]) -> slice | None:
    """Return the shortest run of pieces that holds the first secret, or None."""

    def has_secret(start: int, stop: int) -> bool:
        text = "".join(pieces[start:stop])
        return mask(text) != text

    if not has_secret(0, len(pieces)):
        return None
    stop = bisect_left(range(len(pieces) + 1), True, key=lambda end: has_secret(0, end))
    start = bisect_left(range(stop + 1), True, key=lambda begin: not has_secret(begin, stop)) - 1
    return slice(max(0, start), stop)


def _streamed_fields(value: Any, depth: int = 0) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield the object and the key of each field in an event that may hold streamed text."""
    if depth < _MAX_DEPTH and isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _streamed_fields(item, depth + 1)
    if isinstance(value, dict):
        for name in _STREAMED_FIELDS:
            if isinstance(value.get(name), str):
                yield value, name
