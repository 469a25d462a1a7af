"""Scan an agent's folder once, for the facts that decide how its private copies are made."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from spec27_host.warden.policy.view import View, is_package_folder
from spec27_host.warden.processes import listing, open_exactly

# The warden serves nobody while it scans, so the scan stops at these limits.
_MAX_ENTRIES = 2000
_MAX_SOURCES = 300
_MAX_SOURCE_BYTES = 256 * 1024

_SOURCE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".env")
_OWN_LOCATION_MARKERS = (b"__file__", b"__dirname", b"__filename", b"import.meta", b"cwd()")
_DELIMITERS_TO_SLASHES = bytes.maketrans(b"\"'`=\r\n", b"//////")


class FolderScan:
    """What one agent's folder holds, and which files its source seems to use."""

    def __init__(self, view: View) -> None:
        self.names: set[str] = set()
        """Possible file names: the text between quotes or slashes in the source and settings."""
        self.uses_own_location = False
        """Whether the source may build a path from its own location."""
        self.largest_file: int | None = 0
        """The largest file's bytes, or None if the folder holds too many entries to tell."""
        self.has_other_owners = False
        """Whether a file has another user or group. An overlay cannot copy such a file, since only
        one user and one group exist in its namespace."""
        self.links: list[str] = []
        """The symbolic links in the folder, including linked packages in node_modules."""
        with suppress(OSError):
            self._note(os.stat(view.folder))
        sources = [view.recipe.path]
        for count, entry in enumerate(_entries(view)):
            if count == _MAX_ENTRIES:
                self.largest_file = None
                break
            with suppress(OSError):
                self._note(entry.stat(follow_symlinks=False))
            if entry.is_symlink():
                self.links.append(entry.path)
            elif entry.name == "node_modules":
                self.links += _linked_packages(entry.path)
            if entry.name.endswith(_SOURCE_SUFFIXES) and entry.path != view.recipe.path:
                sources.append(entry.path)
        self.uses_own_location = self.largest_file is None or len(sources) > _MAX_SOURCES
        for path in sources[:_MAX_SOURCES]:
            with suppress(OSError):
                self._read(path)
        # Settings hold relative paths too, such as the command that starts a tool server.
        for value in view.recipe.env.values():
            if not value.startswith("/"):
                self.names.update(piece for word in value.split() for piece in word.split("/"))

    def _note(self, status: os.stat_result) -> None:
        """Take account of one file's size and owner."""
        self.largest_file = max(self.largest_file or 0, status.st_size)
        self.has_other_owners |= (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())

    def _read(self, path: str) -> None:
        """Take account of the names and the uses of its own location in one source file."""
        descriptor = open_exactly(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            source = os.read(descriptor, _MAX_SOURCE_BYTES)
        finally:
            os.close(descriptor)
        self.uses_own_location |= any(way in source for way in _OWN_LOCATION_MARKERS)
        self.names.update(os.fsdecode(source.translate(_DELIMITERS_TO_SLASHES)).split("/"))


def _linked_packages(modules: str) -> list[str]:
    """Return the packages in a node_modules folder that are symbolic links."""
    scopes = [f"{modules}/{name}" for name in listing(modules) if name.startswith("@")]
    packages = [f"{folder}/{name}" for folder in (modules, *scopes) for name in listing(folder)]
    return list(filter(os.path.islink, packages))


def _entries(view: View) -> Iterator[os.DirEntry[str]]:
    """Yield the entries that the agent can see in its folder, from the top down."""
    folders = deque([view.folder])
    while folders:
        with suppress(OSError), os.scandir(folders.popleft()) as found:
            for entry in found:
                if view.is_visible(entry.path):
                    yield entry
                    if entry.is_dir(follow_symlinks=False) and not is_package_folder(entry.path):
                        folders.append(entry.path)
