"""Remedies for an import that fails because of where the agent lies in its project."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from spec27._python.layout import relative_import_depth
from spec27_host.runtime.agent import Agent, folder_of, interpreter_of, was_given, world_of
from spec27_host.runtime.interpreter import project_folders
from spec27_host.runtime.sessions.protocol import Raised
from spec27_host.runtime.source_code import text_of
from spec27_host.warden.policy.paths import is_within

_PIP_NAMES = {"dotenv": "python-dotenv", "yaml": "pyyaml"}
# Node names a package by its path if it finds the folder, and cannot read what is in it.
_NO_PACKAGE = re.compile(r"Cannot find (?:package|module) '(?:/.*/node_modules/)?(@?\w[\w./-]*)'")
_UV_CACHE = re.compile(r".*/archive-v\d+(?=/)")


def for_import(agent: Agent, error: Raised) -> str | None:
    """Return a hint if the error is a failed import."""
    if agent.node:
        package = _NO_PACKAGE.match(error.message)
        return _missing_package(agent, package[1]) if package else None
    if error.type == "ImportError" and error.message.startswith("attempted relative import"):
        return _relative_import(agent)
    module = re.match(r"No module named '(\w+)", error.message)
    if error.type == "ModuleNotFoundError" and module:
        is_top_level = error.message[module.end()] == "'"
        return _missing_module(agent, module[1]) if is_top_level else None
    return None


def hidden_module(path: str) -> str:
    """Return the hint for a Python module that the sandbox keeps from the agent."""
    is_in_a_package = os.path.exists(f"{os.path.dirname(path)}/__init__.py")
    shared = os.path.dirname(path) if is_in_a_package else path
    return (
        f"The sandbox keeps {path} from the agent. If that is because a check or a service imports "
        "it, and it gives nothing away, share it, with allow_read in that spec or with: "
        f"--allow-read {shlex.quote(shared)}"
    )


def uv_cache_of(path: str) -> str | None:
    """Return the folder of uv's cache that holds unpacked packages, if a real path is in it."""
    cache = _UV_CACHE.match(path)
    return cache[0] if cache else None


def _missing_module(agent: Agent, name: str) -> str:
    world = world_of(agent)
    hidden = [*agent.hide, *(world.withheld if world else [])]
    for module in {str(folder / name) for folder in (agent.path.parent, folder_of(agent))}:
        for path in map(str, hidden):
            if path == f"{module}.py" or is_within(path, module):
                return hidden_module(path)
    for project, place in _places_to_import_from(agent):
        if os.path.isfile(place / f"{name}.py") or any((place / name).glob("*.py")):
            root = project if folder_of(agent).is_relative_to(project) else folder_of(agent)
            flags = [] if root == agent.root else [f"--root {shlex.quote(str(root))}"]
            if place not in (root, root / "src"):
                flags.append(f"--env PYTHONPATH={shlex.quote(str(place))}")
            if flags:
                return f"{name} is in {place}. To let the agent import it, add: {' '.join(flags)}"
    for project in project_folders(folder_of(agent)):
        if (project / "uv.lock").exists() and not was_given(agent, "python"):
            return f"Install the project's packages into its .venv: uv sync (in {project})."
    return (
        f"Install the package that provides it ({shlex.quote(str(interpreter_of(agent)))} -m pip "
        f"install {_PIP_NAMES.get(name, name)}), or choose another interpreter with --python."
    )


def _places_to_import_from(agent: Agent) -> Iterator[tuple[Path, Path]]:
    """Yield each folder around the agent, with each place in it that may be on `sys.path`."""
    source = text_of(agent.path)
    lines = [line for line in source.splitlines() if "sys.path" in line]
    named = [word for line in lines for word in re.findall(r"""["'/](\w[\w-]*)/?["']""", line)]
    for project in project_folders(agent.path.parent):
        if project.name:  # The file system's root is no project.
            for inner in dict.fromkeys(["", "src", *named]):
                yield project, project / inner


def _relative_import(agent: Agent) -> str | None:
    outside = agent.path.parents[max(1, relative_import_depth(str(agent.path))) :]
    root = next((folder for folder in outside if not os.path.isfile(folder / "__init__.py")), None)
    if root is None or root == agent.root:
        return None
    return f"To load the agent as part of its package, add: --root {shlex.quote(str(root))}"


def _missing_package(agent: Agent, name: str) -> str:
    package = "/".join(name.split("/")[: 2 if name.startswith("@") else 1])
    for project in agent.path.parents:
        link = project / "node_modules" / package
        if os.path.islink(link) and os.path.isdir(link):
            target = Path(os.path.realpath(link))
            if target.is_relative_to(project) and not target.is_relative_to(folder_of(agent)):
                flag = f"--root {shlex.quote(str(project))}"
            else:
                flag = f"--allow-read {shlex.quote(str(target))}"
            return f"{package} is a link to {target}. To let the agent import it, add: {flag}"
    return f"Install it beside the agent: npm install {package} (in {agent.path.parent})."
