"""`spec27 registry`."""

import shlex
from typing import Annotated

import typer

from spec27_host import registry
from spec27_host.cli import flags, output

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Starter agents to copy.")


@app.command("list")
def list_starters(as_json: flags.Json = False) -> None:
    """List the starters."""
    starters = registry.starters()
    if as_json:
        output.print_json([starter._asdict() for starter in starters])
    else:
        output.show((f"{starter.name:<15}{starter.description}", None) for starter in starters)


@app.command()
def copy(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name from `registry list`.")],
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="The copy's name.")] = None,
) -> None:
    """Copy a starter and its spec. Nothing is overwritten."""
    agent, spec = registry.copy(name, file)
    wrote = f"Wrote {agent} and {spec}. The top of the first says what it needs."
    output.show([(wrote, None), (f"Then: spec27 run {shlex.quote(str(spec))}", None)])
