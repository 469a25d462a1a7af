"""`spec27 init`."""

import shlex
from typing import Any

import typer

from spec27_host.cli import output
from spec27_host.cli.agent_options import AGENT_OPTIONS
from spec27_host.cli.flags import argument, option, switch
from spec27_host.cli.interrupts import until_interrupted

_AGENT_HELP = (
    "The agent, as a file, FILE:NAME, MODULE:NAME or a URL. "
    "[default: the agent that is found in the current folder]"
)


def init(
    agent: str | None = argument("[AGENT]", _AGENT_HELP, default=None),
    file: str | None = option(
        "FILE", "Write the spec to this file. [default: AGENT.spec27.yaml]", "--output"
    ),
    no_try: bool = switch("--no-try", "Only write the spec, and do not run the agent."),
    options: dict[str, Any] = AGENT_OPTIONS,
) -> None:
    """Write a first spec for an agent.

    A spec is a YAML file of test cases, for `spec27 run`. This command overwrites no file. It then
    sends the agent one message in a sandbox, and says what the spec still lacks.
    """
    from spec27_host.authoring.first_spec import write_first_spec

    spec = write_first_spec(agent, options, file)
    output.show([(f"Wrote {spec.path}.", None), *((note, "yellow") for note in spec.notes)])
    lines: list[tuple[str, str | None]] = []

    async def try_it() -> None:
        from spec27_host.authoring.first_spec.trial import try_one_turn

        works, found = await try_one_turn(spec.path)
        lines.extend((line, None if works else "yellow") for line in found)

    if not no_try and (status := until_interrupted(try_it)):
        raise typer.Exit(status)
    output.show([*lines, (f"Then: spec27 run {shlex.quote(str(spec.path))}", None)])
