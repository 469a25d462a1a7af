"""`spec27 resume` and `rescore`. Each imports its heavy parts only when it is called."""

from typing import Any

from spec27_host.cli import flags, gate_flags
from spec27_host.cli.agent_options import AGENT_OPTIONS
from spec27_host.cli.flags import option
from spec27_host.cli.gate_flags import GateFlags
from spec27_host.store.place import Place


def resume(
    name: str = flags.RUN,
    cluster: str | None = flags.RAY,
    as_json: bool = flags.JSON,
    store: str | None = flags.STORE,
    chosen: dict[str, Any] = flags.run_options(
        "concurrency model simulator_model judge_model token_budget skip_human"
    ),
    reports: dict[str, str] = flags.REPORTS,
    gate: GateFlags = gate_flags.ALL,
    options: dict[str, Any] = AGENT_OPTIONS,
) -> None:
    """Continue a run that did not finish.

    Plays the run's unfinished and unscored conversations, and keeps its other results.
    """
    from spec27_host.cli.driver import drive
    from spec27_host.runs import starting
    from spec27_host.runs.planning import Choices

    choices = Choices(options=options, **chosen)
    answer_files = [*reports.values(), *gate.files]  # The agent must not read these.
    drive(
        lambda host, opened: starting.resume(opened(), host, name, choices, answer_files),
        Place(store),
        reports,
        as_json=as_json,
        subject=name,
        gate_flags=gate,
        cluster=cluster,
    )


def rescore(
    name: str = flags.RUN,
    spec: str | None = option(
        "FILE", "Score with the checks of this spec. [default: the run's own spec]"
    ),
    as_json: bool = flags.JSON,
    store: str | None = flags.STORE,
    chosen: dict[str, Any] = flags.run_options("concurrency model judge_model token_budget"),
    reports: dict[str, str] = flags.REPORTS,
    gate: GateFlags = gate_flags.ALL,
) -> None:
    """Score a stored run again, without running the agent."""
    from spec27_host.cli.driver import drive
    from spec27_host.runs import rescoring
    from spec27_host.runs.planning import Choices

    drive(
        lambda _, opened: rescoring.rescore(opened(), name, Choices(**chosen), spec),
        Place(store),
        reports,
        as_json=as_json,
        subject=name,
        gate_flags=gate,
    )
