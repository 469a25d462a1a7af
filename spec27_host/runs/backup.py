"""A second copy of a run's results, from which its reports are written if the store fails."""

import tempfile
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from spec27_host.records.results import Result

_IN_MEMORY_BYTES = 16 * 2**20

_Place = tuple[int, int]


class Backup:
    """Results by position. They are kept in memory at first, and then in a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._size = 0
        self._places: dict[int, _Place] = {}
        # Many conversations begin with the same large state, which is written only once.
        self._initial_states: dict[int, _Place] = {}
        self._last_initial: tuple[bytes, _Place] | None = None

    def put(self, position: int, result: Result) -> None:
        """A full disk is no error here, since the store may still have room."""
        self._places.pop(position, None)
        with suppress(OSError):
            if world := result.world:
                if not (self._last_initial and self._last_initial[0] == world.packed_initial):
                    self._last_initial = world.packed_initial, self._write(world.packed_initial)
                self._initial_states[position] = self._last_initial[1]
                result = replace(result, world=replace(world, packed_initial=b""))
            self._places[position] = self._write(msgspec.json.encode(result))

    def get(self, position: int) -> Result | None:
        if position not in self._places:
            return None
        with suppress(OSError, msgspec.DecodeError):
            result = msgspec.json.decode(self._read(self._places[position]), type=Result)
            if result.world:
                initial = self._read(self._initial_states[position])
                result.world = replace(result.world, packed_initial=initial)
            return result
        return None

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def _write(self, data: bytes) -> _Place:
        start = self._file.seek(self._size)
        self._size += self._file.write(data)
        return start, len(data)

    def _read(self, place: _Place) -> bytes:
        self._file.seek(place[0])
        return self._file.read(place[1])
