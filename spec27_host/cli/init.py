"""`spec27 init`."""

import shlex
from typing import Any

from spec27_host.cli import output
from spec27_host.cli.agent_options import AGENT_OPTIONS
from spec27_host.cli.flags import argument, option

_AGENT_HELP = (
    "The agent, as a file, FILE:FUNCTION, MODULE:FUNCTION or a URL. "
    "[default: the agent that is found in the current folder]"
)


def init(
    agent: str | None = argument("[AGENT]", _AGENT_HELP, default=None),
    file: str | None = option(
        "FILE", "Write the spec to this file. [default: AGENT.spec27.yaml]", "--output"
    ),
    options: dict[str, Any] = AGENT_OPTIONS,
) -> None:
    """Write a first spec for an agent.

    A spec is a YAML file of test cases, for `spec27 run`. This command does not run the agent, and
    overwrites no file.
    """
    from spec27_host.authoring.first_spec import write_first_spec

    spec = write_first_spec(agent, options, file)
    output.show([(f"Wrote {spec.path}.", None), *((note, "yellow") for note in spec.notes)])
    output.show([(f"Then: spec27 run {shlex.quote(str(spec.path))}", None)])
