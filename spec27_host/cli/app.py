"""The commands, and what they have in common: errors, warnings and exit statuses."""

import codecs
import io
import logging
import resource
import sys
from contextlib import suppress
from typing import Annotated

import typer

from spec27_host.cli import output, people_commands, read_commands, registry_commands, run_commands
from spec27_host.cli.compare import compare
from spec27_host.cli.doctor import doctor
from spec27_host.cli.generate import generate
from spec27_host.cli.import_log import import_log
from spec27_host.cli.init import init
from spec27_host.cli.retention import delete, prune
from spec27_host.cli.serve import serve
from spec27_host.cli.shrink import shrink
from spec27_host.cli.try_agent import try_agent
from spec27_host.log import logger
from spec27_host.records.errors import ConfigError, Spec27Error
from spec27_host.warden.start import Started

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(init)
app.command("try")(try_agent)
for _command in (
    run_commands.run,
    read_commands.runs,
    read_commands.show,
    run_commands.resume,
    run_commands.rescore,
    delete,
    prune,
    shrink,
    compare,
    generate,
    read_commands.validate,
    read_commands.schema,
    serve,
    doctor,
):
    app.command()(_command)
app.command("import")(import_log)
app.add_typer(registry_commands.app, name="registry")
app.add_typer(people_commands.turn, name="turn")
app.add_typer(people_commands.review, name="review")
app.add_typer(people_commands.arena, name="arena")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"spec27 {version('spec27-host')}")
        raise typer.Exit


@app.callback()
def _spec27(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Run chat agents through whole conversations, each in its own confined process."""


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        output.note(f"warning: {record.getMessage()}")


def run(early: Started | None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A locale of plain ASCII is nearly always an unset one, in front of a UTF-8 screen.
            encoding = "utf-8" if codecs.lookup(stream.encoding).name == "ascii" else None
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    logger.addHandler(_Warnings(logging.WARNING))
    with suppress(OSError, ValueError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    try:
        app(prog_name="spec27", obj=early)
    except Spec27Error as error:
        output.error(str(error))
        sys.exit(2 if isinstance(error, ConfigError) else 3)
    finally:
        if early is not None:
            early.socket.close()
            early.process.wait()
