"""Which of the files in and around an agent's folder it may see."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from spec27_host.warden.policy.nested_answers import NestedAnswers
from spec27_host.warden.policy.paths import STORE, is_answer_name, is_within, scratch_name, stamp
from spec27_host.warden.processes import listing
from spec27_host.warden.recipe import Recipe


class View:
    def __init__(self, recipe: Recipe, root: str) -> None:
        self.recipe = recipe
        self.folder = recipe.folder
        self._listings: dict[str, tuple[object, dict[str, int]]] = {}
        beside = [
            os.path.realpath(os.path.join(self.folder, name))
            for name in self.entries(self.folder)
            if is_answer_name(name)
        ]
        # Other hosts keep their scratch beside ours.
        temporary = os.path.dirname(root)
        others = [f"{temporary}/{n}" for n in listing(temporary) if scratch_name(n)]
        self.answers = {root, *others, *recipe.hide, *beside}
        """What stays out of reach, whatever else is allowed."""
        self._answer_files: set[int] = set()
        self._nested = NestedAnswers(recipe, self._subfolders() if recipe.root else [])
        self.answers |= self._nested.paths
        for path in self.answers:
            with suppress(OSError):
                if (status := os.stat(path)).st_nlink > 1 and stat.S_ISREG(status.st_mode):
                    self._answer_files.add(status.st_ino)

    def _subfolders(self) -> list[str]:
        paths = [os.path.join(self.folder, name) for name in self.entries(self.folder)]
        folders = [path for path in paths if os.path.isdir(path) and not os.path.islink(path)]
        return list(filter(self.is_visible, folders))

    def holds_answers(self, folder: str) -> bool:
        return any(is_within(path, folder) for path in self.answers)

    def is_answer(self, path: str) -> bool:
        if any(is_within(path, answer) for answer in self.answers):
            return True
        # A hard link is the same file under another name.
        folder, name = os.path.split(path)
        return folder in self._listings and self.entries(folder).get(name) in self._answer_files

    def is_visible(self, path: str) -> bool:
        """For a path beneath the agent's folder."""
        folder, name = os.path.split(path)
        if self.is_answer(path) or scratch_name(name):
            return False
        if folder != self.folder or not name.startswith(".") or is_within(self.recipe.path, path):
            return True
        granted = (*self.recipe.allow_read, *self.recipe.allow_write)
        given = name == ".env" and self.recipe.isolation != "strict"
        return given or any(is_within(path, place) for place in granted)

    def is_writable(self, path: str) -> bool:
        allowed = any(is_within(path, place) for place in self.recipe.allow_write)
        return allowed and not self.is_answer(path)

    def entries(self, folder: str) -> dict[str, int]:
        """A folder's names and inodes. From now on, a change in them makes this view stale."""
        if folder not in self._listings:
            self._listings[folder] = (stamp(folder), _inodes(folder))
        return self._listings[folder][1]

    def is_stale(self) -> bool:
        for folder, (seen, entries) in self._listings.items():
            if (now := stamp(folder)) != seen:
                if _inodes(folder) != entries:
                    return True
                self._listings[folder] = (now, entries)
        return self._nested.is_stale()

    def make_mask(self, mask: str) -> None:
        """Build an overlay layer that whites out what the agent may not see."""
        os.mkdir(mask)
        beside = [os.path.join(self.folder, name) for name in self.entries(self.folder)]
        hidden = {path for path in beside if not self.is_visible(path)}
        hidden |= {path for path in self.answers if is_within(path, self.folder)}
        for path in sorted({*hidden, os.path.join(self.folder, STORE)} - {self.folder}):
            target = os.path.join(mask, os.path.relpath(path, self.folder))
            with suppress(FileExistsError, NotADirectoryError):  # Its parent is whited out.
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.mknod(target, stat.S_IFCHR, 0)
        for path in set(beside) - hidden:
            # From the scratch folder, a link that climbs would lead somewhere else.
            if os.path.islink(path) and os.readlink(path).startswith(".."):
                with suppress(FileExistsError):
                    os.symlink(path, os.path.join(mask, os.path.basename(path)))


def _inodes(folder: str) -> dict[str, int]:
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return {}
    return {e.name: e.inode() for e in entries if not scratch_name(e.name)}
