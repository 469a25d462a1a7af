"""Collect everything that is wrong with a spec, to report it all at once."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

from spec27_host.records.errors import ConfigError

_MAX_PROBLEMS = 50
_MAX_WARNINGS = 20
_MIN_SIMILARITY = 0.75


class Problem(NamedTuple):
    """An error or a warning, with the place that it is about."""

    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.message}"


class SpecError(ConfigError):
    """A spec or a dataset has errors. `problems` lists them."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = problems
        count = f"{len(problems)} or more" if len(problems) >= _MAX_PROBLEMS else str(len(problems))
        heading = [f"{count} problems:"] if len(problems) > 1 else []
        super().__init__("\n".join([*heading, *map(str, problems)]))


class Problems:
    """The errors and warnings that have been found so far, without duplicates."""

    def __init__(self) -> None:
        self._found: dict[Problem, None] = {}
        self._warnings: dict[tuple[str, str], Problem] = {}

    def __len__(self) -> int:
        """Return the number of errors. Warnings do not count."""
        return len(self._found)

    def add(self, file: object, line: int | None, message: str) -> None:
        """Record an error. Raise SpecError at once if there are too many to go on."""
        self._found[Problem(str(file), line or None, message)] = None
        if len(self._found) >= _MAX_PROBLEMS:
            self.check()

    def warn(self, file: object, line: int | None, message: str) -> None:
        """Record something that is allowed but probably not meant.

        If a file gets the same warning several times, only the first is kept.
        """
        self._warnings.setdefault((str(file), message), Problem(str(file), line or None, message))

    def warnings(self) -> list[str]:
        found = list(map(str, self._warnings.values()))
        if (more := len(found) - _MAX_WARNINGS) > 0:
            rest = "There is 1 more warning." if more == 1 else f"There are {more:,} more warnings."
            return [*found[:_MAX_WARNINGS], rest]
        return found

    def check(self) -> None:
        """Raise SpecError if there are errors, sorted by file and line."""
        if self._found:
            files = [problem.file for problem in self._found]
            raise SpecError(*sorted(self._found, key=lambda p: (files.index(p.file), p.line or 0)))


def suggest(word: str, known: Iterable[str], kind: str = "keys") -> str:
    """Return advice on an unknown word: the known word that is close to it, or else them all."""
    known = list(known)
    by_lower_case = {name.lower(): name for name in known}
    if close := get_close_matches(word.lower()[:100], by_lower_case, 1, _MIN_SIMILARITY):
        return f"Did you mean {by_lower_case[close[0]]}?"
    return f"The {kind} here are: {', '.join(known)}." if known else f"There are no {kind} here."
