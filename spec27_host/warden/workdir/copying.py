"""Copy one of the agent's files.

The warden may be root, and must not copy a file that the agent could not read itself.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterator

from spec27_host.warden.processes import open_exactly

_CHUNK_BYTES = 8 * 2**20


def open_original(path: str) -> int:
    """Open a regular file for reading. Raises OSError unless the agent could do that too."""
    descriptor = open_exactly(path, os.O_RDONLY | os.O_NONBLOCK)
    status = os.fstat(descriptor)
    if not (stat.S_ISREG(status.st_mode) and may_read(status)):
        os.close(descriptor)
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    return descriptor


def may_read(status: os.stat_result) -> bool:
    """Return whether this user, with no capabilities, may read a file or use a folder."""
    if os.geteuid() != 0:
        return True  # The kernel has held the warden to the same rules.
    if status.st_uid == 0:
        permissions = status.st_mode >> 6
    elif status.st_gid in (os.getegid(), *os.getgroups()):
        permissions = status.st_mode >> 3
    else:
        permissions = status.st_mode
    needed = os.R_OK | os.X_OK if stat.S_ISDIR(status.st_mode) else os.R_OK
    return permissions & needed == needed


def mode_for_copy(status: os.stat_result) -> int:
    """Return the permissions for a copy: the original's, and readable if the original was.

    The agent owns the copy, even where it could read the original only as group or other.
    """
    readable = 0 if status.st_uid == os.geteuid() else stat.S_IRUSR
    return status.st_mode & 0o777 | readable


def keep_times(descriptor: int, original: os.stat_result) -> None:
    os.utime(descriptor, ns=(original.st_atime_ns, original.st_mtime_ns))


def copy_contents(source: int, target: int, size: int, go_on: Callable[[], bool]) -> None:
    """Copy `size` bytes into a file that is all holes. Raise OSError once `go_on` returns False."""
    for start, end in _data_ranges(source, size):
        while start < end:
            if not go_on():
                raise OSError(errno.ECANCELED, "the conversation has ended")
            if not (copied := _copy_range(source, target, start, min(_CHUNK_BYTES, end - start))):
                return  # The original has just been shortened.
            start += copied


def _data_ranges(source: int, size: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each range that holds data, so that holes stay holes."""
    end = 0
    while end < size:
        try:
            start = os.lseek(source, end, os.SEEK_DATA)
            end = min(size, os.lseek(source, start, os.SEEK_HOLE))
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            start, end = end, size  # This file system cannot tell.
        yield start, end


def _copy_range(source: int, target: int, start: int, count: int) -> int:
    try:
        # Where the file system can, this shares the blocks and copies nothing.
        return os.copy_file_range(source, target, count, start, start)
    except (OSError, AttributeError):  # Another file system, or a Python built without the call.
        os.lseek(target, start, os.SEEK_SET)
        return os.sendfile(target, source, start, count)
