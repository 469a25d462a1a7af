"""Load a spec's Python checks and users, without ever loading one of its agents in the host."""

import os

from spec27_host.engine.user_code.functions import Functions
from spec27_host.neighbours import imports_of
from spec27_host.records.errors import ConfigError
from spec27_host.specs.model import Spec


def load_functions(spec: Spec, *, with_users: bool = True) -> Functions:
    """Load the Python checks and users that a spec names.

    Raises ConfigError if one does not load, or if loading it would run an agent in the host.
    """
    modules = modules_of(spec)
    for agent in spec.agents:
        path = agent.path and os.path.realpath(agent.path)
        if path in spec.files:
            raise ConfigError(
                f"{agent.name} holds both the agent and Python checks, which the agent must not "
                "read. Give the checks a file of their own."
            )
        if path in modules:
            raise ConfigError(
                f"A Python check or user imports {agent.name}, which would run the agent outside "
                "its sandbox. Move what they share to a module of its own."
            )
    named = (case.functions if with_users else case.check_functions for case in spec.checked_cases)
    return Functions(name for names in named for name in names)


def modules_of(spec: Spec) -> list[str]:
    """Return the local modules that a spec's Python checks and users import.

    Their source is read again, because a stored spec's own list may be out of date.
    """
    files = {name.rpartition(":")[0] for case in spec.checked_cases for name in case.functions}
    return sorted({*spec.modules, *(each for file in files for each in imports_of(file))} - files)
