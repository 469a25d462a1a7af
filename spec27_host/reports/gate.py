"""Describe the outcome of a run's gate."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spec27_host.runs.gate import GateResult

# Keyed by exit status.
HEADLINES = {0: "The gate passed.", 1: "The gate failed.", 3: "The gate is undecided."}


def sentences(gate: GateResult) -> Iterator[str]:
    """Yield the gate's outcome. The text quotes no agent or spec, so it needs no escaping."""
    if gate.min_pass_rate is not None and gate.pass_rate is not None:
        # Rounded down, so that a rate which misses the minimum never looks equal to it.
        percent = gate.passed * 10_000 // gate.total / 100
        yield (
            f"{gate.passed:,} of {gate.total:,} passed ({percent:g}%), known failures aside. "
            f"The minimum is {gate.min_pass_rate * 100:g}%."
        )
    yield " ".join([HEADLINES[gate.exit_status], *gate.reasons])
