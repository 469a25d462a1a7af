"""A private copy that is made as the agent uses it, for machines with no overlay.

The copy starts empty. The supervisor stops each system call that names a path, and has that path
made first. A folder starts out empty, and a file as a *placeholder*: a sparse file with the right
size, mode and times. A placeholder is filled when it is opened or changed.

Entries are known by their inodes, so the agent may rename them. The agent may also swap them for
links at any moment, so each is checked through a descriptor before the warden writes to it.
"""

from __future__ import annotations

import os
import stat
from _thread import allocate_lock
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spec27_host.warden.policy.paths import is_within
from spec27_host.warden.policy.view import View, is_package_folder
from spec27_host.warden.processes import listing, open_exactly
from spec27_host.warden.usage import ENTRY_BYTES
from spec27_host.warden.workdir import copying

# More than this is done in a thread, so that other conversations do not wait for it.
_QUICK_BYTES = 2**20
_QUICK_ENTRIES = 32
_MAX_DISCARDED = 16
_LARGE_FILE_BYTES = 8 * 2**20
_SQLITE_HEADER = b"SQLite format 3\0"

_Key = tuple[int, int, int]


class TooSlow(Exception):
    """The work would block the warden's loop, and must be done again in a thread."""


class _Folder:
    """A folder of the copy that does not have all its entries yet."""

    def __init__(self, original: str) -> None:
        self.original = original
        self.seen: set[str] = set()
        """The names that were dealt with. An entry that the agent deletes must not come back."""


