"""Read streamed responses: server-sent events, JSON lines, and AWS's binary event stream."""

import struct
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

from spec27_host.formats.fields import decode_json, text

DONE = "[DONE]"
# A frame of AWS's has its own length, that of its headers and a checksum. Another checksum ends it.
PRELUDE, _CHECKSUM_BYTES = struct.Struct(">III"), 4


def events_of_a_stream(body: bytes) -> list[Any]:
    """Return the JSON value of each event. One that cannot be read gives None."""
    if body.startswith(b"\0"):
        return list(_aws_events(body))
    lines = body.splitlines()
    if body.lstrip().startswith(b"{"):
        return [decode_json(line) for line in lines if line.strip()]
    return [value for _, value in events_in(lines)]


def aws_frames(body: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the headers and the payload of each frame."""
    start = 0
    while start + PRELUDE.size <= len(body):
        length, headers, _ = PRELUDE.unpack_from(body, start)
        middle, end = start + PRELUDE.size + headers, start + length
        yield body[start + PRELUDE.size : middle], body[middle : end - _CHECKSUM_BYTES]
        if length < PRELUDE.size:
            return  # This is no frame, and a file of zeros would have millions of them.
        start = end


def _aws_events(body: bytes) -> Iterator[Any]:
    for _, payload in aws_frames(body):
        event = decode_json(payload)
        with suppress(ValueError):  # InvokeModel wraps each of the model's own events.
            event = decode_json(b64decode(text(event, "bytes"))) or event
        yield event


def events_in(lines: list[bytes]) -> Iterator[tuple[list[int], Any]]:
    """Yield the numbers of each event's `data` lines, with their JSON value, DONE or None."""
    for _, numbered in groupby(enumerate(lines), lambda pair: not pair[1].strip(b"\r\n")):
        data = {number: line[5:].strip() for number, line in numbered if line.startswith(b"data:")}
        whole = _value(b"\n".join(data.values())) if data else None
        if whole is not None:
            yield list(data), whole
        else:  # Some servers put no blank line between their events.
            yield from (([number], _value(line)) for number, line in data.items() if line)


def _value(data: bytes) -> Any:
    return DONE if data == DONE.encode() else decode_json(data)
