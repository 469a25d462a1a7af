"""Load a spec's Python checks and users, and keep them and its agents apart."""

import os

from spec27_host.neighbours import imports_of
from spec27_host.records.errors import ConfigError
from spec27_host.specs.model import Spec
from spec27_host.user_code.functions import Functions


def load_functions(spec: Spec, *, with_users: bool = True) -> Functions:
    """Raises ConfigError if one does not load, or if loading it would run an agent in the host."""
    modules = modules_of(spec)
    for agent in spec.agents:
        if (path := agent.path and os.path.realpath(agent.path)) in spec.files:
            raise ConfigError(f"{agent.name} holds checks too. Give them a file of their own.")
        if path in modules:
            raise ConfigError(
                f"A Python check or user imports {agent.name}, which would run the agent outside "
                "its sandbox. Move what they share to a module of its own."
            )
    named = (case.functions if with_users else case.check_functions for case in spec.cases)
    return Functions(name for names in named for name in names)


def modules_of(spec: Spec) -> list[str]:
    """The modules that its Python imports now, which a stored spec's own list may lack."""
    files = {name.rpartition(":")[0] for case in spec.cases for name in case.functions}
    found = [imports for imports in map(imports_of, files) if not imports.changes_path]
    return sorted({*spec.modules, *(file for imports in found for file in imports.files)} - files)
