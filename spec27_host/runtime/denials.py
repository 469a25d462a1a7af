"""Describe what the sandbox denied, and the option that allows it.

`warden/supervisor/denials.py` lists the causes.
"""

import os
import shlex
import shutil
import time
from typing import Literal

from spec27_host.records.transcript import DeniedStep
from spec27_host.runtime.agent import Agent, folder_of, interpreter_of
from spec27_host.runtime.environment import base_environment
from spec27_host.runtime.import_hints import hidden_module, uv_cache_of
from spec27_host.runtime.protocol import Lookup
from spec27_host.warden.policy.paths import is_within

Action = Literal["read", "write", "run", "connect"]

NO_SHARED_MEMORY = (
    "The sandbox withholds /dev/shm, which multiprocessing needs, because without user "
    "namespaces all conversations would share it. Use threads, or accept that with "
    "--allow-write /dev/shm."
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
    """None if the action would have failed outside the sandbox too."""
    hint: str | None
    if cause in _FIXED_HINTS:
        target, hint = target or "the network", _FIXED_HINTS[cause]
    elif cause == "host":
        target, hint = _refused_host(target, lookup)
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
        hint = for_answer(target)
    else:
        hint = for_write(agent, target) if action == "write" else for_read(agent, target)
    if hint is None:
        return None
    return DeniedStep(
        source="observed", started=time.time(), action=action, target=target, hint=hint
    )


def _refused_host(destination: str, lookup: Lookup | None) -> tuple[str, str]:
    """The host and port, by name if the agent has just looked one up, and the hint."""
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
    """For a program that is on the host's PATH and not on the sandbox's."""
    usual = agent.env.get("PATH") or base_environment(interpreter_of(agent))["PATH"]
    program = shutil.which(name)
    if program is None or shutil.which(name, path=usual):
        return None
    return (
        f"The sandbox has its own PATH, which does not lead to {program}. Add: "
        f"--env PATH={shlex.quote(f'{usual}:{os.path.dirname(program)}')} "
        f"--allow-read {shlex.quote(os.path.realpath(program))}"
    )


def for_home(agent: Agent, path: str) -> str:
    """For a file of the real home folder, which the agent looked for in its own."""
    real = os.path.realpath(path)
    is_allowed = any(is_within(real, str(place)) for place in agent.allow_read)
    read = "" if is_allowed else f" --allow-read {shlex.quote(real)}"
    return (
        "In the sandbox, HOME is an empty folder of the conversation's own. "
        f"To use {real}, add: --env HOME={shlex.quote(os.path.expanduser('~'))}{read}"
    )


def for_hidden(path: str) -> str:
    return (
        f"The sandbox leaves {path} out, like every hidden entry at the top of the agent's folder. "
        f"To show it, add: --allow-read {shlex.quote(path)}"
    )


def for_answer(path: str) -> str:
    if path.endswith(".py"):
        return hidden_module(path)
    return f"The sandbox keeps {path} from the agent: it holds answers or others' work."


def for_read(agent: Agent, path: str) -> str:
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
        return _shares_a_folder_with_answers(path)
    return (
        f"The sandbox refused access to {path}. To read it, add: --allow-read {shlex.quote(path)}"
    )


def for_write(agent: Agent, path: str) -> str:
    if is_within(path, "/dev/shm"):
        return NO_SHARED_MEMORY
    if any(is_within(path, str(place)) for place in agent.allow_write):
        return _shares_a_folder_with_answers(path)
    # The folder, since a database or a log makes other files beside its own.
    flag = f"--allow-write {shlex.quote(os.path.dirname(path))}"
    if is_within(path, str(folder_of(agent))):
        return (
            f"The sandbox refused to change {path}. A relative path leads to the conversation's "
            f"private copy. To change the real file, for all conversations, add: {flag}"
        )
    return f"The sandbox refused to change {path}. To allow that, add: {flag}"


def _for_link(path: str) -> str:
    return (
        f"The real {path} is unchanged: the agent replaced or deleted only the link to it in its "
        "private copy. Write the file in place, or put it in a subfolder and --allow-write that."
    )


def _for_crowded_folder(agent: Agent, path: str) -> str:
    if any(is_within(path, str(place)) for place in agent.allow_write):
        return _shares_a_folder_with_answers(path)
    folder = os.path.dirname(path)
    return (
        f"The sandbox refused to change {path}. Use a relative path or TMPDIR, or a folder of its "
        f"own with --allow-write. {folder} also holds specs, results or scratch folders, so new "
        "files there cannot be read back or deleted. If it needs neither, add: "
        f"--allow-write {shlex.quote(folder)}"
    )


def _shares_a_folder_with_answers(path: str) -> str:
    return (
        f"The sandbox cannot open all of {os.path.dirname(path)}, because it also holds specs, "
        "results or scratch folders. Give the agent a folder of its own, with --allow-write."
    )
