"""The result of comparing two runs, as `compare --json` prints it."""

from typing import Literal

import msgspec

from spec27_host.records.figures.rises import Rise
from spec27_host.records.figures.summary import Latency
from spec27_host.records.results import Result
from spec27_host.records.transcript import Usage

ComparisonVerdict = Literal["regression", "improvement", "no_clear_change", "unscored"]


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
        self.seconds += (sum([turn.seconds for turn in result.turns]) - self.seconds) / self.scored
        usage = result.usage.get("agent")
        self.tokens += ((usage.tokens if usage else 0) - self.tokens) / self.scored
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
    """The share of the scored conversations that passed."""
    mean_over_cases: float | None
    """The mean of the cases' own pass rates, in which a case with more trials weighs no more."""
    latency: Latency | None
    usage: dict[str, Usage]
    stored: bool
    """Whether the run is in the store. False if it was read from a file."""


class FailingCheck(msgspec.Struct):
    """A check that passed in the baseline, and now fails."""

    case: str
    check: str


class Comparison(msgspec.Struct, kw_only=True):
    """How side `b` differs from side `a`, which is the baseline."""

    format: int = 1
    verdict: ComparisonVerdict = "unscored"
    is_replay: bool = False
    """Whether `b` was replayed. A replay has no chance in it, and so no interval."""
    difference: float | None = None
    """The change in pass rate from `a` to `b`, paired by case."""
    interval: tuple[float, float] | None = None
    """It covers whatever verdicts the unscored conversations of `b` might have had."""
    compared: int
    """How many cases the verdict is based on."""
    unscored: int
    newly_failing: list[str]
    newly_failing_checks: list[FailingCheck] = []
    """These include the checks of cases that failed already, or are known failures."""
    newly_unscored: list[str] = []
    """The cases in which something that passed in `a` is undecided in `b`."""
    gone: list[str] = []
    """The cases that passed in `a`, and that `b` lacks although its command chose no cases."""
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
