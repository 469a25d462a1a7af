"""Find the answer files, such as specs and stores, at any depth under an agent's root."""

from __future__ import annotations

import os

from spec27_host.warden.policy.paths import is_answer_file_name, is_scratch_root_name, stamp
from spec27_host.warden.policy.promises import Refused
from spec27_host.warden.recipe import Recipe

MAX_FOLDERS = 20_000
_UNSEARCHED_FOLDERS = ("node_modules", "site-packages", "__pycache__", ".git")


class NestedAnswerFiles:
    """The answer files in `folders` and all beneath them, as `paths`.

    Raises Refused if there are too many folders to search.
    """

    def __init__(self, recipe: Recipe, folders: list[str]) -> None:
        self.paths: set[str] = set()
        self._recipe = recipe
        self._hidden = set(recipe.hide)
        self._seen: dict[str, tuple[object, tuple[set[str], set[str]]]] = {}
        """For each searched folder, its stamp and what `_look_in` found."""
        pending = list(filter(self._is_searched, folders))
        while pending:
            if len(self._seen) >= MAX_FOLDERS:
                raise Refused(
                    f"The agent's root holds over {MAX_FOLDERS:,} folders, too many to search for "
                    "specs. Give --root a smaller folder, or --hide what the agent does not need."
                )
            folder = pending.pop()
            self._seen[folder] = (stamp(folder), self._look_in(folder))
            answer_files, subfolders = self._seen[folder][1]
            self.paths.update(map(os.path.realpath, answer_files))
            pending += subfolders

    def is_stale(self) -> bool:
        """Return whether an answer file or a folder has come or gone. Other files do not matter."""
        for folder, (seen, found) in self._seen.items():
            if (now := stamp(folder)) != seen:
                if self._look_in(folder) != found:
                    return True
                self._seen[folder] = (now, found)
        return False

    def _look_in(self, folder: str) -> tuple[set[str], set[str]]:
        """Return the answer files in a folder, and its subfolders that may hold more."""
        try:
            entries = list(os.scandir(folder))
        except OSError:
            return set(), set()
        answer_files = {entry.path for entry in entries if self._is_answer_file(entry)}
        subfolders = {entry.path for entry in entries if entry.is_dir(follow_symlinks=False)}
        return answer_files, set(filter(self._is_searched, subfolders - answer_files))

    def _is_answer_file(self, entry: os.DirEntry[str]) -> bool:
        if entry.name == ".env" and self._recipe.isolation == "strict" and entry.is_file():
            return os.path.realpath(entry.path) not in self._recipe.allow_read
        return is_answer_file_name(entry.name)

    def _is_searched(self, folder: str) -> bool:
        name = os.path.basename(folder)
        return not (
            name in _UNSEARCHED_FOLDERS or is_scratch_root_name(name) or folder in self._hidden
        )
