"""Find the specs and stores at any depth under an agent's root."""

from __future__ import annotations

import os

from spec27_host.warden.policy.paths import is_answer_name, scratch_name, stamp
from spec27_host.warden.policy.promises import Refused
from spec27_host.warden.recipe import Recipe

MAX_FOLDERS = 20_000
_NOT_THE_AUTHORS = ("node_modules", "site-packages", "__pycache__", ".git")


class NestedAnswers:
    """Searches `folders` and all beneath them. Raises Refused if there are too many."""

    def __init__(self, recipe: Recipe, folders: list[str]) -> None:
        self.paths: set[str] = set()
        self._recipe = recipe
        self._hidden = set(recipe.hide)
        self._seen: dict[str, tuple[object, tuple[set[str], set[str]]]] = {}
        pending = list(filter(self._is_searched, folders))
        while pending:
            if len(self._seen) >= MAX_FOLDERS:
                raise Refused(
                    f"The agent's root holds over {MAX_FOLDERS:,} folders, too many to search for "
                    "specs. Give --root a smaller folder, or --hide what the agent does not need."
                )
            folder = pending.pop()
            self._seen[folder] = (stamp(folder), self._look_in(folder))
            answers, inner = self._seen[folder][1]
            self.paths.update(map(os.path.realpath, answers))
            pending += inner

    def is_stale(self) -> bool:
        """Whether an answer or a folder has come or gone. Other files may change freely."""
        for folder, (seen, found) in self._seen.items():
            if (now := stamp(folder)) != seen:
                if self._look_in(folder) != found:
                    return True
                self._seen[folder] = (now, found)
        return False

    def _look_in(self, folder: str) -> tuple[set[str], set[str]]:
        """The answers in a folder, and the folders in it that may hold more."""
        try:
            entries = list(os.scandir(folder))
        except OSError:
            return set(), set()
        answers = {entry.path for entry in entries if self._is_answer(entry)}
        inner = {entry.path for entry in entries if entry.is_dir(follow_symlinks=False)}
        return answers, set(filter(self._is_searched, inner - answers))

    def _is_answer(self, entry: os.DirEntry[str]) -> bool:
        if entry.name == ".env" and self._recipe.isolation == "strict" and entry.is_file():
            return os.path.realpath(entry.path) not in self._recipe.allow_read
        return is_answer_name(entry.name)

    def _is_searched(self, folder: str) -> bool:
        name = os.path.basename(folder)
        return not (name in _NOT_THE_AUTHORS or scratch_name(name) or folder in self._hidden)
