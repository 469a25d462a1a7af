"""Compare a run that has just ended with its baseline, and put both before the gate."""

from collections.abc import Mapping

from spec27_host.records.errors import ConfigError
from spec27_host.records.figures.gate import Gate, GateResult
from spec27_host.runs.comparisons import played_run
from spec27_host.runs.comparisons.comparing import compare
from spec27_host.runs.comparisons.sides import Choice, with_shared_agents
from spec27_host.runs.view import RunView


def gate_against(
    baseline: Choice, max_rise: Mapping[str, float], view: RunView, gate: Gate
) -> GateResult:
    """Apply the gate to a run and to its comparison with the baseline."""
    try:
        sides = with_shared_agents(baseline, Choice(played_run.from_view(view), view.run.agents))
        return view.decide(gate, compare(*sides, max_rise))
    except ConfigError as error:
        view.run.notes.append(str(error))
        return view.decide(gate, faults=["The run could not be compared with the baseline."])
