"""Check the values of options. Errors name the flag, which is the keyword with dashes."""

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path

from spec27_host.records.errors import ConfigError

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>\w[\w.-]*)):(?P<port>\d{1,5})", re.I)


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def positive(option: str, value: float, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 < value <= most:
        bound = "" if most == math.inf else f" and at most {most:,}"
        raise ConfigError(f"{flag(option)} must be a number above 0{bound}, not {value!r}.")
    return value


def count(option: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value <= 100:
        raise ConfigError(f"{flag(option)} must be a whole number from 0 to 100, not {value!r}.")
    return value


def one_of(option: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ConfigError(f"{flag(option)} must be one of {', '.join(choices)}, not {value!r}.")
    return value


def many(values: Paths) -> list[str]:
    """A lone string is one value, not a list of letters."""
    if isinstance(values, (str, os.PathLike)):
        return [os.fspath(values)]
    return [str(value) for value in values]


def real_paths(option: str, values: Paths, *, must_exist: bool = True) -> tuple[Path, ...]:
    names = many(values)
    if any(not name or "\0" in name for name in names):
        raise ConfigError(f"{flag(option)} needs a path, and was given {names!r}.")
    paths = tuple(Path(os.path.realpath(os.path.expanduser(name))) for name in names)
    for path in paths:
        if must_exist and not os.path.exists(path):
            raise ConfigError(
                f"{flag(option)} {path}: there is no such file or folder. "
                "Create it first, or name the folder that it will be in."
            )
    return paths


def hosts(values: Paths) -> tuple[tuple[str, int], ...]:
    return tuple(map(_host, many(values)))


def _host(text: str) -> tuple[str, int]:
    match = _HOST.fullmatch(text.strip())
    try:
        if match and 0 < int(match["port"]) < 65536:
            name = (match["v6"] or match["name"]).lower()
            return name if name.isascii() else name.encode("idna").decode(), int(match["port"])
    except UnicodeError:
        pass
    raise ConfigError(
        f"--allow-host {text}: expected HOST:PORT with no scheme, path or wildcard, "
        "such as api.example.com:443, 127.0.0.1:8000 or [::1]:8000."
    )
