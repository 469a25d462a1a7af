"""`spec27 run`, `resume` and `rescore`. Each imports its heavy parts only when it is called."""

import threading
from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any

import typer

from spec27_host.cli import flags, gate_flags
from spec27_host.cli.agent_options import with_agent_options
from spec27_host.cli.parallel_read import ParallelRead
from spec27_host.runtime.session import SessionHost
from spec27_host.store.place import Place


@with_agent_options
def run(
    context: typer.Context,
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="SPEC...",
            help="The specs, datasets or AgentClash packs to run, or folders that hold them.",
        ),
    ],
    agents: Annotated[
        list[str] | None,
        typer.Option(
            "--agent",
            metavar="AGENT",
            help="Run this agent instead of the spec's. Repeat the flag to run several.",
        ),
    ] = None,
    cases: Annotated[
        list[str] | None,
        typer.Option(
            "--case",
            metavar="NAME",
            help="Run only the cases with this name, in which * matches anything. Repeat the "
            "flag for several names.",
        ),
    ] = None,
    tags: Annotated[
        list[str] | None,
        typer.Option(
            "--tag",
            metavar="TAG",
            help="Run only the cases with this tag. Repeat the flag to accept any of several tags.",
        ),
    ] = None,
    workspace: flags.Workspace = "default",
    events: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Write each turn's events to this file as they happen, as JSON Lines.",
        ),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Play each case this many times. [default: the spec's `trials`, or 1]"
        ),
    ] = None,
    concurrency: flags.Concurrency = None,
    model: flags.Model = None,
    simulator_model: flags.Simulator = None,
    judge_model: flags.Judge = None,
    token_budget: flags.Budget = None,
    skip_human: flags.SkipHuman = False,
    record: flags.Record = None,
    replay: flags.Replay = None,
    prunes: Annotated[
        bool,
        typer.Option("--prune-recordings", help="Delete the recordings that this run did not use."),
    ] = False,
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
    """Evaluate an agent against one or more specs.

    Plays the conversation of each case, scores it, and stores the results as one run. Exits with 0
    if all passed, 1 if any failed, 2 for bad input, and 3 if some could not be scored.
    """
    with ParallelRead(paths) as reading:
        from spec27_host.cli.driver import drive
        from spec27_host.runs.planning import Choices, settle_all
        from spec27_host.runs.suite import Suite

        # In a thread, so that sandboxes can be started as soon as the specs have been read.
        threading.Thread(target=import_module, args=["sqlalchemy"]).start()
        written_specs = reading.specs()

    choices = Choices(
        agents=agents or (),
        options=options,
        skip_human=skip_human,
        cases=cases or (),
        tags=tags or (),
        trials=trials,
        workspace=workspace,
        record=record,
        replay=replay,
        prunes=prunes,
        concurrency=concurrency,
        token_budget=token_budget,
        model=model,
        simulator_model=simulator_model,
        judge_model=judge_model,
    )
    specs = settle_all(written_specs, choices)
    reports = flags.reports(junit=junit, html=html, csv=csv, markdown=markdown)
    place, gate = Place(store), gate_flags.GateFlags(min_pass_rate, baseline, max_rise, strict)
    answer_files = [*reports.values(), *gate.files]  # The agent must not read these.

    async def prepare(host: SessionHost, open_store: Callable[[], Any]) -> Any:
        suite = Suite.for_playing(
            specs, host, [*place.files, *answer_files, *filter(None, [events])]
        )
        suite.warm_up()
        overhead = await suite.check_models()
        from spec27_host.runs.starting import start

        return await start(open_store(), suite, overhead, answer_files)

    drive(
        prepare,
        place,
        reports,
        as_json=as_json,
        early=context.obj,
        subject=specs,
        gate_flags=gate,
        events=events,
        cluster=cluster,
    )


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
