"""Compare two runs, or two agents of one run, case by case."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Literal

import msgspec
from msgspec.structs import replace

from spec27_host.figures.difference import Tally, paired_difference, trials_to_tell
from spec27_host.figures.rises import Rise, Spending, rises
from spec27_host.figures.summary import Latency, latency_of, timed_seconds
from spec27_host.records.errors import ConfigError
from spec27_host.records.results import Result, total_usage
from spec27_host.records.transcript import Usage
from spec27_host.runs.pairing import CaseDigest, pair_names
from spec27_host.runs.sides import Choice


class Outcome(msgspec.Struct):
    """The results of one case on one side of a comparison."""

    passed: int = 0
    scored: int = 0
    unscored: int = 0
    """The unscored conversations, and the failures that are left out of rates."""
    seconds: float = 0
    """The agent's mean time in a scored conversation."""
    tokens: float = 0
    """The agent's mean number of tokens in a scored conversation."""
    failure: str | None = None
    """The id of a conversation that failed."""
    why: str = ""
    """Why that conversation failed."""
    known_failure: bool = False
    example: str | None = None
    """The id of the first conversation that began."""

    def count(self, result: Result, run_has_unscored: bool) -> None:
        """Add one conversation to these figures."""
        self.known_failure |= result.known_failure is not None
        if not self.example and result.reason != "not_run":
            self.example = result.id
        if not result.is_rated(run_has_unscored):
            self.unscored += 1
            return
        self.scored += 1
        if result.verdict == "passed":
            self.passed += 1
        self.seconds += (sum(turn.seconds for turn in result.turns) - self.seconds) / self.scored
        self.tokens += (result.usage.get("agent", Usage()).tokens - self.tokens) / self.scored
        if result.verdict == "failed" and self.failure is None:
            self.failure, self.why = result.id, result.why[:500]


class Row(msgspec.Struct):
    """One case's outcome on both sides, and how it changed from `a` to `b`."""

    case: str
    change: str
    a: Outcome
    b: Outcome


class Side(msgspec.Struct):
    """One side of a comparison. Its figures cover the cases that both sides scored."""

    run_id: str
    agents: list[str]
    pass_rate: float | None
    latency: Latency | None
    usage: dict[str, Usage]
    stored: bool
    """Whether the run is in the store. False if it was read from a file."""


class Comparison(msgspec.Struct, kw_only=True):
    """How side `b` differs from side `a`, which is the baseline."""

    format: int = 1
    verdict: Literal["regression", "improvement", "no_clear_change", "unscored"] = "unscored"
    difference: float | None = None
    """The change in pass rate from `a` to `b`."""
    interval: tuple[float, float] | None = None
    compared: int
    """How many cases the verdict is based on."""
    unscored: int
    newly_failing: list[str]
    newly_passing: list[str]
    only_in_a: list[str]
    only_in_b: list[str]
    a: Side
    b: Side
    cases: list[Row]
    rises: list[Rise] = []
    """The change in each measure that has a `--max-rise` limit."""
    trials_to_tell: int | None = None
    """For a drop that may be chance: how many trials per case would make it significant."""

    def exit_status(self, *, strict: bool) -> int:
        outcomes = [rise.passed for rise in self.rises]
        if self.verdict == "regression" or (strict and self.newly_failing) or False in outcomes:
            return 1
        return 3 if self.unscored or None in outcomes or not self.compared else 0


class _SideReader:
    """Reads one side's results, each under the name that pairs it with the other side's."""

    def __init__(self, choice: Choice, *, uses_spec_names: bool) -> None:
        self.aliases: dict[tuple[str | None, str], str] = {}
        """The names to use in place of the cases' own, keyed by spec and case."""
        self.outcomes: dict[str, Outcome] = defaultdict(Outcome)
        self.spending: dict[str, Spending] = defaultdict(Spending)
        self._seconds: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._usage: dict[str, dict[str, Usage]] = defaultdict(dict)
        self._run, self._agents, self._pairs_by_agent = choice
        self._own_spec = self._run.name if uses_spec_names else None

    def digests(self) -> dict[str | None, list[CaseDigest]]:
        by_spec = defaultdict(list)
        for digest in self._run.case_digests:
            by_spec[digest.spec or self._own_spec].append(digest)
        return by_spec

    def read(self) -> None:
        for name, result in self._results():
            self.outcomes[name].count(result, self._run.has_unscored)
            self._seconds[name].extend(timed_seconds(result))
            if result.usage:
                self._usage[name] = total_usage(self._usage[name], result.usage)
            if result.is_rated(self._run.has_unscored):
                self.spending[name].add(result)

    def side(self, cases: set[str]) -> Side:
        latency = latency_of(seconds for case in cases for seconds in self._seconds[case])
        usage = total_usage(*(used for case, used in self._usage.items() if case in cases))
        rates = [self.outcomes[case].passed / self.outcomes[case].scored for case in cases]
        rate = round(fmean(rates), 6) if rates else None
        return Side(self._run.run_id, self._agents, rate, latency, usage, self._run.is_stored)

    def _results(self) -> Iterator[tuple[str, Result]]:
        for own in self._run.results():
            if own.agent in self._agents:
                spec = own.spec or self._own_spec
                result = replace(own, spec=spec, case=self.aliases.get((spec, own.case), own.case))
                suffix = f" ({result.agent})" if self._pairs_by_agent else ""
                yield result.label + suffix, result


