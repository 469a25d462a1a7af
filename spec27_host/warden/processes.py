"""Find and kill processes. Without /proc, as on macOS, only process groups are left."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


def read(path: str) -> bytes:
    """A small file under /proc, or nothing if its process has gone."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        return b"".join(iter(lambda: os.read(descriptor, 65536), b""))
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def listing(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def stat(pid: int | str) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on. The name before them may hold anything."""
    return read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def parent_of(pid: int | str) -> int:
    fields = stat(pid)
    return int(fields[1]) if fields else 0


def children_of(pid: int) -> list[int]:
    if not _LISTS_CHILDREN:
        return [int(n) for n in listing("/proc") if n.isdigit() and parent_of(n) == pid]
    threads = listing(f"/proc/{pid}/task")
    return [int(n) for tid in threads for n in read(f"/proc/{pid}/task/{tid}/children").split()]


def family_of(pid: int) -> list[int]:
    family = [pid]
    for member in family:
        family += children_of(member)
    return family


def kill(pid: int) -> None:
    """Kill a process, and the group that it leads or led. The caller vouches for the number."""
    for send in (os.killpg, os.kill):
        with suppress(ProcessLookupError, PermissionError):
            send(pid, signal.SIGKILL)
