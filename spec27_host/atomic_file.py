"""Write a file in one step, so that a full disk or an interruption leaves the old file as it is."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO


@contextmanager
def write_atomically(path: str | os.PathLike[str], *, replace: bool = True) -> Iterator[TextIO]:
    """Open a draft in UTF-8, which becomes the file `path` when the block ends. Raises OSError.

    Without `replace`, a file that exists is an error.
    """
    if not replace and os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(path))
    if is_a_stream(path):
        with open(_shared(path), "a", encoding="utf-8", newline="") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))  # A symbolic link stays a link.
    draft = target.with_name(f".spec27-draft-{uuid.uuid4().hex}")
    try:
        with open(draft, "x", encoding="utf-8", newline="") as file:
            with suppress(OSError):  # There may be no file yet, or no modes on this file system.
                shutil.copymode(target, draft)
            yield file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _shared(path: str | os.PathLike[str]) -> int | str | os.PathLike[str]:
    """Return a copy of the descriptor that a path names, or else the path.

    Opened anew, a redirected output would have two positions, and one writer would undo the other.
    """
    name = os.path.abspath(path)
    number = {"/dev/stdout": "1", "/dev/stderr": "2"}.get(name) or name.removeprefix("/dev/fd/")
    return os.dup(int(number)) if number.isdecimal() else path


def is_a_stream(path: str | os.PathLike[str]) -> bool:
    """Whether a path names a pipe, a device or an open descriptor, which cannot be replaced."""
    names_a_descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return names_a_descriptor or (os.path.exists(path) and not os.path.isfile(path))
