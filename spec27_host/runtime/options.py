"""The kinds of agent option. `Agent` declares each option with one of these.

A kind checks a value, and says how values merge and which of them are paths. Errors name the
option's flag.
"""

import json
import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

from spec27_host.records.errors import ConfigError
from spec27_host.runtime import environment
from spec27_host.runtime.bound_secrets import host_in, name_in

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]
Given = TypeVar("Given")
Value = TypeVar("Value")

CeilingRule = Literal["refused", "free", "at most", "listed", "within", "beside", "its own"]
"""What a host's ceiling lets an agent ask for with an option.

`refused`, the default, keeps a new option closed, and `free` is for one that grants nothing. The
next three compare it with the ceiling's keyword of the same name: a number, a list, or folders.
`beside` is a path that the agent could read anyway, and `its own` is a rule in `ceiling.py`.
"""

MAX_COUNT = 100
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>\w[\w.-]*)):(?P<port>\d{1,5})", re.I)


class Option(Generic[Given, Value]):
    """One option: a keyword and attribute of `Agent`, a flag, and a key under a spec's `agent`."""

    flag_type: ClassVar[Any] = str
    """The type of the value that the option's flag takes, or None if it has no flag."""
    default: Any = None

    ceiling: CeilingRule = "refused"

    def __init__(
        self, metavar: str | None, help: str, ceiling: CeilingRule | None = None, *, flag: str = ""
    ) -> None:
        self.metavar, self.help, self.flag = metavar, help, flag
        self.ceiling = ceiling or self.ceiling

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.flag = self.flag or flag_of(name)

    if TYPE_CHECKING:  # An agent keeps the checked value in its own attribute of the same name.

        def __get__(self, agent: object, owner: type) -> Value: ...
        def __set__(self, agent: object, value: Given | None) -> None: ...

    def check(self, value: Any) -> Any:
        """Return the value as an agent holds it. Raises ConfigError if it cannot be used."""
        return value

    def from_flag(self, typed: Any) -> Any:
        """Turn what was given for the option's flag into a plain value. Raises ConfigError."""
        return typed

    def to_plain(self, value: Any) -> Any:
        """Turn a checked value back into plain data, which `check` accepts."""
        return value

    def merge(self, base: Any, override: Any) -> Any:
        """Combine a spec's plain value, or None, with the caller's."""
        return override

    def convert_paths(self, value: Any, convert: Callable[[str], str]) -> Any:
        """Apply a function to each path in a plain value."""
        return value


class Number(Option[float, float]):
    """A limit above zero."""

    flag_type: ClassVar[Any] = float

    def __init__(self, metavar: str, help: str, default: float, most: float = math.inf) -> None:
        super().__init__(metavar, f"{help} [default: {default}]", "at most")
        self.default, self.most = default, most

    def check(self, value: Any) -> float:
        return positive(self.name, value, self.most)


class WholeNumber(Number):
    flag_type = int


class Rate(Option[float, float | None]):
    """A number above zero, or None for no limit."""

    flag_type = float

    def check(self, value: Any) -> float | None:
        return None if value is None else positive(self.name, value)


class Wait(Option[float, float | None]):
    """A number of seconds, which may be zero, or None for the default behaviour."""

    flag_type = float

    def check(self, value: Any) -> float | None:
        return value if value in (None, 0) else positive(self.name, value)


class Allowance(Option[int, int | None]):
    """A whole number above zero, or None for no limit."""

    flag_type = int

    def check(self, value: Any) -> int | None:
        return None if value is None else int(positive(self.name, value, 10**15))


class Count(Option[int, int]):
    """A whole number from 0 to MAX_COUNT."""

    flag_type, default, ceiling = int, 0, "at most"

    def check(self, value: Any) -> int:
        return count(self.name, value)


class Switch(Option[bool, bool]):
    flag_type, default = bool, False

    def check(self, value: Any) -> bool:
        return bool(value)


class Choice(Option[str, str]):
    """One of a fixed set of words. The first is the default."""

    def __init__(self, help: str, choices: tuple[str, ...], ceiling: CeilingRule) -> None:
        super().__init__("|".join(choices), f"{help} [default: {choices[0]}]", ceiling)
        self.default, self.choices = choices[0], choices

    def check(self, value: Any) -> str:
        return one_of(self.name, value, self.choices)


