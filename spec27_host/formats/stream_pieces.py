"""Take a streamed body apart into its events, and put it together again, byte for byte."""

import re
import struct
import zlib
from contextlib import suppress
from typing import NamedTuple

from spec27_host.formats.event_streams import PRELUDE, aws_frames, events_in

_STRING_HEADER = 7
_START_OF_EVENTS = re.compile(rb"\s*(data|event|id|retry|):")


class Piece(NamedTuple):
    """One event. In AWS's binary stream, `head` is the frame's headers, one on each line."""

    head: bytes
    payload: bytes
    tail: bytes = b""


class Stream(NamedTuple):
    pieces: list[Piece]
    is_binary: bool = False

    def encoded(self) -> list[bytes]:
        """Return the bytes of each event. A binary one gets its lengths and checksums anew."""
        return list(map(_frame if self.is_binary else b"".join, self.pieces))

    def body(self) -> bytes:
        return b"".join(self.encoded())


def split(body: bytes) -> Stream | None:
    """Return the events of server-sent events, JSON lines or AWS's stream, or else None."""
    stream = None
    if body.startswith(b"\0"):
        with suppress(ValueError, IndexError, struct.error):
            frames = aws_frames(body)
            stream = Stream([Piece(_header_lines(head), rest) for head, rest in frames], True)
            return stream if stream.pieces and stream.body() == body else None
        return None
    if _START_OF_EVENTS.match(body):
        stream = Stream(_events(body))
    elif body.startswith(b"{") and b"}\n{" in body:
        stream = Stream([Piece(b"", *each) for each in re.findall(rb"([^\n]+)(\n*)", body)])
    return stream


def _events(body: bytes) -> list[Piece]:
    lines, pieces, start = body.splitlines(keepends=True), [], 0
    for numbers, _ in events_in(lines):
        first, end = numbers[0], numbers[-1] + 1
        while end < len(lines) and not lines[end].strip(b"\r\n"):
            end += 1
        label = b"data: " if lines[first].startswith(b"data: ") else b"data:"
        rest = b"".join(lines[first:end]).removeprefix(label)
        payload = rest.rstrip(b"\r\n")
        pieces.append(Piece(b"".join(lines[start:first]) + label, payload, rest[len(payload) :]))
        start = end
    return [*pieces, Piece(b"", rest)] if (rest := b"".join(lines[start:])) else pieces


def _header_lines(headers: bytes) -> bytes:
    """Return a frame's headers as text. Raises ValueError unless each of them is a string."""
    lines = []
    while headers:
        name, headers = headers[1 : 1 + headers[0]], headers[1 + headers[0] :]
        kind, length = struct.unpack_from(">BH", headers)
        if kind != _STRING_HEADER:
            raise ValueError(kind)
        lines.append(name + b": " + headers[3 : 3 + length])
        headers = headers[3 + length :]
    return b"\n".join(lines)


def _frame(piece: Piece) -> bytes:
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", _STRING_HEADER, len(value)) + value
        for name, _, value in (line.partition(b": ") for line in piece.head.splitlines())
    )
    lengths = (PRELUDE.size + len(headers) + len(piece.payload) + 4, len(headers))
    frame = PRELUDE.pack(*lengths, zlib.crc32(struct.pack(">II", *lengths)))
    frame += headers + piece.payload
    return frame + struct.pack(">I", zlib.crc32(frame))
