"""The gate: the one rule that turns results into the exit status of `run` and `compare`."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import msgspec

from spec27_host.records.figures.comparison import Comparison
from spec27_host.records.figures.summary import Summary

FAILED, UNDECIDED = 1, 3


class Gate(NamedTuple):
    """What the command's flags ask of a run. By default, every conversation must pass."""

    min_pass_rate: Fraction | None = None
    strict: bool = False
    only_compares: bool = False
    """For `compare`, which asks for no pass rate, and wants a verdict for all that it compares."""


class GateResult(msgspec.Struct, kw_only=True):
    """What the gate found. Its figures leave out the cases that fail as they are known to."""

    exit_status: int = 0
    reasons: list[str] = []
    """Why the status is not 0."""
    min_pass_rate: float | None = None
    passed: int
    unscored: int
    total: int
    pass_rate: float | None
    """`passed`, as a share of the conversations that passed or failed."""
    comparison: Comparison | None = None


def decide(
    gate: Gate,
    run: Summary,
    comparison: Comparison | None = None,
    *,
    unread: int = 0,
    faults: Sequence[str] = (),
) -> GateResult:
    """Apply the gate to a run, and to its comparison with a baseline if there is one.

    `unread` counts the records of a log that could not be read. `faults` says what went wrong
    outside the conversations.
    """
    passed, unscored = run.passed - run.known_failures.passed, run.unscored + unread
    scored = passed + run.unexpected_failures
    result = GateResult(
        min_pass_rate=None if gate.min_pass_rate is None else float(gate.min_pass_rate),
        passed=passed,
        unscored=unscored,
        total=scored + unscored,
        pass_rate=passed / scored if scored else None,
        comparison=comparison,
    )
    broken = [(status, why) for status, applies, why in _rules(gate, run, result) if applies]
    broken += [(UNDECIDED, fault) for fault in faults]
    # A failure that is proven outweighs a lack of evidence.
    result.exit_status = min((status for status, _ in broken), default=0)
    result.reasons = [why for _, why in sorted(broken, key=lambda rule: rule[0])]
    return result


def _rules(gate: Gate, run: Summary, counts: GateResult) -> Iterator[tuple[int, object, str]]:
    """Yield each rule: its exit status, whether it applies, and the reason to give."""
    # No flag excuses these.
    yield FAILED, run.endings.get("load_error"), "An agent does not load."
    yield UNDECIDED, run.replay_misses, "A request is missing from the recordings."
    yield UNDECIDED, run.host_faults, "The host, a fixture or a service failed in a conversation."
    yield UNDECIDED, run.stale, "A conversation still has its result from before the rescoring."

    if (minimum := gate.min_pass_rate) is not None:
        # At best, the unscored conversations would pass, and so the known failures among them
        # would leave the count. A run has failed only if even that is not enough.
        best_total = counts.total - run.known_failures.unscored
        is_below = best_total - run.unexpected_failures < minimum * best_total
        yield FAILED, is_below, "The pass rate is below the minimum."
        may_be_below = counts.passed < minimum * counts.total and not is_below
        yield UNDECIDED, may_be_below, "Too many conversations are unscored to meet the minimum."
        yield UNDECIDED, run.known_failures.total == run.total, "Every case is a known failure."
    elif not gate.only_compares:
        yield FAILED, run.unexpected_failures, "Without --min-pass-rate, no conversation may fail."
        yield UNDECIDED, counts.unscored, "A conversation is unscored."

    if (found := counts.comparison) is None:
        return
    yield FAILED, found.verdict == "regression", "The run is a regression against the baseline."
    yield UNDECIDED, found.verdict == "unscored", "Too little was scored to rule out a regression."
    yield UNDECIDED, gate.only_compares and found.unscored, "A conversation is unscored."
    if gate.strict or found.is_replay:
        newly_fails = found.newly_failing or found.newly_failing_checks
        yield FAILED, newly_fails, "A case or a check that passed in the baseline now fails."
        yield UNDECIDED, found.newly_unscored, "What passed before is now undecided or unchecked."
        yield UNDECIDED, found.gone, "A case that passed in the baseline is gone."
    for rise in found.rises:
        what = f"the agent's {rise.measure}"
        yield FAILED, rise.passed is False, f"The rise in {what} is over {rise.limit * 100:g}%."
        yield UNDECIDED, rise.passed is None, f"The rise in {what} could not be measured."