class File(Option[PathLike, Path | None]):
    def check(self, value: Any) -> Path | None:
        return Path(os.path.realpath(os.path.expanduser(value))) if value else None

    def to_plain(self, value: Any) -> str:
        return str(value)

    def convert_paths(self, value: Any, convert: Callable[[str], str]) -> str:
        return convert(os.fspath(value))


class Folder(File):
    def check(self, value: Any) -> Path | None:
        path = super().check(value)
        if path is not None and not os.path.isdir(path):
            raise ConfigError(f"{self.flag} {value} is not a folder. Check the path.")
        return path


class Words(Option[str, str | None]):
    """Any text."""

    def check(self, value: Any) -> str | None:
        if not isinstance(value, str | None):
            raise ConfigError(f"{self.flag} must be text, not {value!r}.")
        return value


class Command(Option[str | Iterable[str], str | list[str] | None]):
    """A command line as text, or as a list of a program and its arguments."""

    def check(self, value: Any) -> str | list[str] | None:
        if value is None:
            return None
        command = value if isinstance(value, str) else many(value)
        try:
            words = shlex.split(command) if isinstance(command, str) else command
        except ValueError as error:
            raise ConfigError(f"{self.flag} cannot be read: {error}. Correct it.") from None
        if not words or not words[0] or any("\0" in word for word in words):
            raise ConfigError(f"{self.flag} must name a program, as in: python cli.py")
        return command


class JsonData(Option[Any, Any]):
    """A mapping or a list, or the JSON text of one."""

    def check(self, value: Any) -> Any:
        try:
            data = json.loads(value if isinstance(value, str) else json.dumps(value))
        except (TypeError, ValueError, RecursionError):
            data = ""
        if not isinstance(data, dict | list | None):
            example = '{"message": "{{input}}"}'
            raise ConfigError(f"{self.flag} must be a JSON object or list, such as {example}.")
        return data

    def from_flag(self, typed: str) -> Any:
        return self.check(typed)


class FunctionName(Option[str, str | None]):
    def check(self, value: Any) -> str | None:
        if value is not None and not (isinstance(value, str) and is_dotted_name(value)):
            raise ConfigError(f"{self.flag} must be a name such as answer, not {value!r}.")
        return value


class Program(File):
    """A path, or the name of a program on the PATH."""

    def check(self, value: Any) -> Any:
        return value

    def convert_paths(self, value: Any, convert: Callable[[str], str]) -> str:
        name = os.fspath(value)
        return convert(name) if "/" in name or os.path.exists(convert(name)) else name


class Variables(Option[Mapping[str, str], dict[str, str]]):
    """A mapping of names to values, to which each use of the flag adds."""

    flag_type = list[str]

    def check(self, value: Any) -> dict[str, str]:
        return environment.checked(value or {}, self.flag)

    def from_flag(self, typed: list[str]) -> dict[str, str]:
        for text in (text for text in typed if "=" not in text):
            raise ConfigError(
                f"--env {text}: expected NAME=value. To pass a variable on, use --secret {text}."
            )
        return dict(text.split("=", 1) for text in typed)

    def merge(self, base: Any, override: Any) -> dict[str, str]:
        return {**(base or {}), **override}


class Headers(Variables):
    def check(self, value: Any) -> dict[str, str]:
        headers = super().check(value)
        for name, text in headers.items():
            if not (_HEADER_NAME.fullmatch(name) and text.isascii() and text.isprintable()):
                raise ConfigError(f"The header {name!r} must be one line of ASCII. Correct it.")
        return headers

    def from_flag(self, typed: list[str]) -> dict[str, str]:
        pairs = [re.split("[:=]", text, maxsplit=1) for text in typed]  # Curl has `Name: value`.
        if not all(len(pair) == 2 and pair[0] for pair in pairs):
            raise ConfigError("--header takes NAME=value. Add the value.")
        return {name.strip(): value.strip() for name, value in pairs}


class Several(Option[Given, tuple[Value, ...]]):
    """A list, to which each use of the flag adds."""

    flag_type, default = list[str], ()

    def to_plain(self, value: Any) -> list[str]:
        return many(value)

    def merge(self, base: Any, override: Any) -> list[str]:
        return list(dict.fromkeys([*(base or []), *many(override)]))


