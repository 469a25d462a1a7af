"""`spec27 runs`, `show`, `validate` and `schema`, which change nothing."""

import typer
from msgspec.structs import replace

from spec27_host.cli import flags, output
from spec27_host.cli.flags import argument, option
from spec27_host.records.errors import ConfigError
from spec27_host.reports.text import counted


def runs(
    limit: int | None = option(
        "N", "List at most this many runs. [default: 20, or all with --json]", min=1
    ),
    workspace: str | None = option(
        "NAME", "List only the runs of this workspace. [default: all workspaces]"
    ),
    as_json: bool = flags.JSON,
    store: str | None = flags.STORE,
) -> None:
    """List the stored runs, newest first."""
    from spec27_host.reports.terminal import counts_text
    from spec27_host.runs.view import RunView

    with flags.open_store(store) as opened:
        found = opened.runs(limit or (None if as_json else 20), workspace)
        views = [RunView(opened, run) for run in found]
        if as_json:
            output.print_json([view.heading() for view in views])
            return
        if not views:
            output.note(f"There are no runs in {opened.name}.")
        for view in views:
            run = view.run
            when = run.created_at.astimezone().strftime("%Y-%m-%d %H:%M")
            team = "" if run.workspace == "default" else f" ({run.workspace})"
            line = f"{run.run_id[:8]}  {when}  {run.status:<11}  {run.name}{team}: "
            output.show([(line + counts_text(view.summary), None)])


def show(
    name: str = argument(
        "ID",
        "The id of a run or a conversation, the first characters of that id, or `last` "
        "for the newest run.",
    ),
    as_json: bool = flags.JSON,
    store: str | None = flags.STORE,
    reports: dict[str, str] = flags.REPORTS,
) -> None:
    """Show the results of a run, or one conversation.

    The run may still be under way.
    """
    from spec27_host.cli.driver import present
    from spec27_host.reports import files
    from spec27_host.reports.commands import Commands
    from spec27_host.reports.conversation import conversation_lines
    from spec27_host.runs.view import RunView
    from spec27_host.store.store import NotFound

    with flags.open_store(store) as opened:
        try:
            view = RunView(opened, opened.run(name))
        except NotFound as no_run:
            try:
                run_id, result = opened.conversation(name)
            except NotFound:
                raise NotFound(str(no_run).replace("no run", "no run or conversation")) from None
            if reports:
                raise ConfigError(
                    "A report covers a whole run, and this is one conversation. Use: spec27 show "
                    f"{run_id}"
                ) from None
            if as_json:
                output.print_json({"run_id": run_id, **result.to_dict()})
            else:
                commands = Commands(opened.place, opened.plan(run_id).spec)
                output.show(conversation_lines(result, commands=commands))
            return
        files.check_destinations(reports, [*opened.files, *view.inputs])
        if not present(view, reports, as_json=as_json, whole=True):
            raise typer.Exit(3)


def validate(
    paths: list[str] = argument(
        "SPEC...", "The specs, datasets or AgentClash packs to check, or folders that hold them."
    ),
    as_json: bool = flags.JSON,
) -> None:
    """Check specs and datasets for errors, without running them."""
    from spec27_host.loading import load_specs
    from spec27_host.runs.author_code import load_functions
    from spec27_host.runs.openings import agents_of
    from spec27_host.runs.stored_secrets import mask_of
    from spec27_host.specs.problems import Problem, SpecError

    try:
        specs = load_specs(paths)
        for spec in specs:
            load_functions(spec)
            if named := [agent for agent in spec.agents if agent.path]:
                agents_of(replace(spec, agents=named))
    except ConfigError as error:
        if as_json:
            only_problem = (Problem(", ".join(paths), None, str(error)),)
            problems = error.problems if isinstance(error, SpecError) else only_problem
            output.print_json({"valid": False, "errors": [p._asdict() for p in problems]})
        raise
    warnings = [text for spec in specs for text in map(mask_of(spec), spec.notices)]
    for warning in warnings:
        output.note(f"warning: {warning}")
    names = [
        f"{spec.name}/{case.name}" if len(specs) > 1 else case.name
        for spec in specs
        for case in spec.cases
    ]
    name = ", ".join(spec.name for spec in specs)
    value = {"valid": True, "errors": [], "warnings": warnings, "name": name, "cases": names}
    subject = f"{paths[0]} is" if len(specs) == 1 else f"{len(specs):,} specs are"
    output.answer(as_json, value, [f"{subject} valid: {counted(len(names), 'case')}."])


def schema() -> None:
    """Print the JSON Schema of spec files, for an editor."""
    from spec27_host.specs.schema import json_schema

    output.print_json(json_schema())
