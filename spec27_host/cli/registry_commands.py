"""`spec27 registry`."""

import shlex
from typing import Annotated

import typer

from spec27_host.authoring import registry
from spec27_host.cli import flags, output

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="List and copy the starter agents that come with Spec27.",
)


@app.command("list")
def list_starters(as_json: flags.Json = False) -> None:
    """List the starter agents."""
    starters = registry.starters()
    if as_json:
        output.print_json([starter._asdict() for starter in starters])
    else:
        output.show((f"{starter.name:<15}{starter.description}", None) for starter in starters)


@app.command()
def copy(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME", help="The starter to copy, as `spec27 registry list` names it."
        ),
    ],
    file: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE]",
            help="Write the agent to this file. [default: the starter's own file name]",
        ),
    ] = None,
) -> None:
    """Copy a starter agent and its spec. No file is overwritten."""
    agent, spec = registry.copy(name, file)
    wrote = f"Wrote {agent} and {spec}. The top of the agent's file says what it needs."
    output.show([(wrote, None), (f"Then: spec27 run {shlex.quote(str(spec))}", None)])
