"""Describe the outcome of a run's gate."""

from collections.abc import Iterator

from spec27_host.records.figures.gate import GateResult

# Keyed by exit status.
HEADLINES = {0: "The gate passed.", 1: "The gate failed.", 3: "The gate is undecided."}


def sentences(gate: GateResult) -> Iterator[str]:
    """Yield the gate's outcome. The text quotes no agent or spec, so it needs no escaping."""
    if gate.min_pass_rate is not None and gate.total:
        # Rounded down, so that a rate which misses the minimum never looks equal to it.
        percent = gate.passed * 10_000 // gate.total / 100
        yield (
            f"{gate.passed:,} of {gate.total:,} passed ({percent:g}%), known failures aside. "
            f"The minimum is {gate.min_pass_rate * 100:g}%."
        )
    yield " ".join([HEADLINES[gate.exit_status], *gate.reasons])


def lines(gate: GateResult) -> Iterator[tuple[str, str | None]]:
    """Yield the gate's outcome as styled lines for a terminal, after an empty one."""
    style = {0: "green", 1: "red"}.get(gate.exit_status, "yellow")
    yield "", None
    yield from ((sentence, style) for sentence in sentences(gate))
