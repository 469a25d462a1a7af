"""`spec27 run`. It imports its heavy parts only when it is called, while its specs are read."""

import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Annotated, Any

import typer

from spec27_host.cli import flags, gate_flags
from spec27_host.cli.agent_options import with_agent_options
from spec27_host.cli.parallel_read import ParallelRead
from spec27_host.runtime.sessions.session import SessionHost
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
        import anyio

        from spec27_host.cli.driver import drive
        from spec27_host.runs.planning import Choices, settle_all
        from spec27_host.runs.suite import Suite

        # Sandboxes should start as soon as the specs have been read. So anyio is made to import its
        # backend now, and the slowest import, which they do not need, is left to a thread.
        anyio.run(anyio.sleep, 0)
        threading.Thread(target=_import_ahead, args=["sqlalchemy"]).start()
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
    place = Place(store, workspace)
    gate = gate_flags.GateFlags(min_pass_rate, baseline, max_rise, strict)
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


def _import_ahead(module: str) -> None:
    with suppress(Exception):  # The main thread imports it too, and reports the error.
        import_module(module)
