"""A second copy of a run's results, from which its reports are written if the store fails."""

import tempfile
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from spec27_host.records.progress import Progress, Scored
from spec27_host.records.results import Result

_IN_MEMORY_BYTES = 16 * 2**20

_Extent = tuple[int, int]
"""The offset and the length of some bytes in the file."""


class Backup:
    """Keeps results by position: in memory at first, and then in a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._size = 0
        self._extents: dict[int, _Extent] = {}
        # Many conversations begin with the same large state, which is written only once.
        self._initial_states: dict[int, _Extent] = {}
        self._last_initial: tuple[bytes, _Extent] | None = None

    async def observe(self, position: int, _: str, progress: Progress) -> None:
        """Keep each result. A full disk is ignored, since the store may still have room."""
        if not isinstance(progress, Scored):
            return
        result = progress.result
        self._extents.pop(position, None)
        with suppress(OSError):
            if world := result.world:
                if not (self._last_initial and self._last_initial[0] == world.packed_initial):
                    self._last_initial = world.packed_initial, self._write(world.packed_initial)
                self._initial_states[position] = self._last_initial[1]
                result = replace(result, world=replace(world, packed_initial=b""))
            self._extents[position] = self._write(msgspec.json.encode(result))

    def get(self, position: int) -> Result | None:
        if position not in self._extents:
            return None
        with suppress(OSError, msgspec.DecodeError):
            result = msgspec.json.decode(self._read(self._extents[position]), type=Result)
            if result.world:
                initial = self._read(self._initial_states[position])
                result.world = replace(result.world, packed_initial=initial)
            return result
        return None

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def _write(self, data: bytes) -> _Extent:
        start = self._file.seek(self._size)
        self._size += self._file.write(data)
        return start, len(data)

    def _read(self, extent: _Extent) -> bytes:
        self._file.seek(extent[0])
        return self._file.read(extent[1])
