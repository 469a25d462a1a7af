"""Build a framework's context or dependencies, which are objects, from the case's `context`."""

from __future__ import annotations

import dataclasses
import inspect
import os
import re
import sys
import types
import typing
from typing import Any

from pydantic import BaseModel, TypeAdapter

from spec27._python.failures import ContractError

_POSTGRES_PACKAGES = ("asyncpg", "psycopg")


class Attributes(dict[str, Any]):
    """The case's `context` for an agent that names no type for it, read by key or by attribute."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"The case's context has no {name}. Add it.") from None

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


class _Missing(Exception):
    """Its arguments describe each value that the case must still give."""


async def dependencies(kind: Any, data: dict[str, Any]) -> Any:
    """Return an object of the type `kind`, which may be None, made from the case's `context`."""
    if kind in (None, Any, object, type(None)) or isinstance(kind, typing.TypeVar):
        return Attributes(data) if data else None
    if kind in (str, int, float, bool):
        if len(data) != 1:
            raise ContractError(
                f"The agent needs one {kind.__name__}. Give it as `context: {{value: …}}`."
            )
        return TypeAdapter(kind).validate_python(*data.values())
    try:
        return await _build(kind, data, "context")
    except _Missing as missing:
        raise ContractError(
            f"The agent's context lacks {', '.join(missing.args)}. Add that to the case's context. "
            "Or stand in for an object with what its methods return, as in `db: {balance: 5}`."
        ) from None


async def _build(kind: Any, value: Any, place: str) -> Any:
    """Make one value. `place` is its path in the case's `context`."""
    kind = _without_none(kind) if value is not None else kind
    cls = typing.get_origin(kind) or kind
    if _is_a_connection(cls) and isinstance(value, str):
        return await _connect(cls, value)
    if isinstance(value, dict) and _has_fields(cls):
        return await _build_object(cls, value, place)
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValueError as error:
        raise ContractError(
            f"The case's {place} does not fit the agent's type for it. {error}"
        ) from None
    except (TypeError, RuntimeError):  # pydantic knows nothing of this type.
        return Attributes(value) if isinstance(value, dict) else value


async def _build_object(cls: Any, data: dict[str, Any], place: str) -> Any:
    """Make an instance. A key that names one of its methods says what that method returns."""
    fields = _fields_of(cls)
    methods = {k: v for k, v in data.items() if k not in fields and callable(getattr(cls, k, None))}
    if place != "context" and (unknown := data.keys() - {*fields, *methods}):
        raise ContractError(f"{cls.__name__} has no {min(unknown)}. Correct the case's {place}.")
    values, missing = {}, list[str]()
    for name, (kind, is_required) in fields.items():
        try:
            if name in data:
                values[name] = await _build(kind, data[name], f"{place}.{name}")
            elif is_required:
                values[name] = None if methods else await _unasked(kind, f"{place}.{name}")
        except _Missing as more:
            missing += more.args
    if missing:
        raise _Missing(*missing)
    if methods:
        canned = {name: _returning(getattr(cls, name), value) for name, value in methods.items()}
        cls = type(cls.__name__, (cls,), canned)
    return cls(**values)


async def _unasked(kind: Any, place: str) -> Any:
    """Make a dependency that the case leaves out: a connection to its database, or a new client."""
    if (cls := _without_none(kind)) is not kind:
        return None
    if inspect.isabstract(cls := typing.get_origin(cls) or cls):
        return None
    variable = os.environ.get("SPEC27_DATABASE_VARIABLE")
    if _is_a_connection(cls) and variable:
        return await _connect(cls, os.environ[variable])
    if _has_fields(cls):
        return await _build_object(cls, {}, place)
    what = getattr(cls, "__name__", cls)
    if _is_a_connection(cls):
        what = "a connection's address, unless the spec has a `database`"
    raise _Missing(f"{place.partition('.')[2] or place} ({what})")


def _fields_of(cls: Any) -> dict[str, tuple[Any, bool]]:
    """Return the type of each keyword that a class is made with, and whether it is required."""
    if issubclass(cls, BaseModel):
        fields = cls.model_fields.items()
        return {f.alias or name: (f.annotation, f.is_required()) for name, f in fields}
    names = vars(sys.modules[cls.__module__])

    def resolved(annotation: Any) -> Any:
        try:
            return eval(annotation, names) if isinstance(annotation, str) else annotation
        except (NameError, AttributeError):  # It is imported only for type checkers.
            return Any

    return {
        name: (Any if p.annotation is p.empty else resolved(p.annotation), p.default is p.empty)
        for name, p in inspect.signature(cls).parameters.items()
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }


def _has_fields(cls: Any) -> bool:
    """Whether a class is made from keywords, and is neither plain data nor a connection."""
    if cls is Any or not isinstance(cls, type) or issubclass(cls, dict) or _is_a_connection(cls):
        return False
    is_standard = cls.__module__.partition(".")[0] in sys.stdlib_module_names
    return dataclasses.is_dataclass(cls) or not (is_standard or hasattr(cls, "__members__"))


def _without_none(kind: Any) -> Any:
    if typing.get_origin(kind) is typing.Annotated:
        return _without_none(typing.get_args(kind)[0])
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        others = [each for each in typing.get_args(kind) if each is not type(None)]
        return others[0] if len(others) == 1 else kind
    return kind


def _returning(method: Any, value: Any) -> Any:
    async def answer(*_: Any, **__: Any) -> Any:
        return value

    return answer if inspect.iscoroutinefunction(method) else lambda *_, **__: value


def _is_a_connection(cls: Any) -> bool:
    package = str(getattr(cls, "__module__", "")).partition(".")[0]
    names = ("Connection", "AsyncConnection", "Pool")
    return package in (*_POSTGRES_PACKAGES, "sqlite3") and getattr(cls, "__name__", "") in names


async def _connect(cls: Any, address: str) -> Any:
    """Open a connection of the class `cls`, to a URL or to a SQLite file."""
    package = sys.modules[cls.__module__.partition(".")[0]]
    address = re.sub(r"^(postgres\w*)\+\w+:", r"\1:", address)  # SQLAlchemy names a driver there.
    if package.__name__ == "sqlite3":
        return package.connect(address, check_same_thread=False, isolation_level=None)
    if package.__name__ == "psycopg":
        opened = cls.connect(address, autocommit=True)
        return await opened if inspect.isawaitable(opened) else opened
    if cls.__name__ == "Pool":
        return await package.create_pool(address, min_size=1)
    return await package.connect(address)
