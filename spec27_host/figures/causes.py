"""Group the conversations that did not pass by their cause, so that many read as a few problems."""

import os
import re
from dataclasses import dataclass, field, replace

import msgspec

from spec27_host.records.results import JUDGED_KINDS, CheckResult, Result, Verdict
from spec27_host.records.transcript import IMPORTED

_MAX_CAUSES = 100
_MAX_CASES_NAMED = 10
_MAX_DISTINCT = 2000
_MAX_TITLE = 300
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
    """The first ten."""
    case_count: int
    example: str
    """The id of its first conversation."""
    why: str
    """What went wrong in that one."""


@dataclass
class _Group:
    """`kind` is the title of the wider group that it may join."""

    verdict: Verdict
    title: str
    kind: str
    example: str
    why: str
    count: int = 0
    cases: set[str] = field(default_factory=set)
    unnamed_cases: int = 0


class CauseTally:
    """Causes that are each in only one case, such as the values of a dataset's rows, are joined."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], _Group] = {}

    def add(self, result: Result) -> None:
        if not needs_attention(result):
            return
        new = _group_of(result)
        if len(self._groups) >= _MAX_DISTINCT and (new.verdict, new.title) not in self._groups:
            new.title = new.kind
        group = self._groups.setdefault((new.verdict, new.title), new)
        group.count += 1
        if result.reason == IMPORTED and len(group.cases) >= _MAX_CASES_NAMED:
            group.unnamed_cases += 1  # Each is a case of its own, and a log may have millions.
        else:
            group.cases.add(result.full_name)

    def add_counted(
        self, verdict: Verdict, title: str, kind: str, count: int, first_case: str, cases: int
    ) -> None:
        """For a group that a database has counted, and that so has no example."""
        new = _Group(verdict, title, kind, "", "", cases={first_case}, unnamed_cases=cases - 1)
        self._groups.setdefault((verdict, title), new).count += count

    def causes(self) -> list[Cause]:
        """Failures first, and the largest group first among them."""
        joined: dict[tuple[str, str], _Group] = {}
        for group in self._groups.values():
            place = (
                group.verdict,
                group.kind if len(group.cases) + group.unnamed_cases == 1 else group.title,
            )
            if place not in joined:
                joined[place] = replace(group, cases=set(group.cases))
                continue
            joined[place].title = group.kind
            joined[place].count += group.count
            joined[place].cases |= group.cases
            joined[place].unnamed_cases += group.unnamed_cases
        ordered = sorted(
            joined.values(), key=lambda group: (group.verdict != "failed", -group.count)
        )
        return [
            Cause(
                verdict=group.verdict,
                cause=group.title,
                count=group.count,
                cases=sorted(group.cases, key=_in_natural_order)[:_MAX_CASES_NAMED],
                case_count=len(group.cases) + group.unnamed_cases,
                example=group.example,
                why=group.why,
            )
            for group in ordered[:_MAX_CAUSES]
        ]


def needs_attention(result: Result) -> bool:
    return not (result.verdict == "passed" or result.is_known_failure or result.reason == "not_run")


def titles_of(result: Result) -> tuple[str, str] | None:
    """Of its cause, and of the wider group that it may join. None while it has no cause."""
    if result.ending is None or not needs_attention(result):
        return None
    group = _group_of(result)
    return group.title, group.kind


def cause_of(result: Result, causes: list[Cause]) -> Cause | None:
    """The one among a run's causes that this conversation was counted under."""
    if not needs_attention(result):
        return None
    group = _group_of(result)
    by_title = {cause.cause: cause for cause in causes if cause.verdict == result.verdict}
    return by_title.get(group.title) or by_title.get(group.kind)


def _group_of(result: Result) -> _Group:
    check = result.deciding_check
    if check is not None:
        title, kind = _of_a_check(check)
    elif result.error is not None:
        error = result.error
        frames = _PYTHON_FRAME.findall(error.traceback)
        place = f" at {os.path.basename(frames[-1][0])}:{frames[-1][1]}" if frames else ""
        what = error.type if error.traceback else result.reason
        kind = ": ".join(filter(None, [result.ending, what])) + place
        # The numbers in the host's own messages are limits, which belong to the cause.
        message = error.message.strip().partition("\n")[0][:_MAX_TITLE]
        title = f"{kind}: {_VARIABLE_PARTS.sub('…', message) if error.traceback else message}"
    else:
        title = kind = result.why
    return _Group(result.verdict, title[:_MAX_TITLE], kind, result.id, result.why[:500])


def _of_a_check(check: CheckResult) -> tuple[str, str]:
    """Its title, and that of the checks of its kind."""
    if check.passed is None:
        reason = check.reason.partition("\n")[0][:_MAX_TITLE]
        lacking = f"no evidence from: {check.lacks.replace('_', ' ')}" if check.lacks else ""
        return reason, lacking or f"undecided {check.kind} checks"
    name = _TURN.sub("", check.name).removeprefix("expect: ")
    kind = " ".join(name.split()[:2]) if check.kind == "never" else check.kind
    differs = "a different one" if kind in (*JUDGED_KINDS, "python") else "a different value"
    return name, f"{kind}, with {differs} in each case"


def _in_natural_order(name: str) -> tuple[int, str]:
    """So that `rows-9` comes before `rows-10`."""
    return len(name), name
