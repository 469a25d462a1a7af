"""Collect everything that is wrong with a spec, to report it all at once."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

from spec27_host.records.errors import ConfigError

_MOST = 50
_MOST_WARNINGS = 20
_CLOSE_ENOUGH = 0.75


class Problem(NamedTuple):
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.message}"


class SpecError(ConfigError):
    def __init__(self, *problems: Problem) -> None:
        self.problems = problems
        count = f"{len(problems)} or more" if len(problems) >= _MOST else str(len(problems))
        heading = [f"{count} problems:"] if len(problems) > 1 else []
        super().__init__("\n".join([*heading, *map(str, problems)]))


class Problems:
    def __init__(self) -> None:
        self._found: dict[Problem, None] = {}
        self._warnings: dict[tuple[str, str], Problem] = {}

    def __len__(self) -> int:
        return len(self._found)

    def add(self, file: object, line: int | None, message: str) -> None:
        self._found[Problem(str(file), line or None, message)] = None
        if len(self._found) >= _MOST:
            self.check()

    def warn(self, file: object, line: int | None, message: str) -> None:
        """Note what is allowed but probably not meant. Only its first place in a file is kept."""
        self._warnings.setdefault((str(file), message), Problem(str(file), line or None, message))

    def warnings(self) -> list[str]:
        found = list(map(str, self._warnings.values()))
        if (more := len(found) - _MOST_WARNINGS) > 0:
            return [*found[:_MOST_WARNINGS], f"There are {more:,} more warnings."]
        return found

    def check(self) -> None:
        if self._found:
            files = [problem.file for problem in self._found]
            raise SpecError(*sorted(self._found, key=lambda p: (files.index(p.file), p.line or 0)))


def suggest(word: str, known: Iterable[str], kind: str = "keys") -> str:
    """Name the one that a word is a likely slip for, or else list them all."""
    known = list(known)
    by_lower_case = {name.lower(): name for name in known}
    if close := get_close_matches(word.lower()[:100], by_lower_case, 1, _CLOSE_ENOUGH):
        return f"Did you mean {by_lower_case[close[0]]}?"
    return f"The {kind} here are: {', '.join(known)}." if known else f"There are no {kind} here."
