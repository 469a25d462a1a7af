"""The most that a host will grant to any agent."""

import copy
import inspect
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from spec27_host.records.errors import ConfigError
from spec27_host.runtime import endpoint, options
from spec27_host.runtime.agent import ISOLATIONS, Agent, interpreter_of, name_of
from spec27_host.runtime.bound_secrets import name_in
from spec27_host.runtime.options import PathLike, Paths

# Any other option is refused unless `_excess` has a rule for it, so a new one starts out closed.
_HARMLESS = {
    "env",
    "hide",
    "function",
    "no_preload",
    "rate_limit",
    "trace_reads",
    "observe",
    "token_limit",
    "replay_ignore",
    "repeatable",
}
_LIMITED_BY_ALLOW_READ = {"env_file", "python", "node", "root", "fixture", "services"}


class Ceiling:
    """The most that a `Host` grants to any agent, for running agents that others configure.

        Host(ceiling=Ceiling(timeout=30, memory=512, allow_hosts=["api.openai.com:443"]))

    The keywords have the names and units of `Agent`'s options. A host refuses an agent that asks
    for more, with a ConfigError. An agent that does not set a limit gets the lower of the default
    and the ceiling's value.

    A number that is left out is not capped. Paths, secrets, `keep_scratch` and
    `isolation="process"` are granted only if they are named here. The network is open unless
    `network="none"` or `allow_hosts` is given.
    """

    def __init__(
        self,
        *,
        timeout: float | None = None,
        load_timeout: float | None = None,
        memory: float | None = None,
        disk: float | None = None,
        processes: int | None = None,
        max_message: float | None = None,
        network: Literal["open", "none"] | None = None,
        allow_hosts: Iterable[str] = (),
        allow_read: Paths = (),
        allow_write: Paths = (),
        secrets: Iterable[str] = (),
        isolation: Literal["auto", "strict", "process"] = "auto",
        keep_scratch: bool = False,
        retries: int | None = None,
        restarts: int | None = None,
        max_transcript: float | None = None,
    ) -> None:
        numbers = {
            "timeout": timeout,
            "load_timeout": load_timeout,
            "memory": memory,
            "disk": disk,
            "processes": processes,
            "max_message": max_message,
            "max_transcript": max_transcript,
        }
        self._numbers = {
            name: options.positive(name, value)
            for name, value in numbers.items()
            if value is not None
        }
        self._hosts = options.hosts(allow_hosts)
        network_kind = options.one_of("network", network or "open", ("open", "none"))
        self._open_network = network_kind == "open" and not self._hosts
        self._write = options.real_paths("allow_write", allow_write)
        self._read = options.real_paths("allow_read", allow_read) + self._write
        self._secrets = options.many(secrets)
        self._isolation = options.one_of("isolation", isolation, ISOLATIONS)
        self._keep_scratch = keep_scratch
        self._counts = {"retries": retries, "restarts": restarts}

    def _excess(self, agent: Agent) -> Iterator[str]:
        """Yield a description of each thing that the agent asks for beyond this ceiling."""
        known = _KEYWORDS | _HARMLESS | _LIMITED_BY_ALLOW_READ | set(endpoint.OPTIONS)
        # A URL would let a spec with no code of its own send requests wherever the host can.
        if agent.url and self._open_network:
            yield "a url (the ceiling must limit the network, with allow_hosts)"
        yield from map(options.flag_of, sorted(agent._named - known))
        for name, most in self._numbers.items():
            if name in agent._named and (asked := getattr(agent, name)) > most:
                yield f"{options.flag_of(name)} {asked:g} (at most {most:g})"
        if not self._open_network:
            if "network" in agent._named and agent.network == "open":
                yield "--network open"
            hosts = [entry for entry in agent.allow_hosts if entry not in self._hosts]
            yield from (f"--allow-host {host}:{port}" for host, port in hosts)
        readable = (*self._read, agent.path.parent)
        if agent.root is not None and not _within(agent.root, readable):
            yield f"--root {agent.root}"
        if (world := agent._world) is not None:
            around = (*readable, *filter(None, [agent._spec_folder]))
            yield from (f"the fixture's file {p}" for p in world.readable if not _within(p, around))
            for origin, service in world.apps.items():
                if not _within(service.path.parent, around):
                    yield f"the service's file {service.path}"
                yield from (f"{what} for the service {origin}" for what in self._excess(service))
        yield from (f"--allow-read {p}" for p in agent.allow_read if not _within(p, self._read))
        yield from (f"--allow-write {p}" for p in agent.allow_write if not _within(p, self._write))
        for entry in agent.secrets:
            # A ceiling that names a host lets the key go only there.
            if entry not in self._secrets and name_in(entry) not in self._secrets:
                yield f"--secret {entry}"
        if agent.env_file is not None and not _within(agent.env_file, readable):
            yield f"--env-file {agent.env_file}"
        program, option = interpreter_of(agent), "node" if agent.node else "python"
        is_allowed = str(program) == sys.executable or _within(program.parent, readable)
        if option in agent._named and not is_allowed:
            yield f"--{option} {program}"
        for name, allowed in self._counts.items():
            if allowed is not None and getattr(agent, name) > options.count(name, allowed):
                yield f"--{name} {getattr(agent, name)} (at most {allowed})"
        if agent.isolation == "process" and self._isolation != "process":
            yield "--isolation process"
        if agent.keep_scratch and not self._keep_scratch:
            yield "--keep-scratch"


