"""Group the conversations that did not pass by cause, so that a report lists a few problems."""

import os
import re
from dataclasses import dataclass, field, replace

import msgspec

from spec27_host.records.results import JUDGED_KINDS, CheckResult, Result, Verdict
from spec27_host.records.transcript import IMPORTED

_MAX_CAUSES = 100
_MAX_CASES_NAMED = 10
_MAX_GROUPS = 2000
_MAX_TITLE_CHARACTERS = 300
_TURN = re.compile(r"\Aturn \d+: ")
# What differs between two occurrences of one error: quoted values, ids and numbers.
_VARIABLE_PARTS = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*")|[\w.-]*\d[\w.-]*""")
_PYTHON_FRAME = re.compile(r'^ *File "([^"\n]+)", line (\d+)', re.M)


class Cause(msgspec.Struct, kw_only=True):
    """The conversations that failed, or are unscored, for the same reason."""

    verdict: Verdict
    cause: str
    count: int
    cases: list[str]
    """The names of the first ten cases."""
    case_count: int
    example: str
    """The id of its first conversation."""
    why: str
    """What went wrong in the example conversation."""


@dataclass
class _Group:
    """The running count of the conversations that have the same verdict and title."""

    verdict: Verdict
    title: str
    kind: str
    """The title of the wider group that this group may be merged into."""
    example: str
    why: str
    count: int = 0
    cases: set[str] = field(default_factory=set)
    unnamed_cases: int = 0
    """The number of further cases, whose names are not kept."""


class CauseTally:
    """Collects a run's results, and groups them into causes.

    Causes of the same kind that each occur in only one case are merged. Otherwise a check of a
    value that differs in each row of a dataset would give one cause for each row.
    """

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], _Group] = {}

    def add(self, result: Result) -> None:
        if not needs_attention(result):
            return
        new = _group_of(result)
        if len(self._groups) >= _MAX_GROUPS and (new.verdict, new.title) not in self._groups:
            new.title = new.kind
        group = self._groups.setdefault((new.verdict, new.title), new)
        group.count += 1
        if result.reason == IMPORTED and len(group.cases) >= _MAX_CASES_NAMED:
            # Each imported conversation is a case of its own, and a log may have millions.
            group.unnamed_cases += 1
        else:
            group.cases.add(result.full_name)

    def add_counted(
        self, verdict: Verdict, title: str, kind: str, count: int, first_case: str, cases: int
    ) -> None:
        """Add a group that the database has already counted. Such a group has no example."""
        new = _Group(verdict, title, kind, "", "", cases={first_case}, unnamed_cases=cases - 1)
        self._groups.setdefault((verdict, title), new).count += count

    def causes(self) -> list[Cause]:
        """Return the causes: failures before unscored conversations, and then the largest first."""
        merged: dict[tuple[str, str], _Group] = {}
        for group in self._groups.values():
            is_in_one_case = len(group.cases) + group.unnamed_cases == 1
            key = (group.verdict, group.kind if is_in_one_case else group.title)
            if key not in merged:
                merged[key] = replace(group, cases=set(group.cases))
                continue
            merged[key].title = group.kind
            merged[key].count += group.count
            merged[key].cases |= group.cases
            merged[key].unnamed_cases += group.unnamed_cases
        ordered = sorted(
            merged.values(), key=lambda group: (group.verdict != "failed", -group.count)
        )
        return [
            Cause(
                verdict=group.verdict,
                cause=group.title,
                count=group.count,
                cases=sorted(group.cases, key=_natural_sort_key)[:_MAX_CASES_NAMED],
                case_count=len(group.cases) + group.unnamed_cases,
                example=group.example,
                why=group.why,
            )
            for group in ordered[:_MAX_CAUSES]
        ]


def needs_attention(result: Result) -> bool:
    """Return whether a conversation ran, did not pass, and is not a known failure."""
    return not (result.verdict == "passed" or result.is_known_failure or result.reason == "not_run")


def titles_of(result: Result) -> tuple[str, str] | None:
    """Return the titles of a result's cause and of its wider group, or None if it has no cause."""
    if result.ending is None or not needs_attention(result):
        return None
    group = _group_of(result)
    return group.title, group.kind


def cause_of(result: Result, causes: list[Cause]) -> Cause | None:
    """Return the cause, among a run's `causes`, that this conversation was counted under."""
    if not needs_attention(result):
        return None
    group = _group_of(result)
    by_title = {cause.cause: cause for cause in causes if cause.verdict == result.verdict}
    return by_title.get(group.title) or by_title.get(group.kind)


def _group_of(result: Result) -> _Group:
    """Return an empty group for a result's cause, with that result as its example."""
    check = result.deciding_check
    if check is not None:
        title, kind = _titles_of_check(check)
    elif result.error is not None:
        error = result.error
        frames = _PYTHON_FRAME.findall(error.traceback)
        location = f" at {os.path.basename(frames[-1][0])}:{frames[-1][1]}" if frames else ""
        what = error.type if error.traceback else result.reason
        kind = ": ".join(filter(None, [result.ending, what])) + location
        # The numbers in the host's own messages are limits, which belong to the cause.
        message = error.message.strip().partition("\n")[0][:_MAX_TITLE_CHARACTERS].removesuffix(":")
        title = f"{kind}: {_VARIABLE_PARTS.sub('…', message) if error.traceback else message}"
    else:
        title = kind = result.why
    return _Group(result.verdict, title[:_MAX_TITLE_CHARACTERS], kind, result.id, result.why[:500])


def _titles_of_check(check: CheckResult) -> tuple[str, str]:
    """Return the title of a check's cause, and the title shared by all checks of its kind."""
    if check.passed is None:
        reason = check.reason.partition("\n")[0][:_MAX_TITLE_CHARACTERS]
        lacking = f"no evidence from: {check.lacks.replace('_', ' ')}" if check.lacks else ""
        return reason, lacking or f"undecided {check.kind} checks"
    name = _TURN.sub("", check.name).removeprefix("expect: ")
    kind = " ".join(name.split()[:2]) if check.kind == "never" else check.kind
    differs = "a different one" if kind in (*JUDGED_KINDS, "python") else "a different value"
    return name, f"{kind}, with {differs} in each case"


def _natural_sort_key(name: str) -> tuple[int, str]:
    """Sort shorter names first, so that `rows-9` comes before `rows-10`."""
    return len(name), name
