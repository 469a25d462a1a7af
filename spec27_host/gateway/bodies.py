"""Keep a copy of a body as it passes, within limits, and undo its compression."""

import zlib
from collections.abc import Callable
from importlib import import_module

MAX_BODY = 32 * 2**20
"""Of one body that the gateway reads whole, before and after decompression."""
MAX_HELD = 128 * 2**20
"""Of all the bodies that it holds for one conversation."""
MAX_BODY_FOR_BRANCHES = 8 * 2**20
MAX_HELD_FOR_BRANCHES = 32 * 2**20
"""Lower limits for what is kept only in case a branch is asked for, which is seldom."""
SHOWN = 16 * 1024
"""Of a body that a step only shows."""


class Budget:
    """The room that is left for one conversation's bodies."""

    def __init__(self, room: int = MAX_HELD) -> None:
        self.left = room


class Body:
    def __init__(self, budget: Budget, limit: int = MAX_BODY) -> None:
        self.size = 0
        """Of all that has passed."""
        self.data = bytearray()
        """Its start."""
        self._budget = budget
        self._limit = limit

    @property
    def is_whole(self) -> bool:
        return self.size == len(self.data)

    def has_room_for(self, piece: bytes) -> bool:
        return self.is_whole and len(piece) <= min(self._limit - self.size, self._budget.left)

    def add(self, piece: bytes) -> None:
        room = min(self._limit - self.size, self._budget.left) if self.is_whole else 0
        self.data += piece[:room]
        self._budget.left -= len(piece[:room])
        self.size += len(piece)

    def release(self) -> None:
        self._budget.left += len(self.data)
        self.data, self._limit = bytearray(), 0


def decompress(data: bytes, encoding: str, limit: int = MAX_BODY) -> tuple[bytes, bool]:
    """Up to `limit` bytes, and whether that is all. Raises ValueError if it cannot be read."""
    is_whole = True
    for name in reversed(encoding.lower().replace(",", " ").split()):
        if name not in _DECODERS:
            raise ValueError(f"it has the unknown encoding {name[:20]}")
        try:
            data = _DECODERS[name](data, limit + 1)
        except Exception as error:  # Each library has errors of its own.
            raise ValueError(f"it is not valid {name}") from error
        is_whole &= len(data) <= limit
    return data[:limit], is_whole


def _gzip(data: bytes, limit: int) -> bytes:
    found = bytearray()
    while data and len(found) < limit:  # A stream may be many members, one after another.
        member = zlib.decompressobj(zlib.MAX_WBITS | 32)
        found += member.decompress(data, limit - len(found))
        data = member.unused_data
    return bytes(found)


def _deflate(data: bytes, limit: int) -> bytes:
    try:
        return zlib.decompressobj().decompress(data, limit)
    except zlib.error:  # Some servers leave out the header.
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, limit)


def _brotli(data: bytes, limit: int) -> bytes:
    return bytes(import_module("brotli").Decompressor().process(data, output_buffer_limit=limit))


def _zstd(data: bytes, limit: int) -> bytes:
    import zstandard

    return zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read(limit)


_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "identity": lambda data, limit: data[:limit],
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": _brotli,
    "zstd": _zstd,
}
