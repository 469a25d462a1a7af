"""How commands declare their flags, and the flags that several commands take."""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import typer

from spec27_host.log import logger

if TYPE_CHECKING:
    from spec27_host.store.store import Store


def option(metavar: str | None, help: str, *names: str, default: Any = None, **more: Any) -> Any:
    """Declare a flag that takes a value. With `default=...`, the flag is required."""
    return typer.Option(default, *names, metavar=metavar, help=help, **more)


def switch(name: str, help: str, **more: Any) -> Any:
    return typer.Option(False, name, help=help, **more)


def argument(metavar: str, help: str, default: Any = ...) -> Any:
    return typer.Argument(default, metavar=metavar, help=help)


def subcommands(help: str) -> typer.Typer:
    """Declare a command, such as `review`, that only holds other commands."""
    return typer.Typer(no_args_is_help=True, rich_markup_mode=None, help=help)


class _Group(NamedTuple):
    flags: type
    build: Callable[..., Any]
    names: list[str]


def group(flags: type, build: Callable[..., Any], only: str = "") -> Any:
    """Declare a parameter that stands for the flags of a class, or for `only` some of them.

    Its value is what `build` returns, given the flags that have a value as keywords.
    """
    return _Group(flags, build, only.split() or list(flags.__annotations__))


def with_groups_expanded(command: Callable[..., None]) -> Callable[..., None]:
    """Return a command as typer takes it, with a parameter for each flag of its groups."""
    parameters = dict(inspect.signature(command, eval_str=True).parameters)
    groups = {name: p.default for name, p in parameters.items() if isinstance(p.default, _Group)}

    @functools.wraps(command)
    def expanded(**arguments: Any) -> None:
        for name, each in groups.items():
            taken = {flag: arguments.pop(flag) for flag in each.names}
            arguments[name] = each.build(**{k: v for k, v in taken.items() if v is not None})
        command(**arguments)

    for name, each in groups.items():
        one, types = parameters.pop(name), inspect.get_annotations(each.flags, eval_str=True)
        for flag in each.names:
            declared = getattr(each.flags, flag)
            parameters[flag] = one.replace(name=flag, annotation=types[flag], default=declared)
    expanded.__signature__ = inspect.Signature([*parameters.values()])  # type: ignore[attr-defined]
    expanded.__annotations__ = {name: p.annotation for name, p in parameters.items()}
    return expanded


def _show_details(wanted: bool) -> None:
    if wanted:
        logger.setLevel(logging.INFO)


VERBOSE = switch(
    "--verbose",
    "Also say what makes conversations start slowly, such as a package that cannot be preloaded.",
    callback=_show_details,
)
JSON = switch("--json", "Print the result as JSON, with nothing else on stdout.")
STORE = option(
    "URL",
    "The database of runs: a SQLite file or a database URL. [default: SPEC27_STORE or "
    ".spec27/runs.db]",
)
RUN = argument("RUN", "A run's id, the first characters of its id, or `last`.")
FORCE = switch("--force", "Overwrite the --output file if it exists.")
RAY = option(
    "ADDRESS", "Run the sandboxes on this Ray cluster: `auto`, or the head's HOST:PORT.", "--ray"
)
WORKSPACE = option(
    "NAME",
    "Use this workspace. A workspace keeps one team's runs, reviews and votes apart "
    "from the others in the store.",
    default="default",
    envvar="SPEC27_WORKSPACE",
)
MODEL = option(
    "NAME",
    "The model that simulates users and judges conversations. It is not the agent's own model.",
)
TOKEN_BUDGET = option(
    "N",
    "Stop once Spec27's own calls to models have used this many tokens. The agent's tokens "
    "do not count.",
)


def open_store(name: str | None, workspace: str | None = None) -> "Store":
    """Open the store that --store names, and do not create it. This imports SQLAlchemy."""
    from spec27_host.store.place import Place
    from spec27_host.store.store import Store

    return Store(Place(name, workspace), create=False)


class _Reports:
    junit: str | None = option("FILE", "Write a JUnit XML report to this file.")
    html: str | None = option("FILE", "Write an HTML report to this file.")
    csv: str | None = option("FILE", "Write a CSV report to this file.")
    markdown: str | None = option(
        "FILE", "Write a Markdown summary, for a pull request, to this file."
    )
    write_baseline: str | None = option(
        "FILE", "Write the verdicts, checks and usage to this file, for --baseline to compare with."
    )


REPORTS = group(
    _Reports, lambda **paths: {kind.replace("_", "-"): path for kind, path in paths.items() if path}
)
"""Gives the path of each report that the user asked for, by its kind."""


class _RunOptions:
    """The flags that override a spec. Each is a field of `Choices`."""

    agents: list[str] | None = option(
        "AGENT",
        "Run this agent instead of the spec's. Repeat the flag to run several.",
        "--agent",
    )
    cases: list[str] | None = option(
        "NAME",
        "Run only the cases with this name, in which * matches anything. Repeat the "
        "flag for several names.",
        "--case",
    )
    tags: list[str] | None = option(
        "TAG",
        "Run only the cases with this tag. Repeat the flag to accept any of several tags.",
        "--tag",
    )
    workspace: str = WORKSPACE
    trials: int | None = option(
        "N", "Play each case this many times. [default: the spec's `trials`, or 1]"
    )
    concurrency: int | None = option("N", "Work on this many conversations at once. [default: 8]")
    model: str | None = MODEL
    simulator_model: str | None = option(
        "NAME", "The model that simulates users. This overrides --model."
    )
    judge_model: str | None = option(
        "NAME", "The model that judges conversations. This overrides --model."
    )
    token_budget: int | None = TOKEN_BUDGET
    skip_human: bool = switch(
        "--skip-human",
        "Skip the phases in which a person types the user's messages. The results record "
        "each skip.",
    )
    record: str | None = option(
        "DIR", "Record the HTTP requests and their responses in this folder, for --replay."
    )
    replay: str | None = option(
        "DIR",
        "Answer HTTP requests from the recordings in this folder, with no network and no API key.",
    )
    prunes: bool = switch("--prune-recordings", "Delete the recordings that this run did not use.")


def run_options(only: str = "") -> Any:
    """Declare the run options, or `only` some, which the command gets as keywords of `Choices`."""

    def for_judging(model: str | None = None, **chosen: Any) -> dict[str, Any]:
        return {"judge_model": model} | chosen

    simulates_users = not only or "simulator_model" in only
    return group(_RunOptions, dict if simulates_users else for_judging, only)
