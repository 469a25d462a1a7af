"""An agent as it travels: the files that it may read, and its options."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from spec27_host.records.errors import ConfigError
from spec27_host.runtime.agent import (
    Agent,
    folder_of,
    interpreter_of,
    named_secrets,
    options_of,
    world_of,
)
from spec27_host.runtime.request import Request
from spec27_host.runtime.services import SERVICE_OPTIONS
from spec27_host.warden.policy.paths import is_within
from spec27_host.warden.policy.promises import Refused
from spec27_host.warden.policy.view import View
from spec27_host.warden.recipe import Recipe

_MAX_MEGABYTES = 256
_EACH_MACHINES_OWN = ("/proc", "/sys", "/dev")


class Parcel(NamedTuple):
    path: str
    options: dict[str, Any]
    folders: list[str]
    files: dict[str, tuple[int, bytes]]
    links: dict[str, str]
    services: dict[str, "Parcel"]
    """By origin. Each is unpacked apart from the agent, which must not read it."""

    def __repr__(self) -> str:
        return f"Parcel({self.path!r})"  # It holds secrets.


def pack(agent: Agent) -> Parcel:
    time_zone = {"TZ": os.environ["TZ"]} if "TZ" in os.environ else {}
    options = options_of(agent) | {"env": time_zone | agent.env | named_secrets(agent)}
    try:
        view = View(Recipe(Request(agent).recipe), f"{agent.path}/no-scratch")
    except Refused as refusal:
        raise ConfigError(str(refusal)) from None
    # A node may have the originals too, and --allow-read opens those.
    options["hide"] = sorted(path for path in view.answers if "no-scratch" not in path)
    environment = interpreter_of(agent).parent.parent
    if environment.name == ".venv" and interpreter_of(agent).parent != Path(sys.executable).parent:
        options["python"] = str(interpreter_of(agent))  # No other has the agent's packages.
    parcel, size = Parcel(str(agent.path), options, [], {}, {}, {}), 0
    for path in _readable(agent, view):
        if view.is_writable(path):
            parcel.links[path] = path  # What is written must reach the real one.
        elif os.path.islink(path):
            parcel.links[path] = os.path.realpath(path)
        elif os.path.isdir(path):
            parcel.folders.append(path)
        elif os.path.isfile(path) and os.access(path, os.R_OK):
            status = os.stat(path)
            if (size := size + status.st_size) > _MAX_MEGABYTES * 2**20:
                raise ConfigError(
                    f"{agent.path.name} may read over {_MAX_MEGABYTES} MB, the most that is sent "
                    "to a node. Give it a folder of its own, or --hide what it does not need."
                )
            parcel.files[path] = (status.st_mode & 0o777, Path(path).read_bytes())
    _add_stand_ins(parcel, view)
    if (world := world_of(agent)) is not None:
        parcel.services.update({str(origin): pack(app) for origin, app in world.apps.items()})
    return parcel


def _add_stand_ins(parcel: Parcel, view: View) -> None:
    """Empty ones for the hidden entries, so that a node can tell when the agent misses one."""
    for name in view.entries(view.folder):
        path = os.path.join(view.folder, name)
        is_sent = path in parcel.links or any(is_within(p, path) for p in view.granted)
        if not (view.is_visible(path) or view.is_answer(path) or is_sent or name == ".venv"):
            if os.path.isdir(path):
                parcel.folders.append(path)
            else:
                parcel.files[path] = (0o600, b"")


def _readable(agent: Agent, view: View) -> Iterator[str]:
    pending = [view.folder, *view.recipe.allow_read]
    for above in folder_of(agent).parents if agent.node else ():
        pending += [str(above / name) for name in ("node_modules", "package.json")]
    seen = {str(interpreter_of(agent).parent.parent)} - {view.folder}
    while pending:
        path = pending.pop()
        if path in seen or any(is_within(path, place) for place in _EACH_MACHINES_OWN):
            continue
        seen.add(path)
        is_inner = any(
            path != place and is_within(path, place) for place in view.recipe.allow_write
        )
        if is_inner and path == view.folder:
            pending += view.recipe.allow_write
        elif view.is_visible(path) and not is_inner:
            yield path
            if os.path.isdir(path) and not (os.path.islink(path) or view.is_writable(path)):
                pending += [os.path.join(path, name) for name in view.entries(path)]


def unpack(parcel: Parcel, root: str) -> Agent:
    """Each path goes beneath `root`, or for a service beneath `root`, a dash and a number."""
    options = _write(parcel, root)
    services = dict(options.get("services", {}))
    for number, (origin, service) in enumerate(parcel.services.items()):
        own = _write(service, place := f"{root}-{number}")
        services[origin] = {name: own[name] for name in own.keys() & set(SERVICE_OPTIONS)}
        services[origin]["path"] = place + service.path
    options["services"] = services or None
    return Agent(root + parcel.path, **options)


def _write(parcel: Parcel, root: str) -> dict[str, Any]:
    """Relative paths still lead to each other. Returns the options that go with the copy."""
    sent = {*parcel.folders, *parcel.files}
    for folder in {*parcel.folders, *map(os.path.dirname, [*parcel.files, *parcel.links])}:
        os.makedirs(root + folder, exist_ok=True)
    for path, (mode, content) in parcel.files.items():
        Path(root + path).write_bytes(content)
        os.chmod(root + path, mode)
    for path, target in parcel.links.items():
        os.symlink(root + target if target in sent else target, root + path)
    options = dict(parcel.options)
    named = options.get("allow_read", [])
    options["allow_read"] = [
        *(root + path for path in named if path in sent),
        *filter(os.path.exists, named),
    ]
    for name in options.keys() & {"env_file", "root", "fixture"}:
        options[name] = root + options[name]
    return options
