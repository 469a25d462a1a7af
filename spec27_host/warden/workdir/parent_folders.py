"""Let a path climb out of the private copy, as `Path(__file__).parent.parent / "data"` does.

The copy of /home/me/bot is placed at SCRATCH/tree/home/me/bot, and the folders above it hold
links to their real entries. A link grants nothing, since Landlock judges the file that it leads
to. A link's name could tell the agent something, so only the entries that the agent knows of are
linked: those that its source names, and those that it was allowed.
"""

from __future__ import annotations

import os

from spec27_host.warden.policy.paths import is_scratch_root_name, is_within, stamp
from spec27_host.warden.policy.view import View
from spec27_host.warden.processes import listing

_NODE_LOOKS_FOR = {"node_modules", "package.json"}


class ParentFolders:
    """The folders above a private copy, and the links to put in them."""

    def __init__(self, view: View, top: str, names: set[str], granted: list[str]) -> None:
        """Choose the links around `top`, the folder that is copied.

        `names` are the file names in the agent's source, and `granted` the paths that it may use.
        """
        self._top = top
        self._granted = granted
        self._names = names | _NODE_LOOKS_FOR if view.recipe.is_javascript else names
        self.folders = _folders_above(top)
        self._find_links()

    def _find_links(self) -> None:
        granted = self._granted
        self.links: list[str] = []
        self._stamps: dict[str, object] = {}
        for folder in self.folders:
            is_granted = any(is_within(folder, place) for place in granted)
            if is_granted:
                self._stamps[folder] = stamp(folder)
            on_the_way = {_first_step(folder, place) for place in granted}
            for name in {*listing(folder), *on_the_way} - {""}:
                path = os.path.join(folder, name)
                is_known = is_granted or name in self._names or name in on_the_way
                if is_known and not is_within(self._top, path) and not is_scratch_root_name(name):
                    self.links.append(path)

    def is_stale(self) -> bool:
        return any(stamp(folder) != seen for folder, seen in self._stamps.items())

    def make(self, tree: str) -> None:
        """Create `tree`, and in it all but the private copy itself."""
        if self.is_stale():
            self._find_links()
        for folder in self.folders:
            os.mkdir(tree + folder)
        for path in self.links:
            os.symlink(path, tree + path)


def _folders_above(folder: str) -> list[str]:
    """Return the folders from / down to this folder's parent."""
    folders = []
    while folder != "/":
        folders.append(folder := os.path.dirname(folder))
    return folders[::-1]


def _first_step(folder: str, place: str) -> str:
    """Return the name of the entry in `folder` that leads to `place`, or "" if none does."""
    if not is_within(place, folder):
        return ""
    return place[len(folder) :].lstrip("/").partition("/")[0]
