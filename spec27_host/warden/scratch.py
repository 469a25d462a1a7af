"""A conversation's folder: make it, mirror the agent's files into it, and remove it."""

from __future__ import annotations

import os
import stat
from collections import deque
from collections.abc import Callable

# Every conversation pays for the mirror, so it is kept small. Past these, entries are links.
_MAX_ENTRIES = 128
_MAX_COPY = 256 * 1024
_MAX_COPIED = 2 * 2**20
_NEVER_DATA = ("node_modules", "site-packages")

_QUICK_ENTRIES = 256
_QUICK_BYTES = 8 * 2**20
_MAX_PATH = 1000


def mirror(folder: str, copy: str, is_visible: Callable[[str], bool]) -> None:
    """Let relative paths read the agent's files, while writes to small ones stay in `copy`."""
    entries, copied = 0, 0
    pending = deque([(folder, copy)])
    while pending:
        source, target = pending.popleft()
        try:
            found = list(os.scandir(source))
        except OSError:
            found = None
        if source != folder and (found is None or entries + len(found) > _MAX_ENTRIES):
            os.symlink(source, target)
            continue
        os.mkdir(target)
        for entry in found or ():
            if entry.name == "__pycache__" or not is_visible(entry.path):
                continue
            entries += 1
            path = f"{target}/{entry.name}"
            if entry.is_dir(follow_symlinks=False) and _may_hold_data(entry):
                pending.append((entry.path, path))
            elif (
                entries <= _MAX_ENTRIES and (size := _copy(entry, path, _MAX_COPIED - copied)) >= 0
            ):
                copied += size
            else:
                os.symlink(entry.path, path)


def _may_hold_data(folder: os.DirEntry[str]) -> bool:
    return folder.name not in _NEVER_DATA and not os.path.exists(folder.path + "/pyvenv.cfg")


def _copy(entry: os.DirEntry[str], path: str, room: int) -> int:
    """Copy a small data file and return its size, or -1 if it should be a link."""
    if not entry.is_file(follow_symlinks=False) or entry.name.endswith(".py"):
        return -1
    try:
        # The warden can read more than the agent may, so it never follows the agent's links.
        source = os.open(entry.path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return -1
    with open(source, "rb") as original:
        status = os.fstat(source)
        if status.st_size > min(room, _MAX_COPY) or not stat.S_ISREG(status.st_mode):
            return -1
        mode = status.st_mode & 0o777 | 0o600
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as duplicate:
            return duplicate.write(original.read(_MAX_COPY))


def remove(top: str, *, quick: bool = False) -> bool:
    """Remove a tree that nothing is writing to. With `quick`, give up if that would be slow.

    `shutil.rmtree` fails on what an agent can leave: folders with no permissions, or nested
    deeper than a path can name.
    """
    folders = [top]
    entries = 0
    try:
        for folder in folders:
            if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(folder, 0o700)
            for entry in list(os.scandir(folder)):
                entries += 1
                is_folder = entry.is_dir(follow_symlinks=False)
                if quick and (entries > _QUICK_ENTRIES or _is_large(entry)):
                    return False
                if not is_folder:
                    os.unlink(entry.path)
                elif len(os.fsencode(entry.path)) < _MAX_PATH:
                    folders.append(entry.path)
                else:
                    os.chmod(entry.path, 0o700)
                    folders.append(f"{top}/{os.urandom(8).hex()}")
                    os.rename(entry.path, folders[-1])
        for folder in reversed(folders):
            os.rmdir(folder)
    except OSError:
        return not os.path.lexists(top)
    return True


def _is_large(entry: os.DirEntry[str]) -> bool:
    return (
        entry.is_file(follow_symlinks=False)
        and entry.stat(follow_symlinks=False).st_size > _QUICK_BYTES
    )
