"""Framing, with no I/O: a marker, a 32-bit length, then that many bytes of msgpack."""

from __future__ import annotations

# 0xC1 is valid in neither UTF-8 nor msgpack, so stray output is seen at its first byte
# and is never taken for the length of a frame that is still to come.
MARKER = b"\xc1S27"
HEADER_SIZE = len(MARKER) + 4


class BadFrame(ValueError):
    """The stream holds something other than frames."""


class FrameTooLarge(BadFrame):
    """A frame declares a size that exceeds the reader's limit."""

    def __init__(self, size: int) -> None:
        super().__init__(f"a frame of {size} bytes exceeds the limit")


def frame(body: bytes) -> bytes:
    return MARKER + len(body).to_bytes(4, "big") + body


class FrameReader:
    """Splits a stream of bytes into frames. `limit` is the most bytes that a body may have."""

    def __init__(self, limit: int = 2**32) -> None:
        self._limit = limit
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next(self) -> bytes | None:
        """Return the body of the next frame, or None if more bytes are needed."""
        buffer = self._buffer
        if not MARKER.startswith(buffer[: len(MARKER)]):
            raise BadFrame("bytes that are not a frame")
        if len(buffer) < HEADER_SIZE:
            return None
        size = int.from_bytes(buffer[len(MARKER) : HEADER_SIZE], "big")
        # The peer controls this number, so it is checked before the body is buffered.
        if size > self._limit:
            raise FrameTooLarge(size)
        end = HEADER_SIZE + size
        if len(buffer) < end:
            return None
        with memoryview(buffer) as view:
            body = bytes(view[HEADER_SIZE:end])
        del buffer[:end]
        return body
