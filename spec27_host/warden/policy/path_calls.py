"""The system calls that name a path, and what each does with it."""

from __future__ import annotations

# The purposes for which a call can use a path. A rename MOVEs one path and REPLACEs another.
OPEN = "open"
LOOK = "look"
CREATE = "create"
REMOVE = "remove"
MOVE = "move"
REPLACE = "replace"
LINK = "link"
CHANGE = "change"
RUN = "run"

Argument = tuple[str, int | None, int]
"""One path of a call: its purpose, the position of its folder's descriptor if any, and its own."""


def _plain(purpose: str, names: str) -> dict[str, list[Argument]]:
    """Describe calls whose first argument is a path."""
    return {name: [(purpose, None, 0)] for name in names.split()}


def _in_folder(purpose: str, names: str) -> dict[str, list[Argument]]:
    """Describe calls whose first arguments are a folder's descriptor and a path relative to it."""
    return {name: [(purpose, 0, 1)] for name in names.split()}


PATH_CALLS: dict[str, list[Argument]] = {
    **_plain(OPEN, "open creat"),
    **_in_folder(OPEN, "openat openat2"),
    **_plain(LOOK, "stat lstat access readlink chdir statfs getxattr lgetxattr listxattr"),
    **_plain(LOOK, "llistxattr"),
    **_in_folder(LOOK, "newfstatat statx faccessat faccessat2 readlinkat"),
    "inotify_add_watch": [(LOOK, None, 1)],
    **_plain(CREATE, "mkdir mknod"),
    **_in_folder(CREATE, "mkdirat mknodat"),
    "symlink": [(CREATE, None, 1)],
    "symlinkat": [(CREATE, 1, 2)],
    **_plain(REMOVE, "unlink rmdir"),
    **_in_folder(REMOVE, "unlinkat"),
    "rename": [(MOVE, None, 0), (REPLACE, None, 1)],
    "renameat": [(MOVE, 0, 1), (REPLACE, 2, 3)],
    "renameat2": [(MOVE, 0, 1), (REPLACE, 2, 3)],
    "link": [(LINK, None, 0), (CREATE, None, 1)],
    "linkat": [(LINK, 0, 1), (CREATE, 2, 3)],
    **_plain(CHANGE, "chmod chown lchown truncate"),
    **_in_folder(CHANGE, "fchmodat fchmodat2 fchownat utimensat"),
    **_plain(RUN, "execve"),
    **_in_folder(RUN, "execveat"),
}

OPEN_FLAGS = {"open": 1, "openat": 2}
"""The position of the flags, in the calls that take them as a number."""
