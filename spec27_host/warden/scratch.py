"""Remove a scratch folder, whatever an agent has done to it."""

from __future__ import annotations

import os
from _thread import allocate_lock
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spec27_host.warden.loop import Loop

_QUICK_ENTRIES = 256
_QUICK_BYTES = 8 * 2**20
_MAX_PATH_BYTES = 1000
_RMDIR_DELAY_SECONDS = 0.02


def remove(top: str, *, quick: bool = False) -> bool:
    """Remove a tree that nothing is writing to, and return whether it is gone.

    With `quick`, give up if the removal would be slow.
    """
    while os.path.lexists(top):
        try:
            for folder in reversed(_empty(top, quick)):
                os.rmdir(folder)
        except FileNotFoundError:
            continue  # A `FolderRemover` has just removed a folder within it.
        except OSError:
            return not os.path.lexists(top)
    return True


class FolderRemover:
    """Removes small trees without blocking the event loop.

    It deletes the files at once. The empty folders go a moment later, in a thread, because rmdir
    can wait for the disk.
    """

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._folders: list[str] = []
        self._emptying = allocate_lock()

    def try_remove(self, top: str) -> bool:
        """Remove a tree and return True, or return False if that cannot be done quickly."""
        try:
            folders = _empty(top, quick=True)
            os.rename(top, top + "-gone")
        except OSError:
            return False
        if not self._folders:
            self._loop.later(_RMDIR_DELAY_SECONDS, self._flush)
        self._folders += [f"{top}-gone{folder[len(top) :]}" for folder in reversed(folders)]
        return True

    def _flush(self) -> None:
        folders, self._folders = self._folders, []

        def work() -> None:
            with self._emptying:
                for folder in folders:
                    with suppress(OSError):
                        os.rmdir(folder)

        self._loop.in_thread(work, lambda _: None)

    def close(self) -> None:
        """Stop, so that the caller can remove what is left."""
        self._emptying.acquire()


def _empty(top: str, quick: bool) -> list[str]:
    """Delete all but the folders in a tree, and return the folders from the top down.

    With `quick`, raise BlockingIOError if the tree is large. `shutil.rmtree` would not do, since it
    fails on what an agent can leave: folders with no permissions, or nested deeper than a path can
    name.
    """
    folders = [top]
    entries = 0
    for folder in folders:
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            os.chmod(folder, 0o700)
        for entry in list(os.scandir(folder)):
            entries += 1
            if quick and (entries > _QUICK_ENTRIES or _is_large(entry)):
                raise BlockingIOError
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry.path)
            elif len(os.fsencode(entry.path)) < _MAX_PATH_BYTES:
                folders.append(entry.path)
            else:
                # Move a deep folder to the top, so that paths stay short enough to use.
                os.chmod(entry.path, 0o700)
                folders.append(f"{top}/{os.urandom(8).hex()}")
                os.rename(entry.path, folders[-1])
    return folders


def _is_large(entry: os.DirEntry[str]) -> bool:
    return (
        entry.is_file(follow_symlinks=False)
        and entry.stat(follow_symlinks=False).st_size > _QUICK_BYTES
    )
