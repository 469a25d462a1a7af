"""Describe what the sandbox denied, and the option that allows it.

`warden/supervisor/denials.py` lists the causes.
"""

import os
import shlex
import shutil
import time
from pathlib import Path
from typing import Literal

from spec27_host.records.transcript import DeniedStep
from spec27_host.runtime.agent import (
    Agent,
    apps_of,
    folder_of,
    search_path_of,
    world_of,
)
from spec27_host.runtime.entry_point import SUFFIXES
from spec27_host.runtime.interpreter import PROJECT_MARKERS, project_folders
from spec27_host.runtime.sessions.import_hints import hidden_module, uv_cache_of
from spec27_host.runtime.sessions.protocol import Lookup
from spec27_host.warden.policy import cloud_addresses
from spec27_host.warden.policy.paths import is_within

Action = Literal["read", "write", "run", "connect"]

NO_SHARED_MEMORY = (
    "The sandbox withholds /dev/shm, because without user namespaces all conversations would share "
    "it. Use threads or multiprocessing's fork method, or accept that with --allow-write /dev/shm."
)
NO_RENAME = "The sandbox cannot make this rename or hard link. Copy the file, as shutil.move does."
NO_UNIX_SOCKETS = "The sandbox refuses the machine's Unix sockets. Use TCP, or --isolation process."
_FIXED_HINTS = {
    "rename": NO_RENAME,
    "socket": NO_UNIX_SOCKETS,
    "listen": "The sandbox refused to listen on a port. That needs --network open.",
    "network": "The sandbox refused a connection. That needs --network open.",
}
_DNS_PORT = "53"


def step_for(
    agent: Agent, action: Action, target: str, cause: str, lookup: Lookup | None
) -> DeniedStep | None:
    """Return the transcript's step for a denied action, with a hint on how to allow it.

    Returns None if the action would have failed outside the sandbox too.
    """
    hint: str | None
    if cause in _FIXED_HINTS:
        target, hint = target or "the network", _FIXED_HINTS[cause]
    elif cause == "host":
        target, hint = _refused_host(target, lookup)
    elif cause == "metadata":
        target, _ = _refused_host(target, None)
        hint = cloud_addresses.hint_for(target)
    elif cause == "absent":
        target = os.path.basename(target)
        hint = for_absent_program(agent, target)
    elif cause == "home":
        hint = for_home(agent, target)
    elif cause == "hidden":
        hint = for_hidden(target)
    elif cause == "link":
        hint = _for_link(target)
    elif cause == "crowded":
        hint = _for_crowded_folder(agent, target)
    elif cause == "answer":
        hint = for_answer_file(agent, target)
    else:
        hint = for_write(agent, target) if action == "write" else for_read(agent, target)
    if hint is None:
        return None
    return DeniedStep(
        source="observed", started=time.time(), action=action, target=target, hint=hint
    )


def _refused_host(destination: str, lookup: Lookup | None) -> tuple[str, str]:
    """Return the target and the hint for a refused connection.

    The target has the host's name in place of its address if the agent has just looked it up.
    """
    address, _, port = destination.rpartition(":")
    target = f"[{address}]:{port}" if ":" in address else destination
    if lookup is not None and lookup.host != address:
        named = f"{lookup.host}:{lookup.port if lookup.port.isdigit() else 'PORT'}"
        remedy = f"Add --allow-host {named}."
        if port == _DNS_PORT:
            return named, f"The sandbox refused to look up {lookup.host}. {remedy}"
        if lookup.port == port:
            return named, f"The sandbox refused a connection to {named} ({target}). {remedy}"
    return target, f"The sandbox refused a connection to {target}. Add --allow-host {target}."


def for_absent_program(agent: Agent, name: str) -> str | None:
    """Return the hint for a program that is on the host's PATH and not on the sandbox's."""
    usual = search_path_of(agent)
    program = shutil.which(name)
    if program is None or shutil.which(name, path=usual):
        return None
    return (
        f"The sandbox has its own PATH, which does not lead to {program}. Add: "
        f"--env PATH={shlex.quote(f'{usual}:{os.path.dirname(program)}')} "
        f"--allow-read {shlex.quote(os.path.realpath(program))}"
    )


def for_home(agent: Agent, path: str) -> str:
    """Return the hint for a file in the real home folder, which the agent sought in its own."""
    real = os.path.realpath(path)
    is_allowed = any(is_within(real, str(place)) for place in agent.allow_read)
    read = "" if is_allowed else f" --allow-read {shlex.quote(real)}"
    return (
        "In the sandbox, HOME is an empty folder of the conversation's own. "
        f"To use {real}, add: --env HOME={shlex.quote(os.path.expanduser('~'))}{read}"
    )


def for_hidden(path: str) -> str:
    """Return the hint for a dotfile or dot-folder at the top of the agent's folder."""
    return (
        f"The sandbox leaves {path} out, like every hidden entry at the top of the agent's folder. "
        f"To show it, add: --allow-read {shlex.quote(path)}"
    )


