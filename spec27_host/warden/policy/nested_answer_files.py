"""Find the answer files, such as specs and recordings, at any depth in an agent's folder."""

from __future__ import annotations

import os
from collections import deque

from spec27_host.warden.policy.outputs import outputs_among
from spec27_host.warden.policy.paths import is_answer_file_name, is_scratch_root_name, stamp
from spec27_host.warden.policy.promises import Refused
from spec27_host.warden.recipe import Recipe

MAX_FOLDERS = 20_000
# Without a root, the agent's file may lie in a home folder, which is no project.
MAX_FOLDERS_WITHOUT_A_ROOT = 2_000
_UNSEARCHED_FOLDERS = ("node_modules", "site-packages", "__pycache__", ".git")

_Found = tuple[set[str], list[str]]
"""The answer files in one folder, and its subfolders that may hold more."""


class NestedAnswerFiles:
    """The answer files in `folders` and all beneath them, as `paths`. The nearest come first.

    Raises Refused if a root has too many folders to search.
    """

    def __init__(self, recipe: Recipe, folders: list[str]) -> None:
        self._recipe = recipe
        self._folders = folders
        self._hidden = set(recipe.hide)
        self._seen: dict[str, tuple[object, _Found]] = {}
        """For each searched folder, its stamp and what `_look_in` found."""
        self.paths = self._search()
        if len(self._seen) >= MAX_FOLDERS:
            raise Refused(
                f"The agent's root holds over {MAX_FOLDERS:,} folders, too many to search for "
                "specs. Give --root a smaller folder, or --hide what the agent does not need."
            )

    @property
    def folders(self) -> list[str]:
        """The folders that were searched."""
        return list(self._seen)

    def is_stale(self) -> bool:
        """Return whether an answer file has come or gone. Other files do not matter."""
        has_changed = any(stamp(folder) != seen for folder, (seen, _) in self._seen.items())
        return has_changed and self._search() != self.paths

    def _search(self) -> set[str]:
        before, self._seen = self._seen, {}
        most = MAX_FOLDERS if self._recipe.root else MAX_FOLDERS_WITHOUT_A_ROOT
        pending = deque(filter(self._is_searched, self._folders))
        paths: set[str] = set()
        while pending and len(self._seen) < most:
            folder = pending.popleft()
            now, known = stamp(folder), before.get(folder)
            self._seen[folder] = (
                known if known and known[0] == now else (now, self._look_in(folder))
            )
            answer_files, subfolders = self._seen[folder][1]
            paths |= answer_files
            pending += subfolders
        return paths

    def _look_in(self, folder: str) -> _Found:
        try:
            entries = list(os.scandir(folder))
        except OSError:
            return set(), []
        outputs = outputs_among([entry.path for entry in entries], self._recipe.allow_read)
        # One rule hides a whole folder of recordings, however many it holds.
        if len(outputs) == len(entries) > 1 and folder not in self._recipe.allow_write:
            return {folder}, []
        answer_files = {entry.path for entry in entries if self._is_answer_file(entry)} | outputs
        subfolders = {entry.path for entry in entries if entry.is_dir(follow_symlinks=False)}
        searched = filter(self._is_searched, subfolders - answer_files)
        return set(map(os.path.realpath, answer_files)), sorted(searched)

    def _is_answer_file(self, entry: os.DirEntry[str]) -> bool:
        if entry.name == ".env" and self._recipe.isolation == "strict" and entry.is_file():
            return os.path.realpath(entry.path) not in self._recipe.allow_read
        return is_answer_file_name(entry.name)

    def _is_searched(self, folder: str) -> bool:
        name = os.path.basename(folder)
        return not (
            name in _UNSEARCHED_FOLDERS or is_scratch_root_name(name) or folder in self._hidden
        )
