"""Remedies for errors that come of running in a sandbox, which the agent's error cannot name."""

import os
import re
import shlex

from spec27_host.runtime.agent import Agent
from spec27_host.runtime.protocol import Raised

# Libraries look for these as a matter of course, and do well without them.
_ROUTINE = re.compile(
    r"_.*|PYTHON.*|LC_.*|XDG_.*|PYTEST_.*|.*COLOR.*|TERM.*|LANGUAGE|COLUMNS|LINES|USER|LOGNAME"
    r"|SHELL|PWD|TMP|TEMP|TMPDIR|HOME|PATH|EDITOR|PAGER|DISPLAY|CI|VIRTUAL_ENV|CONDA_.*"
)
_PIP_NAMES = {"dotenv": "python-dotenv", "yaml": "pyyaml"}


def for_error(agent: Agent, error: Raised, given: set[str]) -> str | None:
    found = [_missing_module(agent, error), _missing_variables(error, given), _no_input(error)]
    return " ".join(filter(None, found)) or None


def _missing_module(agent: Agent, error: Raised) -> str | None:
    match = re.match(r"No module named '(\w+)'", error.message)
    if error.type != "ModuleNotFoundError" or match is None:
        return None
    package = _PIP_NAMES.get(match[1], match[1])
    return (
        f"Install the package that provides it ({shlex.quote(str(agent.python))} -m pip install "
        f"{package}), or choose another interpreter with --python."
    )


def _missing_variables(error: Raised, given: set[str]) -> str | None:
    if error.type in ("SyntaxError", "ModuleNotFoundError"):
        return None
    named = set(re.findall(r"\b[A-Z][A-Z0-9_]{2,}\b", error.message))
    looked_for = {name for name in error.missed_variables if not _ROUTINE.fullmatch(name)}
    # A library that copied the environment never looked the name up, but its message has it.
    wanted = looked_for | {name for name in named if "_" in name or name in error.missed_variables}
    withheld = sorted(name for name in wanted - given if os.environ.get(name))[:5]
    if not withheld:
        return None
    flags = " ".join(f"--secret {name}" for name in withheld)
    return (
        f"The agent looked for {', '.join(withheld)}, which is set here but was not passed to it. "
        f"Add {flags} (or --env NAME=value for what is no secret)."
    )


def _no_input(error: Raised) -> str | None:
    if error.type == "BdbQuit":
        return "To debug, call breakpoint() in an interactive `spec27 try --isolation process`."
    if error.type == "EOFError" and "input(" in error.traceback:
        return (
            "An agent's standard input is empty: the user's message is the argument of process. "
            'Put any input() loop under `if __name__ == "__main__":`.'
        )
    return None
