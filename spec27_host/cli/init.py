"""`spec27 init`."""

import shlex
from typing import Annotated, Any

import typer

from spec27_host.cli import output
from spec27_host.cli.agent_options import with_agent_options

_AGENT_HELP = (
    "The agent, as a file, FILE:FUNCTION, MODULE:FUNCTION or a URL. "
    "[default: the agent that is found in the current folder]"
)


@with_agent_options
def init(
    agent: Annotated[
        str | None, typer.Argument(metavar="[AGENT]", help=_AGENT_HELP, show_default=False)
    ] = None,
    file: Annotated[
        str | None,
        typer.Option(
            "--output",
            metavar="FILE",
            help="Write the spec to this file. [default: AGENT.spec27.yaml]",
        ),
    ] = None,
    *,
    options: dict[str, Any],
) -> None:
    """Write a first spec for an agent.

    A spec is a YAML file of test cases, for `spec27 run`. This command does not run the agent, and
    overwrites no file.
    """
    from spec27_host.authoring.first_spec import write_first_spec

    spec = write_first_spec(agent, options, file)
    output.show([(f"Wrote {spec.path}.", None), *((note, "yellow") for note in spec.notes)])
    output.show([(f"Then: spec27 run {shlex.quote(str(spec.path))}", None)])
