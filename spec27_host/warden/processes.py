"""Find and kill processes. Without /proc, as on macOS, only process groups can be used."""

from __future__ import annotations

import errno
import os
import signal
from collections.abc import Callable, Container
from contextlib import suppress

from spec27._confine.libc import call

HAS_PROC = os.path.isdir("/proc/self/fd")
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434


def open_pidfd(pid: int) -> int:
    """Return a descriptor that refers to a process, even after its id has been reused.

    The call is made by number, since a Python built for old kernels, as conda's are, has no
    `os.pidfd_open`.
    """
    if not (HAS_PROC and 0 < pid < 2**31):
        raise OSError(errno.ENOSYS, "no pidfd")
    return call("syscall", _PIDFD_OPEN, pid, 0)


def kill_by_pidfd(pidfd: int) -> None:
    with suppress(ProcessLookupError):
        call("syscall", _PIDFD_SEND_SIGNAL, pidfd, signal.SIGKILL, 0, 0)


def read(path: str) -> bytes:
    """Return the contents of a small file, or nothing if it cannot be read.

    A file under /proc goes when its process does.
    """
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
    """Return the names in a folder, or none if it cannot be listed."""
    try:
        return os.listdir(path)
    except OSError:
        return []


def stat(pid: int | str) -> list[bytes]:
    """Return the fields of /proc/PID/stat from the state on, or none if the process has gone.

    The program's name, which comes before them, may hold any character.
    """
    return read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def parent_of(pid: int | str) -> int:
    fields = stat(pid)
    return int(fields[1]) if fields else 0


def children_of(pid: int) -> list[int]:
    if not _LISTS_CHILDREN:
        return [int(n) for n in listing("/proc") if n.isdigit() and parent_of(n) == pid]
    threads = listing(f"/proc/{pid}/task")
    return [int(n) for tid in threads for n in read(f"/proc/{pid}/task/{tid}/children").split()]


def process_of(thread: int) -> int:
    """Return the id of the process that a thread belongs to, or 0 if there is no such thread."""
    _, found, rest = read(f"/proc/{thread}/status").partition(b"\nTgid:")
    return int(rest.split(None, 1)[0]) if found else 0


def process_tree(pid: int, exclude: Callable[[int], bool] = lambda _: False) -> list[int]:
    """Return a process and its descendants, except the subtrees whose roots `exclude` picks."""
    tree, seen = [pid], {pid}
    for member in tree:
        # A process that is adopted during the walk is met twice.
        children = [c for c in children_of(member) if c not in seen and not exclude(c)]
        tree += children
        seen.update(children)
    return tree


def kill(pid: int) -> None:
    """Kill a process, and the group that it leads or led.

    The caller must know that the id has not been reused.
    """
    for send in (os.killpg, os.kill):
        with suppress(ProcessLookupError, PermissionError):
            send(pid, signal.SIGKILL)


def kill_tree(pid: int, spared_groups: Container[int]) -> None:
    """Kill a process and its descendants.

    Whole process groups are killed at once, so that they cannot escape by forking quickly.
    """
    for member in process_tree(pid):
        with suppress(ProcessLookupError, PermissionError):
            if (group := os.getpgid(member)) != os.getpgrp() and group not in spared_groups:
                os.killpg(group, signal.SIGKILL)
            os.kill(member, signal.SIGKILL)


def open_exactly(path: str, flags: int) -> int:
    """Open a real path, and refuse it if any part has since become a link.

    The warden can reach more than an agent may, so it must never follow an agent's links.
    """
    try:
        descriptor = os.open(path, flags | os.O_NOFOLLOW)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise FileNotFoundError(errno.ENOENT, "it is a link", path) from None
        raise
    if HAS_PROC and os.readlink(f"/proc/self/fd/{descriptor}") != path:
        os.close(descriptor)
        raise FileNotFoundError(errno.ENOENT, "it is behind a link", path)
    return descriptor