def belongs_to_a_service(agent: Agent, path: str) -> bool:
    """Whether a file is withheld from the agent because one of its services uses it."""
    return (world := world_of(agent)) is not None and Path(path) in world.withheld


def for_answer_file(agent: Agent, path: str) -> str:
    """Return the hint for a file that the agent must not read, such as a spec or a service."""
    if any(str(app.path) == path for app in apps_of(agent).values()):
        return f"The sandbox keeps {path} from the agent: it is a service. Call it over HTTP."
    if belongs_to_a_service(agent, path):
        return (
            f"The sandbox keeps {path} from the agent, because a service uses it. If it gives "
            f"nothing away, share it with: --allow-read {shlex.quote(path)}"
        )
    if path.endswith(".py"):
        return hidden_module(path)
    return (
        f"The sandbox keeps {path} from the agent: it may give away what a test expects, "
        "or belong to another conversation."
    )


def for_read(agent: Agent, path: str) -> str:
    """Return the hint for a denied read."""
    if cache := uv_cache_of(path):
        return (
            "This environment's packages are links into uv's cache. To let the agent read them, "
            f"add: --allow-read {shlex.quote(cache)}"
        )
    if is_within(path, "/proc"):
        return (
            f"The sandbox keeps {path} from the agent. --allow-read /proc opens it, "
            "and with it every process's command line."
        )
    if any(is_within(path, str(place)) for place in agent.allow_write):
        return _for_folder_with_answer_files(path)
    is_code = path.endswith(SUFFIXES) or os.path.isfile(f"{path}/__init__.py")
    if is_code and (root := _project_with(agent, path)):
        return (
            f"The sandbox refused access to {path}. To let the agent use its whole project, "
            f"add: --root {shlex.quote(root)}"
        )
    return (
        f"The sandbox refused access to {path}. To read it, add: --allow-read {shlex.quote(path)}"
    )


def for_write(agent: Agent, path: str) -> str:
    """Return the hint for a denied write."""
    if is_within(path, "/dev/shm"):
        return NO_SHARED_MEMORY
    if any(is_within(path, str(place)) for place in agent.allow_write):
        return _for_folder_with_answer_files(path)
    folder = os.path.dirname(path)
    if is_within(str(folder_of(agent)), folder) and folder != str(folder_of(agent)):
        return _for_one_file(path, "holds the agent, whose own files would then be shared")
    if not is_within(path, str(folder_of(agent))) and (root := _project_with(agent, path)):
        return (
            f"The sandbox refused to change {path}. To give each conversation a private copy of "
            f"the whole project, add: --root {shlex.quote(root)}"
        )
    advice = "A relative path or `__file__` would reach a private copy of it. "
    # The folder, since a database or a log makes other files beside its own.
    return (
        f"The sandbox refused to change {path}. "
        f"{advice if is_within(path, str(folder_of(agent))) else ''}"
        f"To let all conversations change the real file, add: --allow-write {shlex.quote(folder)}"
    )


def _project_with(agent: Agent, path: str) -> str | None:
    """Return the folder to suggest for --root, if a path is in the same project as the agent."""
    for folder in project_folders(folder_of(agent)):
        is_marked = any((folder / name).exists() for name in PROJECT_MARKERS)
        is_its_package = str(folder) == os.path.dirname(path) and agent.path.is_relative_to(path)
        is_top = is_marked or (is_its_package and not (folder / "__init__.py").exists())
        if is_top and is_within(path, str(folder)) and folder != folder_of(agent):
            return str(folder)
    return None


def _for_link(path: str) -> str:
    return (
        f"The real {path} is unchanged: the agent replaced or deleted only the link to it in its "
        "private copy. Write the file in place, or put it in a subfolder and --allow-write that."
    )


def _for_crowded_folder(agent: Agent, path: str) -> str:
    """Return the hint for a denied write in a folder that also holds answer files."""
    if any(is_within(path, str(place)) for place in agent.allow_write):
        return _for_folder_with_answer_files(path)
    return _for_one_file(path, "also holds specs, results or scratch folders")


def _for_one_file(path: str, why_not_its_folder: str) -> str:
    """Return a hint to allow writes to one file, when its whole folder should not be allowed."""
    create = "" if os.path.exists(path) else "create it, and "
    return (
        f"The sandbox refused to change {path}. Its folder {why_not_its_folder}. A database needs "
        "a relative path, or a folder of its own with --allow-write. For a plain file such as a "
        f"log, {create}add: --allow-write {shlex.quote(path)}"
    )


def _for_folder_with_answer_files(path: str) -> str:
    return (
        f"The sandbox cannot open all of {os.path.dirname(path)}, because it also holds specs, "
        "results or scratch folders. Have --allow-write name a folder that holds none of those."
    )
