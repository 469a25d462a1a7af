"""The table of commands. A command's module is imported only if that command is wanted."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from spec27_host.cli.flags import switch, with_groups_expanded

_BY_AUDIENCE = {
    "To test an agent": {
        "init": "init:init",
        "try": "chat.try_agent:try_agent",
        "run": "run:run",
        "show": "read_commands:show",
    },
    "To write more cases": {
        "generate": "generate:generate",
        "import": "import_log:import_log",
        "shrink": "shrink:shrink",
        "validate": "read_commands:validate",
        "schema": "read_commands:schema",
        "registry": "registry_commands:app",
    },
    "To work with stored runs": {
        "runs": "read_commands:runs",
        "compare": "compare:compare",
        "resume": "resume_commands:resume",
        "rescore": "resume_commands:rescore",
    },
    "For people who answer, review or vote": {
        "turn": "people_commands:turn",
        "review": "people_commands:review",
        "arena": "people_commands:arena",
    },
    "For operators": {
        "serve": "serve:serve",
        "doctor": "doctor:doctor",
        "delete": "retention:delete",
        "prune": "retention:prune",
    },
}
COMMANDS = {name: place for group in _BY_AUDIENCE.values() for name, place in group.items()}
"""For each command, `MODULE:NAME` of its function or group of subcommands in this package."""

# What a new user needs of the commands that have dozens of flags.
_COMMON_FLAGS = {
    "init": "--output --command --url --secret --env --python --no-try",
    "try": "--message --goal --model --command --url --secret --env --from",
    "run": "--case --model --trials --record --replay --baseline --html --json",
}


class _CommandWithSections(TyperCommand):
    """A command whose help starts with its common flags, and then has a section for each panel."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        common = _COMMON_FLAGS.get(self.name or "", "").split()
        usual = "More options" if common else "Options"
        sections: dict[str, list[Any]] = {"Arguments": [], "Common options": [], usual: []}
        for parameter in self.get_params(ctx):
            title = getattr(parameter, "rich_help_panel", None) or usual
            if parameter.param_type_name == "argument":
                title = "Arguments"
            elif set(parameter.opts) & set(common):
                title = "Common options"
            if row := parameter.get_help_record(ctx):
                sections.setdefault(title, []).append(row)
        _write_sections(formatter, sections)


class _GroupByAudience(TyperGroup):
    """The `spec27` command, whose help groups the commands by who needs them."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections = {
            title: [
                (n, self.commands[n].get_short_help_str(68)) for n in names if n in self.commands
            ]
            for title, names in _BY_AUDIENCE.items()
        }
        _write_sections(formatter, sections)


def _write_sections(formatter: Any, sections: dict[str, list[Any]]) -> None:
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)


def make_app(names: Iterable[str]) -> typer.Typer:
    """Return the `spec27` application with only these commands."""
    app = typer.Typer(
        cls=_GroupByAudience,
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

    Each conversation runs in its own sandbox. To begin, run `spec27 init` in your project. It finds
    the agent and writes a spec, a file of test cases, which `spec27 run SPEC` then plays.
    """
