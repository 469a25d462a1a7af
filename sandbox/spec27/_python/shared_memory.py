"""Let `multiprocessing` do without /dev/shm, which a sandbox has only where there are namespaces.

Programs use it without knowing, as Flask's debugger does. The locks and values that forks share
need no name, so they can live in anonymous memory and in the temporary folder.
"""

from __future__ import annotations

import sys
from importlib.machinery import SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_USERS = ("multiprocessing.synchronize", "multiprocessing.sharedctypes")


def install() -> None:
    """Patch `multiprocessing` if and when its locks or values are imported."""
    read = SourceFileLoader.get_data

    def get_data(self: SourceFileLoader, path: str) -> bytes:
        if self.name in _USERS and sys.platform == "linux":
            _patch()
        return read(self, path)

    SourceFileLoader.get_data = get_data  # type: ignore[assignment,method-assign]


def _patch() -> None:
    import _multiprocessing  # type: ignore[import-not-found]
    import ctypes
    import mmap
    from multiprocessing.heap import Arena

    Arena._dir_candidates = []  # type: ignore[attr-defined]  # noqa: SLF001
    real: Any = _multiprocessing.SemLock
    if real.__module__ == __name__:
        return

    class SemLock(real):  # type: ignore[misc]
        def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
            if not (unlink and 0 <= value <= real.SEM_VALUE_MAX):  # It may be opened by its name.
                return real(kind, value, maxvalue, name, unlink)
            memory = ctypes.c_char.from_buffer(mmap.mmap(-1, mmap.PAGESIZE))
            ctypes.CDLL(None).sem_init(ctypes.byref(memory), 1, value)
            lock = cls._rebuild(ctypes.addressof(memory), kind, maxvalue, None)
            lock.memory = memory
            return lock

    vars(_multiprocessing)["SemLock"] = SemLock
