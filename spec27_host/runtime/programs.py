"""Find the programs that an agent may start, although they are not among the system's own."""

import os
import shutil
from contextlib import suppress

from spec27_host.records.errors import ConfigError
from spec27_host.runtime.endpoint import words_of
from spec27_host.runtime.interpreter import find_node

_OF_NODE = ("node", "npm", "npx")


def beyond(path: str, command: str | list[str] | None) -> tuple[list[str], str]:
    """Return such programs from the host's PATH, and the agent's `path` with their folders added.

    They are Node and uv, which start most MCP servers, and the program that a `command` names.
    """
    own, *system = folders = path.split(":")
    first = words_of(command)[0] if command else ""
    node = shutil.which("node")
    if first in _OF_NODE:
        with suppress(ConfigError):  # The command will say that it is missing.
            node = str(find_node(None))
    programs, before, after = [], [], []
    # The rest of Node's folder is its installation, so it may come before the system's older Node.
    if node and os.path.dirname(node) not in folders and _is_installed_there(node):
        programs, before = [node], [os.path.dirname(node)]
    for name in {"uv", first} - {"", *_OF_NODE}:
        found = shutil.which(name, path=":".join(system)) or shutil.which(name)
        if found and "/" not in name and not shutil.which(name, path=own):
            programs.append(os.path.abspath(found))  # One of the system's may be a link, too.
            after.append(os.path.dirname(programs[-1]))
    return sorted(programs), ":".join(dict.fromkeys([own, *before, *system, *sorted(after)]))


def _is_installed_there(node: str) -> bool:
    return os.path.isdir(f"{os.path.dirname(os.path.dirname(node))}/lib/node_modules")