class Names(Several[Iterable[str], str]):
    def check(self, value: Any) -> tuple[str, ...]:
        return tuple(many(value))


class SecretNames(Several[Iterable[str], str]):
    def check(self, value: Any) -> tuple[str, ...]:
        if isinstance(value, Mapping):
            raise ConfigError(
                "An agent's secrets are names of environment variables. "
                "To give values, use host.open(agent, secrets={name: value})."
            )
        entries = tuple(environment.checked(dict.fromkeys(many(value), ""), self.flag))
        environment.checked(dict.fromkeys(map(name_in, entries), ""), self.flag)
        for entry in entries:
            host_in(entry)
        return entries


class Patterns(Several[Iterable[str], str]):
    """Regular expressions."""

    def check(self, value: Any) -> tuple[str, ...]:
        for pattern in many(value):
            try:
                re.compile(pattern)
            except (re.error, RecursionError, OverflowError) as error:
                raise ConfigError(
                    f"{self.flag} {pattern} is not a regular expression ({error}). Correct it."
                ) from None
        return tuple(many(value))


class Hosts(Several[Iterable[str], tuple[str, int]]):
    def check(self, value: Any) -> tuple[tuple[str, int], ...]:
        return tuple(_host(text, self.flag) for text in many(value))

    def to_plain(self, value: Any) -> list[str]:
        return [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in value]


class PathList(Several[Paths, Path]):
    def __init__(self, help: str, ceiling: CeilingRule, *, must_exist: bool = True) -> None:
        super().__init__("PATH", help, ceiling)
        self.must_exist = must_exist

    def check(self, value: Any) -> tuple[Path, ...]:
        return real_paths(self.name, value, must_exist=self.must_exist)

    def convert_paths(self, value: Any, convert: Callable[[str], str]) -> list[str]:
        return [convert(path) for path in many(value)]


def is_dotted_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def flag_of(option: str) -> str:
    return "--" + option.replace("_", "-")


def positive(option: str, value: float, most: float = math.inf) -> float:
    """Return the value if it is above 0 and at most `most`. Otherwise raise ConfigError."""
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 < value <= most:
        bound = "" if most == math.inf else f" and at most {most:,}"
        raise ConfigError(f"{flag_of(option)} must be a number above 0{bound}, not {value!r}.")
    return value


def count(option: str, value: int) -> int:
    """Return the value if it is a whole number from 0 to MAX_COUNT. Otherwise raise ConfigError."""
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value <= MAX_COUNT:
        raise ConfigError(
            f"{flag_of(option)} must be a whole number from 0 to {MAX_COUNT}, not {value!r}."
        )
    return value


def one_of(option: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ConfigError(f"{flag_of(option)} must be one of {', '.join(choices)}, not {value!r}.")
    return value


def many(values: Paths) -> list[str]:
    """Return one value or several as a list of strings. A lone string is one value."""
    if isinstance(values, (str, os.PathLike)):
        return [os.fspath(values)]
    return [str(value) for value in values]


def real_paths(option: str, values: Paths, *, must_exist: bool = True) -> tuple[Path, ...]:
    names = many(values)
    if any(not name or "\0" in name for name in names):
        raise ConfigError(f"{flag_of(option)} needs a path, and was given {names!r}.")
    paths = tuple(Path(os.path.realpath(os.path.expanduser(name))) for name in names)
    for path in paths:
        if must_exist and not os.path.exists(path):
            raise ConfigError(
                f"{flag_of(option)} {path}: there is no such file or folder. "
                "Create it first, or name the folder that it will be in."
            )
    return paths


def _host(text: str, flag: str) -> tuple[str, int]:
    """Parse HOST:PORT into a pair. Raises ConfigError if it is malformed."""
    match = _HOST.fullmatch(text.strip())
    try:
        if match and 0 < int(match["port"]) < 65536:
            name = (match["v6"] or match["name"]).lower()
            return name if name.isascii() else name.encode("idna").decode(), int(match["port"])
    except UnicodeError:
        pass
    raise ConfigError(
        f"{flag} {text}: expected HOST:PORT with no scheme, path or wildcard, "
        "such as api.example.com:443, 127.0.0.1:8000 or [::1]:8000."
    )
