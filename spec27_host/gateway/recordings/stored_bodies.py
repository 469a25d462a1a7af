"""The forms in which a recording's file holds a body, each of which gives back its exact bytes."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from itertools import accumulate, pairwise
from typing import Any

import msgspec

from spec27_host.formats import stream_pieces
from spec27_host.formats.stream_pieces import Piece, Stream

# A body is stored as JSON only if one of these styles reproduces it, because an agent may put a
# response's text into a prompt.
_STYLES: dict[str, dict[str, Any]] = {
    "compact": {"separators": (",", ":"), "ensure_ascii": False},
    "compact ascii": {"separators": (",", ":")},
    "spaced ascii": {},
    "spaced": {"ensure_ascii": False},
    "indented": {"indent": 2, "ensure_ascii": False},
    "indented ascii": {"indent": 2},
}
_Path = tuple[str | int, ...]


class _Event(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """One event of a stream, or a run of events that differ only in a piece of text.

    In a run, the value at the path `says` is the whole text, and `pieces` has each piece's length.
    The numbers at the paths of `counts` go up by one with each event.
    """

    head: str = "data: "
    json: Any = None
    text: str = ""
    style: str = "compact"
    tail: str = "\n\n"
    says: _Path = ()
    pieces: list[int] = []
    counts: list[_Path] = []


class Body(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A JSON value with its style, a stream's events, lines of text, or base64."""

    json: Any = None
    style: str = "compact"
    newline: bool = False
    events: list[_Event] = []
    frames: list[_Event] = []
    """The events of AWS's binary stream."""
    lines: list[str] = []
    base64: str = ""


def body_of(data: bytes) -> Body | None:
    """Choose the most readable form that reproduces `data`."""
    if not data:
        return None
    with suppress(UnicodeError):
        if (stream := stream_pieces.split(data)) is not None:
            events = list(_runs(list(map(_event, stream.pieces))))
            body = Body(frames=events) if stream.is_binary else Body(events=events)
            if bytes_of(body) == data:
                return body
        text = data.decode()
        if found := _as_json(text.removesuffix("\n")):
            return Body(*found, newline=text.endswith("\n"))
        return Body(lines=text.split("\n"))
    return Body(base64=base64.b64encode(data).decode())


def bytes_of(body: Body | None) -> bytes:
    """Raises LookupError, TypeError or ValueError if the body is damaged."""
    if body is None:
        return b""
    if body.json is not None:
        return (json.dumps(body.json, **_STYLES[body.style]) + "\n" * body.newline).encode()
    if events := body.events or body.frames:
        pieces = [piece for event in events for piece in _pieces(event)]
        return Stream(pieces, is_binary=bool(body.frames)).body()
    return base64.b64decode(body.base64) or "\n".join(body.lines).encode()


def _as_json(text: str) -> tuple[Any, str] | None:
    with suppress(msgspec.DecodeError, RecursionError):
        if isinstance(value := msgspec.json.decode(text), dict | list):
            fitting = (style for style in _STYLES if json.dumps(value, **_STYLES[style]) == text)
            return next(((value, style) for style in fitting), None)
    return None


def _event(piece: Piece) -> _Event:
    head, payload, tail = (part.decode() for part in piece)
    if found := _as_json(payload):
        return _Event(head, json=found[0], style=found[1], tail=tail)
    return _Event(head, text=payload, tail=tail)


def _pieces(event: _Event) -> Iterator[Piece]:
    head, tail, value = event.head.encode(), event.tail.encode(), event.json
    if value is None:
        yield Piece(head, event.text.encode(), tail)
        return
    value = deepcopy(value) if event.says else value
    whole = _at(value, event.says)
    for start, end in pairwise(accumulate(event.pieces or [0], initial=0)):
        if event.says:
            _at(value, event.says[:-1])[event.says[-1]] = whole[start:end]
        yield Piece(head, json.dumps(value, **_STYLES[event.style]).encode(), tail)
        for path in event.counts:
            _at(value, path[:-1])[path[-1]] += 1


def _runs(events: list[_Event]) -> Iterator[_Event]:
    """Join the neighbouring events that differ only in a piece of text, and in counters."""
    leaves = [list(_leaves(event.json, ())) for event in events]
    start = 0
    while start < len(events):
        first, end, says, counts = events[start], start + 1, set[_Path](), None
        while end < len(events) and first.json is not None:
            step = _step(leaves[end - 1], leaves[end])
            if step is None or len(says | step[0]) > 1 or counts not in (None, step[1]):
                break
            if not _is_framed_alike(first, events[end]):
                break
            says, counts, end = says | step[0], step[1], end + 1
        if says:
            (path,) = says
            texts = [_at(event.json, path) for event in events[start:end]]
            _at(first.json, path[:-1])[path[-1]] = "".join(texts)
            styles = {event.style for event in events[start:end]}
            first.style = max(styles, key=list(_STYLES).index)
            first.says, first.pieces, first.counts = path, list(map(len, texts)), counts or []
        yield first
        start = end if says else start + 1


def _is_framed_alike(first: _Event, other: _Event) -> bool:
    # Two styles give the same text for ASCII, so an event has the first of them until it has more.
    styles = {each.style.removesuffix(" ascii") for each in (first, other)}
    return (first.head, first.tail) == (other.head, other.tail) and len(styles) == 1


def _step(
    old: list[tuple[_Path, Any]], new: list[tuple[_Path, Any]]
) -> tuple[set[_Path], list[_Path]] | None:
    """Return the texts that differ between two events and the counters, if nothing else does."""
    if [path for path, _ in old] != [path for path, _ in new]:
        return None
    changed = [
        (path, a, b) for (path, a), (_, b) in zip(old, new, strict=True) if repr(a) != repr(b)
    ]
    texts = {path for path, a, b in changed if type(a) is type(b) is str}
    counts = [path for path, a, b in changed if type(a) is type(b) is int and b == a + 1]
    return (texts, counts) if len(texts) + len(counts) == len(changed) else None


def _leaves(value: Any, path: _Path) -> Iterator[tuple[_Path, Any]]:
    if not (value and isinstance(value, dict | list)):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(item, (*path, key))


def _at(value: Any, path: _Path) -> Any:
    for step in path:
        value = value[step]
    return value
