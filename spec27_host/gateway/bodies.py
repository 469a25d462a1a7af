"""Keep a size-limited copy of each body that the gateway forwards, and decompress it."""

import zlib
from collections.abc import Callable
from importlib import import_module

MAX_BODY_BYTES = 32 * 2**20
"""The limit on one body that the gateway reads whole, before and after decompression."""
MAX_HELD_BYTES = 128 * 2**20
"""The limit on all the bodies that the gateway holds for one conversation."""
MAX_BRANCH_BODY_BYTES = 8 * 2**20
MAX_BRANCH_HELD_BYTES = 32 * 2**20
"""Lower limits for bodies that are kept only in case of a branch, which is seldom asked for."""
MAX_SHOWN_BYTES = 16 * 1024
"""How much of a body is kept when it is needed only for display in a step."""


class Budget:
    """The number of bytes that one conversation's bodies may still take up."""

    def __init__(self, room: int = MAX_HELD_BYTES) -> None:
        self.left = room


class Body:
    """A copy of a request's or a response's body, cut off at `limit` or when `budget` runs out."""

    def __init__(self, budget: Budget, limit: int = MAX_BODY_BYTES) -> None:
        self.size = 0
        """The number of bytes seen, including those that were not kept."""
        self.data = bytearray()
        """The bytes that were kept: the whole body, or its start."""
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
        """Drop the copy, and give its bytes back to the budget."""
        self._budget.left += len(self.data)
        self.data, self._limit = bytearray(), 0


def decompress(data: bytes, encoding: str, limit: int = MAX_BODY_BYTES) -> tuple[bytes, bool]:
    """Return up to `limit` decompressed bytes, and whether they are the whole body.

    Raises ValueError if the encoding is unknown or the data is invalid.
    """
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
