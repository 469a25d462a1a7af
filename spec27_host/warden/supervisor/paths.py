"""Find out which files a system call names, in the way that the kernel will.

Another thread can change a path after the warden has read it. So what is learned here is used only
to prepare files and to explain denials. Landlock decides the call.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable

from spec27_host.warden.policy.path_calls import CHANGE, LOOK, OPEN, OPEN_FLAGS, PATH_CALLS, RUN
from spec27_host.warden.supervisor.caller import AT_FDCWD, Caller, signed

_MAX_STEPS = 1000  # Links can multiply the parts of a path, and the warden's loop is waiting.
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC

BeforeLookup = Callable[[str, os.stat_result, str], None]
"""Takes a folder's path and status, and the name that is about to be looked up in it."""


class PathUse:
    """One path that a call names. `resolve` fills in where it leads."""

    def __init__(self, purpose: str, folder: int, given: str, flags: int = 0) -> None:
        self.purpose = purpose
        self.given = given
        """The path as the caller wrote it."""
        self.flags = flags
        self._folder = folder
        self.path = ""
        """The absolute path, with no links in the part that exists."""
        self.status: os.stat_result | None = None
        """The status of the file at `path`, or None if nothing is there."""
        self.has_parent = False
        """Whether the folder that holds the file, or would hold it, exists."""

    @property
    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    @property
    def opens_to_write(self) -> bool:
        creates = self.flags & os.O_CREAT and self.status is None
        return self.purpose == OPEN and bool(self.flags & _WRITING or creates)

    @property
    def only_reads(self) -> bool:
        return self.purpose in (LOOK, OPEN) and not self.flags & (_WRITING | os.O_CREAT)

    def _follows_last_link(self) -> bool:
        if self.purpose == OPEN:
            return not self.flags & (os.O_NOFOLLOW | os.O_EXCL)
        return self.purpose in (LOOK, CHANGE, RUN)

    def resolve(self, caller: Caller, root: str, before_lookup: BeforeLookup | None) -> None:
        """Follow the path a part at a time, and set `path`, `status` and `has_parent`.

        `root` is put before each path, to see it in the caller's mount namespace.
        """
        current = "" if self.given.startswith("/") else caller.folder_path(self._folder).rstrip("/")
        remaining = self.given.split("/")[::-1]
        status = os.lstat(root + (current or "/"))
        for _ in range(_MAX_STEPS):
            while remaining and remaining[-1] in ("", "."):
                remaining.pop()
            if not remaining:
                self.path, self.status, self.has_parent = current or "/", status, True
                return
            name = remaining.pop()
            if name == "..":
                current = current.rpartition("/")[0]
                status = os.lstat(root + (current or "/"))
                continue
            if current == "/proc" and name in ("self", "thread-self"):
                name = str(caller.pid)
            if before_lookup is not None:
                before_lookup(current, status, name)
            path = f"{current}/{name}"
            try:
                found = os.lstat(root + path)
            except FileNotFoundError:
                rest = [part for part in reversed(remaining) if part]
                self.path, self.has_parent = os.path.normpath("/".join([path, *rest])), not rest
                return
            if stat.S_ISLNK(found.st_mode) and (remaining or self._follows_last_link()):
                target = os.readlink(root + path)
                remaining += target.split("/")[::-1]
                if target.startswith("/"):
                    current, status = "", os.lstat(root + "/")
            else:
                current, status = path, found


def uses_in(caller: Caller, name: str) -> list[PathUse]:
    """Return the paths that a call names. Raises OSError if they cannot be read."""
    if name in ("fchmod", "fchown"):
        return [PathUse(CHANGE, signed(caller.arguments[0]), "")]
    uses = []
    for purpose, folder_position, path_position in PATH_CALLS.get(name, []):
        folder = AT_FDCWD if folder_position is None else signed(caller.arguments[folder_position])
        address = caller.arguments[path_position]
        flags = _open_flags(caller, name) if purpose == OPEN else 0
        uses.append(PathUse(purpose, folder, caller.string(address) if address else "", flags))
    return uses


def _open_flags(caller: Caller, name: str) -> int:
    if name == "creat":
        return os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    if name == "openat2":
        return int.from_bytes(caller.memory(caller.arguments[2], 4), "little")
    return signed(caller.arguments[OPEN_FLAGS[name]])
