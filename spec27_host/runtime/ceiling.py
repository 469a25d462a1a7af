"""The most that a host will grant to any agent."""

import copy
import inspect
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from spec27_host.records.errors import ConfigError
from spec27_host.runtime import options
from spec27_host.runtime.agent import OPTIONS, Agent, interpreter_of, is_deployed, name_of
from spec27_host.runtime.bound_secrets import name_in
from spec27_host.runtime.options import PathLike, Paths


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
        given = locals().copy()
        self._most: dict[str, Any] = {}
        """The keywords that have a value, in the form in which an agent holds its options."""
        for name, keyword in _KEYWORDS.items():
            if isinstance(OPTIONS[name], options.Number) and given[name] is not None:
                self._most[name] = options.positive(name, given[name])
            elif given[name] is not None or keyword.default is not None:
                self._most[name] = OPTIONS[name].check(given[name])
        self._most["allow_read"] += self._most["allow_write"]
        self._open_network = network != "none" and not self._most["allow_hosts"]

    def _excess(self, agent: Agent) -> Iterator[str]:
        """Yield a description of each thing that the agent asks for beyond this ceiling."""
        own_folder = agent._spec_folder if agent.command else agent.path.parent
        readable = (*self._most["allow_read"], *filter(None, [own_folder]))
        for name in (name for name in OPTIONS if name in agent._named):
            option, asked, most = OPTIONS[name], getattr(agent, name), self._most.get(name)
            match option.ceiling:
                case "refused":
                    yield option.flag
                case "at most" if most is not None and asked > most:
                    yield f"{option.flag} {asked:g} (at most {most:g})"
                case "listed" if not (name == "allow_hosts" and self._open_network):
                    allowed = option.to_plain(most)
                    # A secret is NAME@HOST or NAME. A ceiling that names a host allows only that.
                    more = (e for e in option.to_plain(asked) if not {e, name_in(e)} & {*allowed})
                    yield from (f"{option.flag} {entry}" for entry in more)
                case "within":
                    yield from (f"{option.flag} {p}" for p in asked if not _within(p, most or ()))
                case "beside" if asked and not _within(asked, readable):
                    yield f"{option.flag} {asked}"
        yield from self._excess_by_own_rules(agent, readable)

    def _excess_by_own_rules(self, agent: Agent, readable: tuple[Path, ...]) -> Iterator[str]:
        # A URL would let a spec with no code of its own send requests wherever the host can.
        if is_deployed(agent) and self._open_network:
            yield "a url (the ceiling must limit the network, with allow_hosts)"
        if not self._open_network:
            beyond = [host for host in agent.live_hosts if host not in self._most["allow_hosts"]]
            yield from (f"--live-host {host}" for host in OPTIONS["live_hosts"].to_plain(beyond))
        if "network" in agent._named and agent.network == "open" and not self._open_network:
            yield "--network open"
        around = (*readable, *filter(None, [agent._spec_folder]))
        fixture_files = agent._world.readable if agent._world else []
        yield from (f"the fixture's file {p}" for p in fixture_files if not _within(p, around))
        for origin, service in agent._apps.items():
            if not _within(service.path.parent, around):
                yield f"the service's file {service.path}"
            yield from (f"{what} for the service {origin}" for what in self._excess(service))
        program, option = interpreter_of(agent), "node" if agent.node else "python"
        is_allowed = str(program) == sys.executable or _within(program.parent, readable)
        if option in agent._named and not is_allowed:
            yield f"--{option} {program}"
        if agent.isolation == "process" and self._most.get("isolation") != "process":
            yield "--isolation process"
        if agent.keep_scratch and not self._most.get("keep_scratch"):
            yield "--keep-scratch"


_KEYWORDS = inspect.signature(Ceiling).parameters


def ceiling_from(keywords: Mapping[str, Any]) -> Ceiling:
    """Make a Ceiling from a mapping. Raises ConfigError for a wrong key or value."""
    if unknown := sorted(map(str, keywords.keys() - _KEYWORDS.keys())):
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
    capped._apps = {origin: _capped(ceiling, app) for origin, app in agent._apps.items()}
    numbers = [name for name in ceiling._most if OPTIONS[name].ceiling == "at most"]
    for name in numbers:
        setattr(capped, name, min(getattr(agent, name), ceiling._most[name]))
    capped._named = agent._named.union(numbers)
    capped._trusted, capped._last_recipe = False, None
    if ceiling._most.get("isolation") == "strict":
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
    for folder, is_written in ((record, True), (replay, prunes)):
        permitted = ceiling._most["allow_write" if is_written else "allow_read"]
        if folder is not None and not _within(folder, permitted):
            raise ConfigError(
                f"The recordings in {folder} are outside the folders that this host's ceiling "
                "allows. Move them, or have the operator raise the ceiling."
            )


def may_read(ceiling: Ceiling, path: PathLike, own_folder: Path) -> bool:
    """Whether a spec in `own_folder` may name this file."""
    return _within(path, (*ceiling._most["allow_read"], own_folder.resolve()))


def _within(path: PathLike, folders: Iterable[Path]) -> bool:
    return any(Path(os.path.realpath(path)).is_relative_to(folder) for folder in folders)