_KEYWORDS = set(inspect.signature(Ceiling).parameters)


def ceiling_from(keywords: Mapping[str, Any]) -> Ceiling:
    """Make a Ceiling from a mapping. Raises ConfigError for a wrong key or value."""
    if unknown := sorted(map(str, keywords.keys() - _KEYWORDS)):
        known = ", ".join(sorted(_KEYWORDS))
        raise ConfigError(f"A ceiling has no key {unknown[0]}. Its keys are {known}.")
    try:
        return Ceiling(**keywords)
    except TypeError as error:
        raise ConfigError(f"A value of the ceiling has the wrong type: {error}.") from None


def apply_ceiling(ceiling: Ceiling, agent: Agent) -> Agent:
    """Return the agent as it runs under a ceiling. Raises ConfigError if it asks for more."""
    if excess := list(ceiling._excess(agent)):
        raise ConfigError(
            f"{name_of(agent)} asks for more than this host's ceiling allows: "
            f"{'; '.join(excess)}. Ask for less, or have the operator raise the ceiling."
        )
    return _capped(ceiling, agent)


def _capped(ceiling: Ceiling, agent: Agent) -> Agent:
    """Return a copy of the agent, with its limits and those of its services lowered."""
    capped = copy.copy(agent)
    if agent._world is not None:
        capped._world = copy.copy(agent._world)
        capped._world.apps = {o: _capped(ceiling, app) for o, app in agent._world.apps.items()}
    for name, most in ceiling._numbers.items():
        setattr(capped, name, min(getattr(agent, name), most))
    capped._named = agent._named | ceiling._numbers.keys()
    capped._trusted, capped._last_recipe = False, None
    if ceiling._isolation == "strict":
        capped.isolation = "strict"
    if not ceiling._open_network and agent.network == "open":
        capped.network = "none"
    return capped


def check_recordings(
    ceiling: Ceiling, record: str | None, replay: str | None, *, prunes: bool
) -> None:
    """Raise ConfigError if a folder of recordings is outside those that the ceiling permits.

    With `prunes`, recordings are deleted from the `replay` folder, so it must be writable.
    """
    readable = ceiling._write if prunes else ceiling._read
    for folder, permitted in ((record, ceiling._write), (replay, readable)):
        if folder is not None and not _within(folder, permitted):
            raise ConfigError(
                f"The recordings in {folder} are outside the folders that this host's ceiling "
                "allows. Move them, or have the operator raise the ceiling."
            )


def may_read(ceiling: Ceiling, path: PathLike, own_folder: Path) -> bool:
    """Whether a spec in `own_folder` may name this file."""
    return _within(path, (*ceiling._read, own_folder.resolve()))


def _within(path: PathLike, folders: Iterable[Path]) -> bool:
    return any(Path(os.path.realpath(path)).is_relative_to(folder) for folder in folders)
