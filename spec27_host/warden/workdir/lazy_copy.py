"""A private copy that is made as the agent uses it, for machines with no overlay.

It starts empty. The supervisor stops each system call that names a path, and has that path made
first. A folder starts as an empty one, and a file as a placeholder: a sparse file with the right
size, mode and times. A placeholder is filled when it is opened or changed.

Entries are known by their inodes, so the agent may rename them. It may also swap them for links
at any moment, so each is checked through a descriptor before the warden writes to it.
"""

from __future__ import annotations

import os
import stat
from _thread import allocate_lock
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spec27_host.warden.policy.paths import is_within
from spec27_host.warden.policy.view import View, holds_no_data
from spec27_host.warden.processes import listing, open_exactly
from spec27_host.warden.usage import ENTRY
from spec27_host.warden.workdir import copying

# More than this is done in a thread, so that other conversations do not wait for it.
_QUICK_BYTES = 2**20
_QUICK_ENTRIES = 32
_MAX_DISCARDED = 16
_LARGE_FILE = 8 * 2**20
_SQLITE_HEADER = b"SQLite format 3\0"

_Key = tuple[int, int, int]


class TooSlow(Exception):
    """The work must be done again, away from the warden's loop."""


class _Folder:
    """A folder of the copy that does not have all its entries yet."""

    def __init__(self, original: str) -> None:
        self.original = original
        self.seen: set[str] = set()
        """The names that were dealt with. One that the agent has deleted must not come back."""


