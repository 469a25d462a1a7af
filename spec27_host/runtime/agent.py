"""An agent's file, and the options that it runs under."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from msgspec import to_builtins

from spec27_host.records.errors import ConfigError
from spec27_host.runtime import environment
from spec27_host.runtime.interpreter import find_node, find_python
from spec27_host.runtime.options import (
    PathLike,
    Paths,
    count,
    hosts,
    many,
    one_of,
    positive,
    real_paths,
)

Isolation = Literal["auto", "strict", "process"]
ISOLATIONS = ("auto", "strict", "process")
DEFAULTS = {
    "timeout": 60,
    "load_timeout": 60,
    "memory": 1024,
    "disk": 1024,
    "processes": 64,
    "max_message": 16,
}
_AS_GIVEN = "secrets env env_file allow_read allow_write hide isolation keep_scratch"
_AS_GIVEN += " no_preload retries restarts rate_limit"
SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")
_MOST = {"memory": 10**9, "disk": 10**9, "processes": 10**6, "max_message": 1024}


class Agent:
    """Describes an agent and starts nothing. Its attributes are its options, for reading.

    `docs/options.md` explains each option.

    None stands for an option's default, or for a host's ceiling where that is lower.
    Raises ConfigError if the file or an option cannot be used.
    """

    timeout: float
    load_timeout: float
    memory: float
    disk: float
    processes: int
    max_message: float

    def __init__(
        self,
        path: PathLike,
        *,
        timeout: float | None = None,
        load_timeout: float | None = None,
        python: PathLike | None = None,
        node: PathLike | None = None,
        secrets: Iterable[str] = (),
        env: Mapping[str, str] | None = None,
        env_file: PathLike | None = None,
        memory: float | None = None,
        disk: float | None = None,
        processes: int | None = None,
        max_message: float | None = None,
        network: Literal["open", "none"] | None = None,
        allow_hosts: Iterable[str] = (),
        allow_read: Paths = (),
        allow_write: Paths = (),
        hide: Paths = (),
        isolation: Isolation = "auto",
        no_preload: bool = False,
        keep_scratch: bool = False,
        retries: int = 0,
        restarts: int = 0,
        rate_limit: float | None = None,
    ) -> None:
        if sys.platform == "win32":
            raise ConfigError("Spec27 needs Linux or macOS. On Windows, run it inside WSL 2.")
        self.path = _agent_file(path)
        numbers = (timeout, load_timeout, memory, disk, processes, max_message)
        asked = dict(zip(DEFAULTS, numbers, strict=True))
        for name, value in asked.items():
            number = DEFAULTS[name] if value is None else value
            setattr(self, name, positive(name, number, _MOST.get(name, float("inf"))))
        choices = {**asked, "network": network, "python": python, "node": node}
        self._named = {name for name, value in choices.items() if value is not None}
        self._trusted = True
        """Whether the options come from someone who may open files to the agent."""

        self.allow_hosts = hosts(allow_hosts)
        if self.allow_hosts and network == "open":
            raise ConfigError("--allow-host limits the network, so leave out --network open.")
        closed = "none" if self.allow_hosts else "open"
        self.network = one_of("network", network or closed, ("open", "none"))
        self.allow_read = real_paths("allow_read", allow_read)
        self.allow_write = real_paths("allow_write", allow_write)
        self.hide = real_paths("hide", hide, must_exist=False)
        if any(self.path.is_relative_to(path) for path in self.hide):
            raise ConfigError(f"--hide would hide the agent itself, {self.path}. Name less.")
        self._is_javascript = self.path.suffix != ".py"
        self._interpreter = (
            find_node(node) if self._is_javascript else find_python(self.path, python)
        )
        self.python = None if self._is_javascript else self._interpreter
        self.node = self._interpreter if self._is_javascript else None
        self.retries, self.restarts = count("retries", retries), count("restarts", restarts)
        self.isolation = one_of("isolation", isolation, ISOLATIONS)
        self.no_preload = bool(no_preload)
        self.keep_scratch = bool(keep_scratch)
        self.rate_limit = None if rate_limit is None else positive("rate_limit", rate_limit)
        if isinstance(secrets, Mapping):
            raise ConfigError(
                "An agent's secrets are names of environment variables. "
                "To give values, use host.open(agent, secrets={name: value})."
            )
        self.secrets = tuple(environment.checked(dict.fromkeys(many(secrets), ""), "--secret"))

        self.env_file = Path(os.path.realpath(os.path.expanduser(env_file))) if env_file else None
        from_file = environment.read_env_file(Path(env_file).expanduser()) if env_file else {}
        self.env = environment.checked(env or {}, "--env")
        self._given = from_file | self.env
        self._env = environment.base_environment(self._interpreter) | self._given
        self._last_recipe: tuple[object, bytes] | None = None
        self._given_keys = environment.keys_among(from_file)
        # The agent may load these for itself, and their keys deserve masking too.
        self._env_files = environment.env_files([self.path.parent, *self.allow_read, self.env_file])

    def __repr__(self) -> str:
        return f"Agent({str(self.path)!r})"

    def _options(self) -> dict[str, Any]:
        """Plain keywords that make this agent again."""
        options = {name: getattr(self, name) for name in (*self._named, *_AS_GIVEN.split())}
        options["allow_hosts"] = [
            f"[{h}]:{p}" if ":" in h else f"{h}:{p}" for h, p in self.allow_hosts
        ]
        return {name: to_builtins(value, enc_hook=str) for name, value in options.items() if value}

    def _keys(self) -> list[str]:
        return self._given_keys + [key for file in self._env_files for key in file.secrets()]

    def _secrets(self) -> list[str]:
        """All that is to be masked. Raises ConfigError if a named one is not set."""
        return [*self._secret_values({}).values(), *self._keys()]

    def _secret_values(self, given: Mapping[str, str]) -> dict[str, str]:
        """The values of the agent's named secrets, other than those in `given`."""
        names = [name for name in self.secrets if name not in given]
        values = {name: self._given.get(name) or os.environ.get(name, "") for name in names}
        if missing := [name for name, value in values.items() if not value]:
            raise ConfigError(
                f"The secret {', '.join(missing)} is not set in this environment, or is empty. "
                f"Set it first: export {missing[0]}=..."
            )
        return environment.checked(values, "--secret")


def _agent_file(name: PathLike) -> Path:
    try:
        path = Path(os.path.realpath(os.path.expanduser(name)))
        if path.is_dir():
            raise ConfigError(f"{name} is a folder. Name the file in it that defines process.")
        if not path.is_file():
            raise ConfigError(f"There is no agent file {name}. {_nearby(path)}")
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read the agent file {name!r}: {error}.") from None
    if not os.access(path, os.R_OK):
        raise ConfigError(f"Cannot read the agent file {name}. Check its permissions.")
    if path.suffix not in SUFFIXES:
        raise ConfigError(
            f"{name} is not an agent. Give a .py, .js or .ts file that has process(input)."
        )
    return path


def _nearby(path: Path) -> str:
    from difflib import get_close_matches

    similar = get_close_matches(
        path.name, [f.name for f in path.parent.glob("*") if f.suffix in SUFFIXES], 1
    )
    return f"Did you mean {similar[0]}?" if similar else f"Check the path: it leads to {path}."
