"""Remove a scratch folder, whatever an agent has done to it."""

from __future__ import annotations

import os

_QUICK_ENTRIES = 256
_QUICK_BYTES = 8 * 2**20
_MAX_PATH = 1000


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
