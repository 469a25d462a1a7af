"""`spec27 resume` and `rescore`. Each imports its heavy parts only when it is called."""

from typing import Annotated, Any

import typer

from spec27_host.cli import flags, gate_flags
from spec27_host.cli.agent_options import with_agent_options
from spec27_host.store.place import Place


@with_agent_options
def resume(
    name: flags.Run,
    concurrency: flags.Concurrency = None,
    model: flags.Model = None,
    simulator_model: flags.Simulator = None,
    judge_model: flags.Judge = None,
    token_budget: flags.Budget = None,
    skip_human: flags.SkipHuman = False,
    cluster: flags.Ray = None,
    as_json: flags.Json = False,
    junit: flags.Junit = None,
    html: flags.Html = None,
    csv: flags.Csv = None,
    markdown: flags.Markdown = None,
    min_pass_rate: gate_flags.MinPassRate = None,
    baseline: gate_flags.Baseline = None,
    max_rise: gate_flags.MaxRise = None,
    strict: gate_flags.Strict = False,
    store: flags.Store = None,
    *,
    options: dict[str, Any],
) -> None:
    """Continue a run that did not finish.

    Plays the run's unfinished and unscored conversations, and keeps its other results.
    """
    from spec27_host.cli.driver import drive
    from spec27_host.runs import starting
    from spec27_host.runs.planning import Choices

    choices = Choices(
        options=options,
        skip_human=skip_human,
        concurrency=concurrency,
        token_budget=token_budget,
        model=model,
        simulator_model=simulator_model,
        judge_model=judge_model,
    )
    reports = flags.reports(junit=junit, html=html, csv=csv, markdown=markdown)
    gate = gate_flags.GateFlags(min_pass_rate, baseline, max_rise, strict)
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
    name: flags.Run,
    spec: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Score with the checks of this spec. [default: the run's own spec]"
        ),
    ] = None,
    concurrency: flags.Concurrency = None,
    model: flags.Model = None,
    judge_model: flags.Judge = None,
    token_budget: flags.Budget = None,
    as_json: flags.Json = False,
    junit: flags.Junit = None,
    html: flags.Html = None,
    csv: flags.Csv = None,
    markdown: flags.Markdown = None,
    min_pass_rate: gate_flags.MinPassRate = None,
    baseline: gate_flags.Baseline = None,
    max_rise: gate_flags.MaxRise = None,
    strict: gate_flags.Strict = False,
    store: flags.Store = None,
) -> None:
    """Score a stored run again, without running the agent."""
    from spec27_host.cli.driver import drive
    from spec27_host.runs import rescoring
    from spec27_host.runs.planning import Choices

    choices = Choices(
        concurrency=concurrency, token_budget=token_budget, judge_model=judge_model or model
    )
    reports = flags.reports(junit=junit, html=html, csv=csv, markdown=markdown)
    drive(
        lambda _, opened: rescoring.rescore(opened(), name, choices, spec),
        Place(store),
        reports,
        as_json=as_json,
        subject=name,
        gate_flags=gate_flags.GateFlags(min_pass_rate, baseline, max_rise, strict),
    )
