"""Pack an agent's options and the files that it may read, and unpack them on a node."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from spec27_host.records.errors import ConfigError
from spec27_host.runtime.agent import (
    Agent,
    apps_of,
    folder_of,
    interpreter_of,
    name_of,
    options_of,
    secrets_of,
)
from spec27_host.runtime.opening import Opening
from spec27_host.runtime.sessions.request import Request
from spec27_host.runtime.worlds.services import SERVICE_OPTIONS
from spec27_host.warden.policy.paths import is_within
from spec27_host.warden.policy.promises import Refused
from spec27_host.warden.policy.view import View
from spec27_host.warden.recipe import Recipe

_MAX_MEGABYTES = 256
_MACHINE_SPECIFIC_FOLDERS = ("/proc", "/sys", "/dev")


class AgentBundle(NamedTuple):
    """All that a node needs to run an agent. Paths are as they are on the run's machine."""

    path: str
    options: dict[str, Any]
    folders: list[str]
    files: dict[str, tuple[int, bytes]]
    """The mode and the content of each file."""
    links: dict[str, str]
    """The target of each symbolic link."""
    services: dict[str, "AgentBundle"]
    """The services, by origin. Each is unpacked apart from the agent, which must not read it."""

    def __repr__(self) -> str:
        return f"AgentBundle({self.path!r})"  # It holds secrets.


def pack(agent: Agent) -> AgentBundle:
    """Collect an agent's options and files. Raises ConfigError if they cannot be sent."""
    time_zone = {"TZ": os.environ["TZ"]} if "TZ" in os.environ else {}
    options = options_of(agent) | {"env": time_zone | agent.env | secrets_of(agent).required()}
    if agent.database:  # A node's variables are not the run's.
        options["database"] = agent.database | {"url": Request(Opening(agent)).database_url}
    try:
        view = View(Recipe(Request(Opening(agent)).recipe), f"{agent.path}/no-scratch")
    except Refused as refusal:
        raise ConfigError(str(refusal)) from None
    # A node may have the original answer files too, and --allow-read would let the agent read them.
    options["hide"] = sorted(path for path in view.answers if "no-scratch" not in path)
    environment = interpreter_of(agent).parent.parent
    if environment.name == ".venv" and interpreter_of(agent).parent != Path(sys.executable).parent:
        # Only the interpreter in the agent's own .venv has the agent's packages.
        options["python"] = str(interpreter_of(agent))
    bundle = AgentBundle(str(agent.path), options, folders=[], files={}, links={}, services={})
    size = 0
    for path in _readable(agent, view):
        if view.is_writable(path):
            bundle.links[path] = path  # Writes must reach the real path, and not a copy.
        elif os.path.islink(path):
            bundle.links[path] = os.path.realpath(path)
        elif os.path.isdir(path):
            bundle.folders.append(path)
        elif os.path.isfile(path) and os.access(path, os.R_OK):
            status = os.stat(path)
            size += status.st_size
            if size > _MAX_MEGABYTES * 2**20:
                raise ConfigError(
                    f"{name_of(agent)} may read over {_MAX_MEGABYTES} MB, the most that is sent "
                    "to a node. Give it a folder of its own, or --hide what it does not need."
                )
            bundle.files[path] = (status.st_mode & 0o777, Path(path).read_bytes())
    _add_placeholders(bundle, view)
    bundle.services.update({str(origin): pack(app) for origin, app in apps_of(agent).items()})
    return bundle


def _add_placeholders(bundle: AgentBundle, view: View) -> None:
    """Add an empty file or folder for each hidden entry, so that a node can report its denial."""
    for name in view.entries(view.folder):
        path = os.path.join(view.folder, name)
        is_sent = path in bundle.links or any(is_within(p, path) for p in view.granted)
        if not (view.is_visible(path) or view.is_answer_file(path) or is_sent or name == ".venv"):
            if os.path.isdir(path):
                bundle.folders.append(path)
            else:
                bundle.files[path] = (0o600, b"")


def _readable(agent: Agent, view: View) -> Iterator[str]:
    """Yield each path that the agent may read, except its interpreter's environment."""
    pending = [view.folder, *view.recipe.allow_read]
    if agent.node:  # Node.js looks for packages in every folder above the agent's.
        for above in folder_of(agent).parents:
            pending += [str(above / name) for name in ("node_modules", "package.json")]
    seen = {str(interpreter_of(agent).parent.parent)} - {view.folder}
    while pending:
        path = pending.pop()
        if path in seen or any(is_within(path, place) for place in _MACHINE_SPECIFIC_FOLDERS):
            continue
        seen.add(path)
        is_inside_writable = any(
            path != place and is_within(path, place) for place in view.recipe.allow_write
        )
        if is_inside_writable and path == view.folder:
            pending += view.recipe.allow_write
        elif view.is_visible(path) and not is_inside_writable:
            yield path
            if os.path.isdir(path) and not (os.path.islink(path) or view.is_writable(path)):
                pending += [os.path.join(path, name) for name in view.entries(path)]


def unpack(bundle: AgentBundle, root: str) -> Agent:
    """Write the files beneath `root`, and return the agent that uses the copies.

    Each service's files go beside that folder, in `root`-0, `root`-1 and so on.
    """
    options = _write(bundle, root)
    services = dict(options.get("services", {}))
    for number, (origin, service) in enumerate(bundle.services.items()):
        service_root = f"{root}-{number}"
        own = _write(service, service_root)
        services[origin] = {name: own[name] for name in own.keys() & set(SERVICE_OPTIONS)}
        services[origin]["path"] = service_root + service.path
    options["services"] = services or None
    return Agent(root + bundle.path, **options)


def _write(bundle: AgentBundle, root: str) -> dict[str, Any]:
    """Write a bundle's files beneath `root`, and return the options that refer to the copies.

    Each file keeps its whole path, so relative paths between the files still work.
    """
    sent = {*bundle.folders, *bundle.files}
    for folder in {*bundle.folders, *map(os.path.dirname, [*bundle.files, *bundle.links])}:
        os.makedirs(root + folder, exist_ok=True)
    for path, (mode, content) in bundle.files.items():
        Path(root + path).write_bytes(content)
        os.chmod(root + path, mode)
    for path, target in bundle.links.items():
        os.symlink(root + target if target in sent else target, root + path)
    options = dict(bundle.options)
    named = options.get("allow_read", [])
    options["allow_read"] = [
        *(root + path for path in named if path in sent),
        *filter(os.path.exists, named),
    ]
    for name in options.keys() & {"env_file", "root", "fixture"}:
        options[name] = root + options[name]
    return options
