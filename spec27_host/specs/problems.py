"""Collect everything that is wrong with a spec, to report it all at once."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

from spec27_host.records.errors import ConfigError

_MOST = 50


class Problem(NamedTuple):
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return self.file + f":{self.line}" * bool(self.line) + f": {self.message}"


class SpecError(ConfigError):
    def __init__(self, *problems: Problem) -> None:
        self.problems = problems
        count = f"{len(problems)}{' or more' * (len(problems) >= _MOST)} problems:\n"
        super().__init__(count * (len(problems) > 1) + "\n".join(map(str, problems)))


class Problems:
    def __init__(self) -> None:
        self._found: dict[Problem, None] = {}

    def __len__(self) -> int:
        return len(self._found)

    def add(self, file: object, line: int | None, message: str) -> None:
        self._found[Problem(str(file), line or None, message)] = None
        if len(self._found) >= _MOST:
            self.check()

    def check(self) -> None:
        if self._found:
            files = [problem.file for problem in self._found]
            raise SpecError(*sorted(self._found, key=lambda p: (files.index(p.file), p.line or 0)))


def suggest(word: str, known: Iterable[str], kind: str = "keys") -> str:
    known = list(known)
    if close := get_close_matches(word.lower()[:100], known, 1):
        return f"Did you mean {close[0]}?"
    return f"The {kind} here are: {', '.join(known)}." if known else f"There are no {kind} here."
