"""An eager copy: a private copy that is made ahead, of small files and links to the rest."""

from __future__ import annotations

import os
import stat
from collections import deque

from spec27_host.warden.policy.paths import stamp
from spec27_host.warden.policy.view import View, is_package_folder
from spec27_host.warden.usage import ENTRY_BYTES
from spec27_host.warden.workdir import copying

# Every conversation pays for its copy, so the copy is small. Beyond these, entries are links.
_MAX_ENTRIES = 128
_MAX_FILE_BYTES = 256 * 1024
_MAX_TOTAL_BYTES = 2 * 2**20
_MAX_TINY_FILES = 4


def is_tiny(view: View) -> bool:
    """Return whether the agent's folder is so small that an eager copy needs no links.

    Such a copy is as exact as an overlay, and cheaper to make.
    """
    paths = [f"{view.folder}/{name}" for name in view.entries(view.folder) if name != "__pycache__"]
    try:
        found = [os.lstat(path) for path in paths if view.is_visible(path)]
    except OSError:
        return False
    small = all(
        stat.S_ISREG(file.st_mode) and file.st_size < _MAX_FILE_BYTES // 4 for file in found
    )
    return small and len(found) <= _MAX_TINY_FILES


class EagerCopy:
    """Fills the empty folder `copy` from the agent's folder.

    Writes to the small files stay in the copy. Without `copies_code`, Python files are links.
    """

    def __init__(self, view: View, copy: str, *, copies_code: bool) -> None:
        self.size = 0
        """The bytes that the copy adds to the scratch folder, which the agent is not charged."""
        self._view = view
        self._copies_code = copies_code
        self._entries = 0
        self._copied = 0
        self._stamps: dict[str, object] = {}
        folders = self._fill(view.folder, copy)
        # Hidden folders are mostly tools' caches, so the others have the first claim on the room.
        hidden = [pair for pair in folders if os.path.basename(pair[0]).startswith(".")]
        for pending in (deque(pair for pair in folders if pair not in hidden), deque(hidden)):
            while pending:
                pending += self._fill(*pending.popleft())

    def is_stale(self) -> bool:
        return any(stamp(path) != seen for path, seen in self._stamps.items())

    def _fill(self, source: str, target: str) -> list[tuple[str, str]]:
        """Fill one folder, and return the source and target of each subfolder still to fill."""
        seen = stamp(source)
        try:
            found = list(os.scandir(source))
        except OSError:
            found = []
        if source != self._view.folder:
            if self._entries + len(found) > _MAX_ENTRIES:
                os.symlink(source, target)
                return []
            os.mkdir(target)
        self._stamps[source] = seen
        folders = []
        for entry in found:
            is_linked = self._view.is_linked(entry.path) or entry.name == ".git"
            is_shown = self._view.is_visible(entry.path) or self._view.is_linked(entry.path)
            if entry.name == "__pycache__" or not is_shown:
                continue
            self._entries += 1
            self.size += ENTRY_BYTES
            path = f"{target}/{entry.name}"
            is_folder = entry.is_dir(follow_symlinks=False)
            if is_folder and not is_linked and _is_worth_entering(entry):
                folders.append((entry.path, path))
            elif is_linked or not self._copy(entry, path):
                os.symlink(entry.path, path)
        return folders

    def _copy(self, entry: os.DirEntry[str], path: str) -> bool:
        """Copy a small regular file, and return whether it was copied."""
        wanted = not entry.name.endswith(".py") or self._copies_code
        if not (wanted and entry.is_file(follow_symlinks=False)) or self._entries > _MAX_ENTRIES:
            return False
        seen = stamp(entry.path)
        try:
            source = copying.open_original(entry.path)
        except OSError:
            return False
        try:
            status = os.fstat(source)
            room = min(_MAX_TOTAL_BYTES - self._copied, _MAX_FILE_BYTES)
            if status.st_size > room:
                return False
            data = os.read(source, _MAX_FILE_BYTES)
        finally:
            os.close(source)
        flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, copying.mode_for_copy(status)
        with open(os.open(path, flags, mode), "wb") as duplicate:
            duplicate.write(data)
            duplicate.flush()
            copying.keep_times(duplicate.fileno(), status)
        self._copied += len(data)
        self.size += len(data)
        self._stamps[entry.path] = seen
        return True


def _is_worth_entering(folder: os.DirEntry[str]) -> bool:
    try:
        return copying.may_read(folder.stat()) and not is_package_folder(folder.path)
    except OSError:
        return False