class LazyCopy:
    """Copies the folder `original` into the empty folder `top`. Use it inside `working`."""

    def __init__(self, view: View, original: str, top: str, scratch: str) -> None:
        self.size = 0
        """What it has added to the scratch folder, which is not the agent's doing."""
        self._view = view
        self._scratch = scratch
        self._folders = {os.lstat(top).st_ino: _Folder(original)}
        self._placeholders: dict[_Key, str] = {}
        self._discarded: dict[_Key, int] = {}
        """Descriptors of placeholders that the agent may be deleting or emptying."""
        self._lock = allocate_lock()
        self._is_quick = False
        self._is_closed = False

    @contextmanager
    def working(self, *, quick: bool) -> Iterator[None]:
        """With `quick`, TooSlow is raised in place of any wait or long piece of work."""
        if not self._lock.acquire(blocking=not quick):
            raise TooSlow
        try:
            if self._is_closed:
                raise ProcessLookupError("the conversation has ended")
            self._is_quick = quick
            self._forget_the_discarded()
            yield
        finally:
            self._lock.release()

    def close(self) -> bool:
        """Stop. False while a thread is still writing, which it soon gives up."""
        self._is_closed = True
        if self._lock.locked():
            return False
        while self._discarded:
            os.close(self._discarded.popitem()[1])
        return True

    def make_path(self, folder: str, names: list[str]) -> None:
        """Create a chain of folders beneath one of the copy's."""
        for name in names:
            self.make_entry(folder, os.lstat(folder), name)
            folder = f"{folder}/{name}"

    def make_entry(self, path: str, status: os.stat_result, name: str) -> None:
        """Create one entry of the folder at `path`, if its original has one of that name."""
        folder = self._folders.get(status.st_ino)
        if folder is not None and name not in folder.seen:
            self._make_entries(path, status, folder, [name])

    def make_all_entries(self, path: str, status: os.stat_result) -> None:
        if (folder := self._folders.get(status.st_ino)) is not None:
            names = [name for name in listing(folder.original) if name not in folder.seen]
            if self._is_quick and len(names) > _QUICK_ENTRIES:
                raise TooSlow
            if self._make_entries(path, status, folder, names):
                del self._folders[status.st_ino]

    def _make_entries(
        self, path: str, status: os.stat_result, folder: _Folder, names: list[str]
    ) -> bool:
        """False if `path` no longer leads to this folder."""
        with self._own(path, status) as parent:
            if parent is None:
                return False
            for name in names:
                if self._is_closed:
                    return False
                with suppress(FileExistsError, FileNotFoundError, PermissionError):
                    self._make(os.path.join(folder.original, name), parent, name)
                folder.seen.add(name)
            # Its time must not show that the warden has added to it.
            with suppress(OSError):
                os.utime(f"/proc/self/fd/{parent}", ns=(status.st_atime_ns, status.st_mtime_ns))
        return True

    def _make(self, original: str, parent: int, name: str) -> None:
        status = os.lstat(original)
        is_folder = stat.S_ISDIR(status.st_mode)
        if self._view.is_linked(original):
            os.symlink(original, name, dir_fd=parent)
        elif not self._view.is_visible(original):
            return
        elif stat.S_ISLNK(status.st_mode):
            os.symlink(self._view.link_for_copy(original), name, dir_fd=parent)
        elif stat.S_ISREG(status.st_mode) and copying.may_read(status):
            self._make_placeholder(original, status, parent, name)
        elif is_folder and copying.may_read(status) and not holds_no_data(original):
            os.mkdir(name, status.st_mode & 0o777 | 0o700, dir_fd=parent)
            times = (status.st_atime_ns, status.st_mtime_ns)
            os.utime(name, ns=times, dir_fd=parent, follow_symlinks=False)
            self._folders[os.lstat(name, dir_fd=parent).st_ino] = _Folder(original)
        else:
            os.symlink(original, name, dir_fd=parent)
        self.size += ENTRY

    def _make_placeholder(
        self, original: str, status: os.stat_result, parent: int, name: str
    ) -> None:
        file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
        try:
            os.fchmod(file, copying.mode_for_copy(status))
            os.ftruncate(file, status.st_size)
            copying.keep_times(file, status)
            if status.st_size:
                self._placeholders[_key(os.fstat(file))] = original
        except OSError:
            os.unlink(name, dir_fd=parent)
            raise
        finally:
            os.close(file)

    def is_placeholder(self, status: os.stat_result) -> bool:
        return _key(status) in self._placeholders

    def open_large_original(self, status: os.stat_result) -> int | None:
        """The original of a large placeholder, which a reader can have in place of a copy.

        Never a database, whose readers must see what its other connections write.
        """
        if status.st_size < _LARGE_FILE or not self.is_placeholder(status):
            return None
        original = copying.open_original(self._placeholders[_key(status)])
        if os.pread(original, len(_SQLITE_HEADER), 0) == _SQLITE_HEADER:
            os.close(original)
            return None
        return original

    def fill(self, path: str, status: os.stat_result) -> None:
        """Give a placeholder its contents."""
        if not self.is_placeholder(status):
            return
        if self._is_quick and status.st_size > _QUICK_BYTES:
            raise TooSlow
        with self._own(path, status) as place:
            if place is not None:
                self._fill(f"/proc/self/fd/{place}", status, self._placeholders[_key(status)])
                del self._placeholders[_key(status)]

    def _fill(self, placeholder: str, status: os.stat_result, original: str) -> None:
        with open(copying.open_original(original), "rb", buffering=0) as source:
            os.chmod(placeholder, 0o600)
            with open(os.open(placeholder, os.O_WRONLY), "wb", buffering=0) as target:
                now = os.fstat(source.fileno())  # It may have been edited since.
                # First, because the meter may see the blocks as they are written.
                self.size += now.st_size
                try:
                    target.truncate(now.st_size)
                    copying.copy_contents(
                        source.fileno(), target.fileno(), now.st_size, lambda: not self._is_closed
                    )
                except OSError:
                    # It must be a placeholder again, never a file with half of its contents.
                    target.truncate(0)
                    target.truncate(status.st_size)
                    raise
                finally:
                    self.size += os.fstat(target.fileno()).st_blocks * 512 - now.st_size
                    os.fchmod(target.fileno(), stat.S_IMODE(status.st_mode))
                    copying.keep_times(target.fileno(), status)

    def fill_tree(self, top: str) -> None:
        """Complete a file, or a folder and all beneath it."""
        paths = [top]
        for path in paths:
            status = os.lstat(path)
            if not stat.S_ISDIR(status.st_mode):
                self.fill(path, status)
            elif self._is_quick:
                raise TooSlow
            else:
                self.make_all_entries(path, status)
                paths += [f"{path}/{name}" for name in listing(path)]

    def expect_discard(self, path: str, status: os.stat_result) -> None:
        """The agent is about to delete or empty this file, so it need not be filled.

        It is held open until that has happened. Otherwise a new file could take its inode, and
        with the same size and time be taken for it.
        """
        if not self.is_placeholder(status) or _key(status) in self._discarded:
            return
        if len(self._discarded) >= _MAX_DISCARDED:
            self.fill(path, status)
            return
        with self._own(path, status) as place:
            if place is not None:
                self._discarded[_key(status)] = os.dup(place)

    def _forget_the_discarded(self) -> None:
        for key, descriptor in list(self._discarded.items()):
            status = os.fstat(descriptor)
            if not status.st_nlink or _key(status) != key or key not in self._placeholders:
                self._placeholders.pop(key, None)
                os.close(self._discarded.pop(key))

    def remove_placeholders(self, folder: str) -> None:
        """Before a scratch folder is kept, where they would pass for files full of zeros."""
        for _, _, names, parent in os.fwalk(folder):
            for name in names:
                with suppress(OSError):
                    if self.is_placeholder(os.lstat(name, dir_fd=parent)):
                        os.unlink(name, dir_fd=parent)

    @contextmanager
    def _own(self, path: str, status: os.stat_result) -> Iterator[int | None]:
        """A descriptor of what is at `path`, if that is in the scratch folder and is `status`."""
        try:
            place = open_exactly(path, os.O_PATH) if is_within(path, self._scratch) else None
        except (FileNotFoundError, NotADirectoryError):
            place = None
        try:
            yield place if place is not None and os.path.samestat(os.fstat(place), status) else None
        finally:
            if place is not None:
                os.close(place)


def _key(status: os.stat_result) -> _Key:
    """More than the inode, so that a placeholder that was emptied no longer matches."""
    return status.st_ino, status.st_size, status.st_mtime_ns
