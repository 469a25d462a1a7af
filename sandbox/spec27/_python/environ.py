"""Which environment variables Python code has looked up.

A template learns from this what a package's import depends on. When an agent fails, its author
learns which variables it looked for and did not find.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

EVERYTHING = "="  # Stands for a walk over all variables; no variable can have this name.

reads: set[str] = set()
stored: dict[bytes, bytes] = vars(os.environ)["_data"]


def record_reads() -> None:
    """Patch `os.environ`, so that the name of each variable that is read is added to `reads`."""
    kind = type(os.environ)
    get, walk = kind.__getitem__, kind.__iter__

    def recorded_get(self: os._Environ[str], name: str) -> str:
        reads.add(name if isinstance(name, str) else os.fsdecode(name))
        return get(self, name)

    def recorded_walk(self: os._Environ[str]) -> Iterator[str]:
        reads.add(EVERYTHING)
        return walk(self)

    kind.__getitem__ = recorded_get  # type: ignore[method-assign]
    kind.__iter__ = recorded_walk  # type: ignore[method-assign]


def snapshot() -> dict[bytes, bytes]:
    """Return a copy of the variables. Taking it does not count as a read."""
    return stored.copy()


def changed_since(before: dict[bytes, bytes]) -> set[str]:
    return {os.fsdecode(name) for name, _ in before.items() ^ stored.items()}


def affected(read: set[str], changed: set[str]) -> set[str]:
    """Return the `changed` variables that code would have seen, given the names that it `read`."""
    return changed if EVERYTHING in read else changed & read


def missed() -> list[str]:
    """Return the names of the variables that were looked up and are not set."""
    return sorted(reads - set(map(os.fsdecode, stored)) - {EVERYTHING})[:500]
