"""An agent's file, and the options that it runs under."""

import math
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from spec27_host.errors import ConfigError
from spec27_host.runtime import environment
from spec27_host.runtime.interpreter import find_python

PathLike = str | os.PathLike[str]
Isolation = Literal["auto", "strict", "process"]

_MAX_MESSAGE = 1024


class Agent:
    """Describes an agent and starts nothing. `docs/options.md` explains each option.

    Raises ConfigError if the file or an option cannot be used.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        timeout: float = 60,
        load_timeout: float = 60,
        python: PathLike | None = None,
        secrets: Iterable[str] = (),
        env: Mapping[str, str] | None = None,
        env_file: PathLike | None = None,
        max_message: float = 16,
        isolation: Isolation = "auto",
        preload: bool = True,
        no_preload: bool = False,
        keep_scratch: bool = False,
    ) -> None:
        if sys.platform == "win32":
            raise ConfigError("Spec27 needs Linux or macOS. On Windows, run it inside WSL 2.")
        self.path = _agent_file(path)
        self.timeout = positive("timeout", timeout)
        self.load_timeout = positive("load_timeout", load_timeout)
        self.max_message = positive("max_message", max_message, most=_MAX_MESSAGE)
        self.python = find_python(self.path, python)
        self.isolation = one_of("isolation", isolation, ("auto", "strict", "process"))
        self.preload = bool(preload and not no_preload)
        self.keep_scratch = bool(keep_scratch)
        if isinstance(secrets, Mapping):
            raise ConfigError(
                "An agent's secrets are names of environment variables. "
                "To give values, use host.open(agent, secrets={name: value})."
            )
        self.secrets = tuple(environment.checked(dict.fromkeys(many(secrets), ""), "--secret"))

        from_file = environment.read_env_file(Path(env_file).expanduser()) if env_file else {}
        self._given = from_file | environment.checked(env or {}, "--env")
        self._env = environment.base_environment(self.python) | self._given
        self._keys = environment.keys_among(from_file) + _keys_beside(self.path)

    def __repr__(self) -> str:
        return f"Agent({str(self.path)!r})"

    def _secret_values(self, given: Mapping[str, str]) -> dict[str, str]:
        """The values of the agent's named secrets, other than those in `given`."""
        names = [name for name in self.secrets if name not in given]
        values = {name: self._given.get(name) or os.environ.get(name, "") for name in names}
        if missing := [name for name, value in values.items() if not value]:
            raise ConfigError(
                f"--secret {', '.join(missing)}: not set in this environment, or empty. "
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
    if path.suffix != ".py":
        raise ConfigError(f"{name} is not an agent. Give a .py file that defines process(input).")
    return path


def _nearby(path: Path) -> str:
    from difflib import get_close_matches

    similar = get_close_matches(path.name, [file.name for file in path.parent.glob("*.py")], 1)
    return f"Did you mean {similar[0]}?" if similar else f"Check the path: it leads to {path}."


def _keys_beside(agent: Path) -> list[str]:
    """The agent may load its own `.env`, and those keys deserve masking too."""
    path = agent.with_name(".env")
    with suppress(ConfigError):
        if path.is_file():
            return environment.keys_among(environment.read_env_file(path))
    return []


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def positive(option: str, value: float, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 < value <= most:
        bound = "" if most == math.inf else f" and at most {most:g}"
        raise ConfigError(f"{flag(option)} must be a number above 0{bound}, not {value!r}.")
    return value


def one_of(option: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ConfigError(f"{flag(option)} must be one of {', '.join(choices)}, not {value!r}.")
    return value


def many(values: PathLike | Iterable[PathLike]) -> list[str]:
    """A lone string is one value, not a list of letters."""
    if isinstance(values, (str, os.PathLike)):
        return [os.fspath(values)]
    return [str(value) for value in values]
