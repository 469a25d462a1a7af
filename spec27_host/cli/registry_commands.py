"""`spec27 registry`."""

import shlex

from spec27_host.authoring import registry
from spec27_host.cli import flags, output
from spec27_host.cli.flags import argument

app = flags.subcommands("List and copy the starter agents that come with Spec27.")


@app.command("list")
def list_starters(as_json: bool = flags.JSON) -> None:
    """List the starter agents."""
    starters = registry.starters()
    lines = [f"{starter.name:<15}{starter.description}" for starter in starters]
    output.answer(as_json, [starter._asdict() for starter in starters], lines)


@app.command()
def copy(
    name: str = argument("NAME", "The starter to copy, as `spec27 registry list` names it."),
    file: str | None = argument(
        "[FILE]",
        "Write the agent to this file. [default: the starter's own file name]",
        default=None,
    ),
) -> None:
    """Copy a starter agent and its spec. No file is overwritten."""
    agent, spec = registry.copy(name, file)
    wrote = f"Wrote {agent} and {spec}. The top of the agent's file says what it needs."
    output.show([(wrote, None), (f"Then: spec27 run {shlex.quote(str(spec))}", None)])
