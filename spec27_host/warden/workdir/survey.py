"""Look through an agent's folder once, for the facts that shape its private copies."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from spec27_host.warden.policy.view import View, holds_no_data
from spec27_host.warden.processes import listing, open_exactly

# The warden serves nobody while it looks, so it stops at these.
_MAX_ENTRIES = 2000
_MAX_SOURCES = 300
_MAX_SOURCE_BYTES = 256 * 1024

_SOURCE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".env")
_WAYS_TO_ITS_FOLDER = (b"__file__", b"__dirname", b"__filename", b"import.meta", b"cwd()")
_DELIMITERS_TO_SLASHES = bytes.maketrans(b"\"'`=\r\n", b"//////")


class Survey:
    def __init__(self, view: View) -> None:
        self.names: set[str] = set()
        """The pieces of its source and settings between quotes or slashes: the files it names."""
        self.asks_where_it_is = False
        """Whether the source may build a path from its own location."""
        self.largest_file: int | None = 0
        """In bytes. None if the folder holds too many entries to tell."""
        self.has_other_owners = False
        """Only one user and group exist in a namespace, so an overlay cannot copy others' files."""
        self.links: list[str] = []
        """The symbolic links in the folder, and those that stand for installed packages."""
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
        self.asks_where_it_is = self.largest_file is None or len(sources) > _MAX_SOURCES
        for path in sources[:_MAX_SOURCES]:
            with suppress(OSError):
                self._read(path)
        # Settings hold relative paths too, such as the command that starts a tool server.
        for value in view.recipe.env.values():
            if not value.startswith("/"):
                self.names.update(piece for word in value.split() for piece in word.split("/"))

    def _note(self, status: os.stat_result) -> None:
        self.largest_file = max(self.largest_file or 0, status.st_size)
        self.has_other_owners |= (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())

    def _read(self, path: str) -> None:
        descriptor = open_exactly(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            source = os.read(descriptor, _MAX_SOURCE_BYTES)
        finally:
            os.close(descriptor)
        self.asks_where_it_is |= any(way in source for way in _WAYS_TO_ITS_FOLDER)
        self.names.update(os.fsdecode(source.translate(_DELIMITERS_TO_SLASHES)).split("/"))


def _linked_packages(modules: str) -> list[str]:
    scopes = [f"{modules}/{name}" for name in listing(modules) if name.startswith("@")]
    packages = [f"{folder}/{name}" for folder in (modules, *scopes) for name in listing(folder)]
    return list(filter(os.path.islink, packages))


def _entries(view: View) -> Iterator[os.DirEntry[str]]:
    """What the agent can see in its folder, from the top down."""
    folders = deque([view.folder])
    while folders:
        with suppress(OSError), os.scandir(folders.popleft()) as found:
            for entry in found:
                if view.is_visible(entry.path):
                    yield entry
                    if entry.is_dir(follow_symlinks=False) and not holds_no_data(entry.path):
                        folders.append(entry.path)
