"""Speed up imports, by keeping their file calls from waiting for the supervisor.

Where the private copy is made lazily, every call that names a path waits for the supervisor, and
importing a large package makes thousands. The filter cannot read a path, but it can read a folder's
descriptor, which the kernel ignores if the path is absolute. So a call marks itself as being
outside the scratch folder by passing UNWATCHED there. Landlock still decides it.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import SourceFileLoader
from io import FileIO
from os import open as open_descriptor
from os import stat

UNWATCHED = 2**30 + 27
_SCRATCH = "/spec27-scratch-"


def install() -> None:
    """Patch the import system to mark its calls for files outside the scratch folder.

    As in the import system itself, an agent's patches of `os` and `open` have no effect here.
    """
    importer = sys.modules["_frozen_importlib_external"]
    read = SourceFileLoader.get_data

    def path_stat(path: str) -> os.stat_result:
        return stat(path, dir_fd=UNWATCHED if _is_outside_scratch(path) else None)

    def get_data(self: SourceFileLoader, path: str) -> bytes:
        if not _is_outside_scratch(path):
            return read(self, path)
        with FileIO(path, opener=_open_unwatched) as file:
            return file.read()

    vars(importer)["_path_stat"] = path_stat
    SourceFileLoader.get_data = get_data  # type: ignore[assignment,method-assign]


def _is_outside_scratch(path: object) -> bool:
    return isinstance(path, str) and path.startswith("/") and _SCRATCH not in path


def _open_unwatched(path: str, flags: int) -> int:
    return open_descriptor(path, flags, dir_fd=UNWATCHED)
