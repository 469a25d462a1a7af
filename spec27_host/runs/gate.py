"""The gate: decide a run's exit status from its pass rate and from a baseline."""

from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

import msgspec

from spec27_host.figures.summary import Summary
from spec27_host.records.errors import ConfigError
from spec27_host.runs import played
from spec27_host.runs.comparing import Comparison, compare
from spec27_host.runs.sides import Choice, with_shared_agents
from spec27_host.runs.view import RunView


class Gate(NamedTuple):
    """The conditions that a run must meet."""

    min_pass_rate: Fraction | None
    baseline: Choice | None
    max_rise: Mapping[str, float]
    strict: bool


class GateResult(msgspec.Struct, kw_only=True):
    """What the gate found."""

    exit_status: int = 0
    reasons: list[str] = []
    """Why the status is not 0."""
    min_pass_rate: float | None = None
    passed: int
    """How many conversations passed, not counting the cases that are known failures."""
    total: int
    """How many conversations there are, not counting the cases that are known failures."""
    pass_rate: float | None
    comparison: Comparison | None = None

    def refuse(self, status: int, reason: str) -> None:
        """Record an unmet condition. A failure (status 1) outweighs a lack of evidence (3)."""
        self.exit_status = min(self.exit_status or status, status)
        self.reasons.append(reason)


def apply(gate: Gate, view: RunView, *, host_failed: bool) -> GateResult:
    """Check a run against the gate's conditions."""
    result = _by_pass_rate(view.summary, view.run.skipped, gate.min_pass_rate)
    if view.run.is_cut_short:
        result.refuse(3, "The rest of the log could not be read.")
    if host_failed:
        result.refuse(3, "The host or its store failed.")
    if gate.baseline is None:
        return result
    try:
        sides = with_shared_agents(gate.baseline, Choice(played.from_view(view), view.run.agents))
        result.comparison = found = compare(*sides, gate.max_rise)
    except ConfigError as error:
        view.run.notes.append(str(error))
        result.refuse(3, "The run could not be compared with the baseline.")
        return result
    if found.verdict == "regression":
        result.refuse(1, "The run is a regression against the baseline.")
    elif gate.strict and found.newly_failing:
        result.refuse(1, "A case newly fails, and --strict is given.")
    elif not found.compared:
        result.refuse(3, "No case was scored both in this run and in the baseline.")
    for rise in found.rises:
        if rise.passed is False:
            result.refuse(1, f"The agent's {rise.measure} rose by more than {rise.limit * 100:g}%.")
        elif rise.passed is None:
            result.refuse(3, f"The rise in the agent's {rise.measure} could not be measured.")
    return result


def _by_pass_rate(summary: Summary, skipped: int, minimum: Fraction | None) -> GateResult:
    """Check the pass rate. `skipped` counts a log's unreadable records, which are unscored."""
    known = summary.known_failures
    passed = summary.passed - known.passed
    total = summary.total + skipped - known.passed - known.failed
    result = GateResult(
        passed=passed,
        total=total,
        pass_rate=passed / total if total else None,
        min_pass_rate=None if minimum is None else float(minimum),
    )
    if minimum is None:
        if summary.unexpected_failures:
            result.refuse(
                1, "A conversation failed, and all must pass unless --min-pass-rate is given."
            )
        elif summary.unscored or skipped:
            result.refuse(3, "A conversation is unscored.")
    elif not total:
        result.refuse(3, "Every case is a known failure, so there is no pass rate.")
    elif Fraction(passed, total) < minimum:
        result.refuse(1, "The pass rate is below the minimum.")
    return result
