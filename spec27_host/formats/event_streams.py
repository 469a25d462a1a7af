"""Read server-sent events."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from spec27_host.formats.fields import decode_json

DONE = "[DONE]"


def events_in(lines: list[bytes]) -> Iterator[tuple[list[int], Any]]:
    """Yield the numbers of each event's `data` lines, with their JSON value, DONE or None."""
    for _, numbered in groupby(enumerate(lines), lambda pair: not pair[1].strip(b"\r\n")):
        data = {number: line[5:].strip() for number, line in numbered if line.startswith(b"data:")}
        whole = _value(b"\n".join(data.values())) if data else None
        if whole is not None:
            yield list(data), whole
        else:  # Some servers put no blank line between their events.
            yield from (([number], _value(text)) for number, text in data.items() if text)


def _value(data: bytes) -> Any:
    return DONE if data == DONE.encode() else decode_json(data)