class LazyCopy:
    """Copies the folder `original` into the empty folder `top`, an entry at a time.

    Once the sandbox runs, the methods that change the copy must be called inside `working`.
    """

    def __init__(self, view: View, original: str, top: str, scratch: str) -> None:
        self.size = 0
        """The bytes that the copy has added to the scratch folder. The agent is not charged."""
        self._view = view
        self._scratch = scratch
        self._folders = {os.lstat(top).st_ino: _Folder(original)}
        self._placeholders: dict[_Key, str] = {}
        """The path of each placeholder's original."""
        self._discarded: dict[_Key, int] = {}
        """Descriptors of placeholders that the agent may be deleting or emptying."""
        self._lock = allocate_lock()
        self._is_quick = False
        self._is_closed = False

    @contextmanager
    def working(self, *, quick: bool) -> Iterator[None]:
        """Lock the copy for one call's work.

        With `quick`, TooSlow is raised in place of any wait or long piece of work.
        """
        if not self._lock.acquire(blocking=not quick):
            raise TooSlow
        try:
            if self._is_closed:
                raise ProcessLookupError("the conversation has ended")
            self._is_quick = quick
            self._forget_discarded()
            yield
        finally:
            self._lock.release()

    def close(self) -> bool:
        """Stop copying. Return False if a thread is still writing, which it soon gives up."""
        self._is_closed = True
        if self._lock.locked():
            return False
        while self._discarded:
            os.close(self._discarded.popitem()[1])
        return True

    def make_path(self, folder: str, names: list[str]) -> None:
        """Create a chain of nested folders beneath a folder of the copy."""
        for name in names:
            self.make_entry(folder, os.lstat(folder), name)
            folder = f"{folder}/{name}"

    def make_entry(self, path: str, status: os.stat_result, name: str) -> None:
        """Create one entry of the folder at `path`, if its original has one of that name."""
        folder = self._folders.get(status.st_ino)
        if folder is not None and name not in folder.seen:
            self._make_entries(path, status, folder, [name])

    def make_all_entries(self, path: str, status: os.stat_result) -> None:
        """Create all the entries that the folder at `path` still lacks."""
        if (folder := self._folders.get(status.st_ino)) is not None:
            names = [name for name in listing(folder.original) if name not in folder.seen]
            if self._is_quick and len(names) > _QUICK_ENTRIES:
                raise TooSlow
            if self._make_entries(path, status, folder, names):
                del self._folders[status.st_ino]

    def _make_entries(
        self, path: str, status: os.stat_result, folder: _Folder, names: list[str]
    ) -> bool:
        """Create these entries in a folder, and return whether all were dealt with.

        They are not if `path` has stopped leading to the folder, or if the copy is closed.
        """
        with self._open_verified(path, status) as parent:
            if parent is None:
                return False
            for name in names:
                if self._is_closed:
                    return False
                with suppress(FileExistsError, FileNotFoundError, PermissionError):
                    self._make(os.path.join(folder.original, name), parent, name)
                folder.seen.add(name)
            # The folder's time must not show that the warden has added to it.
            with suppress(OSError):
                os.utime(f"/proc/self/fd/{parent}", ns=(status.st_atime_ns, status.st_mtime_ns))
        return True

    def _make(self, original: str, parent: int, name: str) -> None:
        """Create a link, a placeholder or an empty folder in the open folder `parent`."""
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
        elif is_folder and copying.may_read(status) and not is_package_folder(original):
            os.mkdir(name, status.st_mode & 0o777 | 0o700, dir_fd=parent)
            times = (status.st_atime_ns, status.st_mtime_ns)
            os.utime(name, ns=times, dir_fd=parent, follow_symlinks=False)
            self._folders[os.lstat(name, dir_fd=parent).st_ino] = _Folder(original)
        else:
            os.symlink(original, name, dir_fd=parent)
        self.size += ENTRY_BYTES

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
        """Open the original of a large placeholder, which a reader can have in place of a copy.

        Return None for any other file, and for a database, whose readers must see what its other
        connections write.
        """
        if status.st_size < _LARGE_FILE_BYTES or not self.is_placeholder(status):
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
        with self._open_verified(path, status) as place:
            if place is not None:
                self._fill(f"/proc/self/fd/{place}", status, self._placeholders[_key(status)])
                del self._placeholders[_key(status)]

    def _fill(self, placeholder: str, status: os.stat_result, original: str) -> None:
        with open(copying.open_original(original), "rb", buffering=0) as source:
            os.chmod(placeholder, 0o600)
            with open(os.open(placeholder, os.O_WRONLY), "wb", buffering=0) as target:
                now = os.fstat(source.fileno())  # The original may have been edited since.
                # Counted first, because the disk may be sampled while the blocks are written.
                self.size += now.st_size
                try:
                    target.truncate(now.st_size)
                    copying.copy_contents(
                        source.fileno(), target.fileno(), now.st_size, lambda: not self._is_closed
                    )
                except OSError:
                    # Make it a placeholder again. The agent must never see half of the contents.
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
        """Note that the agent is about to delete or empty a file, which then need not be filled.

        The placeholder is held open until that has happened. Otherwise a new file could take its
        inode, and with the same size and time be mistaken for it.
        """
        if not self.is_placeholder(status) or _key(status) in self._discarded:
            return
        if len(self._discarded) >= _MAX_DISCARDED:
            self.fill(path, status)
            return
        with self._open_verified(path, status) as place:
            if place is not None:
                self._discarded[_key(status)] = os.dup(place)

    def _forget_discarded(self) -> None:
        """Close the held placeholders that have since been deleted, emptied or filled."""
        for key, descriptor in list(self._discarded.items()):
            status = os.fstat(descriptor)
            if not status.st_nlink or _key(status) != key or key not in self._placeholders:
                self._placeholders.pop(key, None)
                os.close(self._discarded.pop(key))

    def remove_placeholders(self, folder: str) -> None:
        """Delete the placeholders in a kept scratch folder, where they would look like zeros."""
        for _, _, names, parent in os.fwalk(folder):
            for name in names:
                with suppress(OSError):
                    if self.is_placeholder(os.lstat(name, dir_fd=parent)):
                        os.unlink(name, dir_fd=parent)

    @contextmanager
    def _open_verified(self, path: str, status: os.stat_result) -> Iterator[int | None]:
        """Yield a descriptor of the file at `path`, or None if it is not the expected file.

        The expected file is in the scratch folder, and has the inode in `status`.
        """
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
    """Return what identifies a placeholder: its inode, size and time.

    With the inode alone, a placeholder that the agent has emptied would still match.
    """
    return status.st_ino, status.st_size, status.st_mtime_ns
