"""Name an installed package's types, so that another process can find them without any data."""

from __future__ import annotations

import sys
from types import FunctionType, GenericAlias, UnionType
from zlib import crc32

from spec27._python.scan import is_installed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CONSTANTS = (None, True, False, ..., type(None))


class Unnamed(Exception):
    """A value is not one that an installed package defines."""


def is_a_type(value: object) -> bool:
    kind = type(value)
    return issubclass(kind, (type, GenericAlias, UnionType)) or kind.__module__ == "typing"


def name_of(value: Any) -> str:
    """Return MODULE:NAME for a class or a function of an installed package."""
    name = f"{getattr(value, '__module__', '')}:{getattr(value, '__qualname__', '')}"
    if named(name) is not value:
        raise Unnamed
    return name


def named(name: str) -> Any:
    module, _, path = name.partition(":")
    value: Any = sys.modules.get(module)
    if (spec := getattr(value, "__spec__", None)) is None or not is_installed(spec):
        raise Unnamed
    for part in path.split("."):
        value = getattr(value, "__dict__", {}).get(part)
    return value


def encode(value: Any) -> Any:
    """Return a constant as a number, a class as its name, and any other type as its checksum."""
    if places := [at for at, each in enumerate(_CONSTANTS) if each is value]:
        return places[0]
    if issubclass(type(value), (type, FunctionType)):
        return name_of(value)
    if not is_a_type(value):
        raise Unnamed
    if type(value) is GenericAlias and value.__args__:  # Code may make one as it runs.
        return [encode(value.__origin__), *map(encode, value.__args__)]
    return [_checksum(value, {})]


def _checksum(value: Any, known: dict[int, tuple[Any, int]]) -> int:
    """Sum up a type's form. `known` gets each of its parts with that part's checksum, by `id`."""
    if id(value) not in known:
        if is_a_type(value) and isinstance(parts := getattr(value, "__args__", None), tuple):
            origin = getattr(value, "__origin__", None)
            form = repr([type(value).__name__, *(_checksum(e, known) for e in (origin, *parts))])
        else:
            form = value if type(value) is str else str(getattr(value, "__qualname__", ""))
        known[id(value)] = value, crc32(form.encode(errors="replace"))
    return known[id(value)][1]


class KnownTypes:
    """The types that a template has come across, among which it looks for a checksum."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, int]] = {}
        self._by_checksum: dict[int, list[Any]] = {}
        self._sorted = 0

    def add(self, found: Any) -> None:
        """Take a type, the fields of a model, or a function's result that holds types."""
        if isinstance(found, type) and (fields := vars(found).get("__pydantic_fields__")):
            found = [field.annotation for field in fields.values()]
        if type(found) in (dict, list, tuple):
            for part in found.values() if type(found) is dict else found:
                if is_a_type(part):
                    _checksum(part, self._known)
        elif is_a_type(found):
            _checksum(found, self._known)

    def decode(self, data: Any) -> list[Any]:
        """Return each value that `encode` would give this for."""
        if isinstance(data, int):
            return [_CONSTANTS[data]]
        if isinstance(data, str):
            self.add(value := named(data))
            return [value]
        if len(data) > 1:
            origin, *parts = (self.decode(part)[0] for part in data)
            return [GenericAlias(origin, tuple(parts))]
        if self._sorted < len(self._known):
            for value, checksum in list(self._known.values())[self._sorted :]:
                self._by_checksum.setdefault(checksum, []).append(value)
            self._sorted = len(self._known)
        if data[0] not in self._by_checksum:
            raise Unnamed
        return self._by_checksum[data[0]]
