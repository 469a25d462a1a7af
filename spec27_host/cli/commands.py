"""The table of commands. A command's module is imported only if that command is wanted."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand

from spec27_host.cli.flags import switch, with_groups_expanded

COMMANDS = {
    "init": "init:init",
    "try": "chat.try_agent:try_agent",
    "run": "run:run",
    "runs": "read_commands:runs",
    "show": "read_commands:show",
    "resume": "resume_commands:resume",
    "rescore": "resume_commands:rescore",
    "delete": "retention:delete",
    "prune": "retention:prune",
    "shrink": "shrink:shrink",
    "compare": "compare:compare",
    "generate": "generate:generate",
    "validate": "read_commands:validate",
    "schema": "read_commands:schema",
    "serve": "serve:serve",
    "doctor": "doctor:doctor",
    "import": "import_log:import_log",
    "registry": "registry_commands:app",
    "turn": "people_commands:turn",
    "review": "people_commands:review",
    "arena": "people_commands:arena",
}
"""For each command, `MODULE:NAME` of its function or group of subcommands in this package."""


class _CommandWithSections(TyperCommand):
    """A command whose help has a section for each `rich_help_panel`, though it is plain text."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if row := parameter.get_help_record(ctx):
                title = getattr(parameter, "rich_help_panel", None) or usual
                sections.setdefault(title, []).append(row)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def make_app(names: Iterable[str]) -> typer.Typer:
    """Return the `spec27` application with only these commands."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_spec27)
    for name in names:
        module, _, attribute = COMMANDS[name].partition(":")
        command = getattr(import_module(f"spec27_host.cli.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=_CommandWithSections)(with_groups_expanded(command))
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"spec27 {version('spec27-host')}")
        raise typer.Exit


def _spec27(
    version: bool = switch("--version", "Show the version and exit.", callback=_show_version),
) -> None:
    """Run chat agents through whole conversations, and judge how they did.

    Each conversation runs in its own sandbox. To begin, chat with an agent with `spec27 try AGENT`.
    Then write a spec, a file of test cases, with `spec27 init AGENT`, and evaluate the agent with
    `spec27 run SPEC`.
    """