def compare(a: Choice, b: Choice, max_rise: Mapping[str, float]) -> Comparison:
    """Compare two sides. Raises ConfigError if they have no case in common."""
    uses_spec_names = any(
        digest.spec for choice in (a, b) for digest in choice.run.case_digests[:1]
    )
    first, second = (_SideReader(choice, uses_spec_names=uses_spec_names) for choice in (a, b))
    later = second.digests()
    for spec, earlier in first.digests().items():
        for name, alias in _aliases(earlier, later.get(spec, [])).items():
            second.aliases[spec, name] = alias
    first.read()
    second.read()
    before, after = first.outcomes, second.outcomes
    rows = [
        Row(case, _change(outcome, after[case]), outcome, after[case])
        for case, outcome in before.items()
        if case in after
    ]
    if not rows:
        raise ConfigError(
            f"The runs {a.run.run_id[:8]} and {b.run.run_id[:8]} have no case in common. "
            "Compare runs of the same spec."
        )
    paired = [row for row in rows if row.change not in ("unscored", "known_failure")]
    names = {row.case for row in paired}
    found = Comparison(
        compared=len(paired),
        unscored=sum(row.a.unscored + row.b.unscored for row in rows),
        newly_failing=[row.case for row in rows if row.change == "newly_failing"],
        newly_passing=[row.case for row in rows if row.change == "newly_passing"],
        only_in_a=[case for case in before if case not in after],
        only_in_b=[case for case in after if case not in before],
        a=first.side(names),
        b=second.side(names),
        cases=rows,
        rises=rises(max_rise, [(first.spending[r.case], second.spending[r.case]) for r in paired]),
    )
    if paired:
        _add_verdict(found, paired)
    return found


def _add_verdict(found: Comparison, paired: Sequence[Row]) -> None:
    tallies: list[tuple[Tally, Tally]] = [
        ((row.a.passed, row.a.scored), (row.b.passed, row.b.scored)) for row in paired
    ]
    found.difference, low, high = paired_difference(tallies)
    found.interval = (low, high)
    if high < 0:
        found.verdict = "regression"
    elif low > 0:
        found.verdict = "improvement"
    else:
        found.verdict = "no_clear_change"
    if found.a.pass_rate and all(row.b.why.startswith("load_error") for row in paired):
        found.verdict = "regression"  # The agent does not load, which is not chance.
    if found.verdict == "no_clear_change" and found.difference < 0:
        found.trials_to_tell = trials_to_tell(tallies)


def _aliases(before: list[CaseDigest], after: list[CaseDigest]) -> dict[str, str]:
    """Map the name of each later case to the name of the earlier case with the same content.

    A dataset's row is named by its position, which an insertion shifts, so content counts for more
    than the name. A later case whose name is then taken is marked as new.
    """
    same = {later: earlier for earlier, later in pair_names(before, after).items()}
    displaced = {digest.case for digest in after} & (set(same.values()) - same.keys())
    return same | {name: f"{name} (new)" for name in displaced}


def _change(a: Outcome, b: Outcome) -> str:
    """Classify how a case's pass rate changed."""
    if not (a.scored and b.scored):
        return "unscored"
    before, after = a.passed / a.scored, b.passed / b.scored
    # A known failure is always left out, so that its luck can neither make nor hide a regression.
    if b.known_failure:
        return "known_failure"
    if before == after:
        return "same"
    if after < before:
        return "newly_failing" if before == 1 else "worse"
    return "newly_passing" if after == 1 else "better"
