"""`spec27 runs`, `show` and `validate`, which change nothing."""

from typing import Annotated

import typer
from msgspec.structs import replace

from spec27_host.cli import flags, output
from spec27_host.store.place import Place


def runs(
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="At most this many. [default: 20; all as JSON]"),
    ] = None,
    as_json: flags.Json = False,
    store: flags.Store = None,
) -> None:
    """List the stored runs, newest first."""
    from spec27_host.reports.terminal import counts_text
    from spec27_host.runs.view import RunView
    from spec27_host.store.store import Store

    with Store(Place(store), create=False) as opened:
        views = [RunView(opened, run) for run in opened.runs(limit or (None if as_json else 20))]
        if as_json:
            output.print_json([view.heading() for view in views])
            return
        if not views:
            output.note(f"There are no runs in {opened.name}.")
        for view in views:
            run = view.run
            when = run.created_at.astimezone().strftime("%Y-%m-%d %H:%M")
            line = f"{run.run_id[:8]}  {when}  {run.status:<11}  {run.name}: "
            output.show([(line + counts_text(view.summary), None)])


def show(
    name: Annotated[
        str,
        typer.Argument(metavar="ID", help="A run's or conversation's id, its start, or `last`."),
    ],
    as_json: flags.Json = False,
    junit: flags.Junit = None,
    html: flags.Html = None,
    csv: flags.Csv = None,
    store: flags.Store = None,
) -> None:
    """Show a run, also one under way, or one conversation."""
    from spec27_host.cli.driver import present
    from spec27_host.records.errors import ConfigError
    from spec27_host.reports import files, terminal
    from spec27_host.runs.view import RunView
    from spec27_host.store.store import NotFound, Store

    reports = flags.reports(junit, html, csv)
    with Store(Place(store), create=False) as opened:
        try:
            view = RunView(opened, opened.run(name))
        except NotFound as no_run:
            try:
                run_id, result = opened.conversation(name)
            except NotFound:
                raise NotFound(str(no_run).replace("no run", "no run or conversation")) from None
            if reports:
                raise ConfigError(
                    f"A report is of a whole run. Use: spec27 show {run_id}"
                ) from None
            if as_json:
                output.print_json({"run_id": run_id, **result.to_dict()})
            else:
                output.show(terminal.conversation_lines(result))
            return
        files.check_destinations(reports, [*opened.files, *view.spec.inputs])
        if not present(view, reports, as_json=as_json, whole=True):
            raise typer.Exit(3)


def validate(
    path: Annotated[str, typer.Argument(metavar="SPEC", help="A spec, dataset or pack.")],
    as_json: flags.Json = False,
) -> None:
    """Check a spec and its datasets, and run nothing."""
    from spec27_host.loading import load_spec
    from spec27_host.records.errors import ConfigError
    from spec27_host.runs.author_code import load_functions
    from spec27_host.runs.keeping import mask_without_agents
    from spec27_host.runs.player import agents_of
    from spec27_host.specs.problems import Problem, SpecError

    try:
        spec = load_spec(path)
        load_functions(spec)
        if named := [agent for agent in spec.agents if agent.path]:
            agents_of(replace(spec, agents=named))
    except ConfigError as error:
        if as_json:
            lone = (Problem(path, None, str(error)),)
            problems = error.problems if isinstance(error, SpecError) else lone
            output.print_json({"valid": False, "errors": [p._asdict() for p in problems]})
        raise
    warnings = list(map(mask_without_agents(spec), spec.notices))
    for warning in warnings:
        output.note(f"warning: {warning}")
    names = [case.name for case in spec.cases]
    if as_json:
        output.print_json(
            {"valid": True, "errors": [], "warnings": warnings, "name": spec.name, "cases": names}
        )
    else:
        output.show([(f"{path} is valid: {len(names):,} case{'s' * (len(names) > 1)}.", None)])


def schema() -> None:
    """Print the JSON Schema of a spec."""
    from spec27_host.specs.schema import json_schema

    output.print_json(json_schema())
