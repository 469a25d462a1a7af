"""Do in a template the work that libraries put off until they are first used.

A first conversation reports that work by the names of installed classes and functions alone, so
none of its data reaches the template. Only the analysis of types is repeated. Any other cached
function may be a factory, whose result depends on how the agent has configured its library.
"""

from __future__ import annotations

import gc
import sys
from contextlib import suppress
from types import FunctionType, GenericAlias, UnionType

from spec27._python.scan import is_installed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_MAX_REPORTED = 2000
_CONSTANTS = (None, True, False, ..., type(None))
_PLATFORM = "platform"
# Where generated SDKs, such as OpenAI's and Anthropic's, keep their analysis of types.
_ANALYSES = ("._utils._transform", "._utils._typing", "._models")


class _Unnamed(Exception):
    """A value is not one that an installed package defines."""


def report() -> list[str]:
    """Return the first-use work that this process has done, each piece as JSON."""
    found: list[object] = [[_PLATFORM]] if _has_described_the_platform() else []
    for model in _pydantic_models():
        if vars(model).get("__pydantic_complete__") and model.model_config.get("defer_build"):
            with suppress(_Unnamed):
                found.append(["build", _name_of(model)])
    for cached, arguments, keywords in _cached_calls():
        with suppress(_Unnamed):
            given = [list(map(_encode, arguments)), {k: _encode(v) for k, v in keywords.items()}]
            found.append(["call", _name_of(cached), *given])
    if not found:
        return []
    import json

    return [text for each in found[:_MAX_REPORTED] if len(text := json.dumps(each)) < 4000]


def repeat(reported: list[str]) -> None:
    """Do the work that `report` returned. What does not succeed is left to each conversation."""
    import json

    for text in reported:
        with suppress(Exception):
            match json.loads(text):
                case ["build", name]:
                    _found(name).model_rebuild(raise_errors=False)
                case ["call", name, arguments, keywords] if _analyses_types(_found(name)):
                    arguments = list(map(_decode, arguments))
                    if any(map(_is_a_type, arguments)):
                        _found(name)(*arguments, **{k: _decode(v) for k, v in keywords.items()})
                case [kind] if kind == _PLATFORM:
                    sys.modules[_PLATFORM].platform()  # This starts a process.


def _analyses_types(function: object) -> bool:
    kind = getattr(sys.modules.get("functools"), "_lru_cache_wrapper", None)
    module = function.__module__ if type(function) is kind else ""
    is_generated = f"{module.partition('.')[0]}._base_client" in sys.modules
    return is_generated and module.endswith(_ANALYSES)


def _has_described_the_platform() -> bool:
    return bool(getattr(sys.modules.get(_PLATFORM), "_platform_cache", None))


def _pydantic_models() -> Iterator[Any]:
    """Yield each subclass of pydantic's BaseModel, if that has been imported."""
    base = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    left, seen = [base] if base else [], set()
    while left:
        new = [each for each in type.__subclasses__(left.pop()) if each not in seen]
        seen.update(new)
        left += new
        yield from new


def _cached_calls() -> Iterator[tuple[Any, tuple[Any, ...], dict[str, Any]]]:
    """Yield each call with a type that the cache of an analysing function remembers."""
    modules = [module for name, module in list(sys.modules.items()) if name.endswith(_ANALYSES)]
    for cached in {v for module in modules for v in vars(module).values() if _analyses_types(v)}:
        tables = (each for each in gc.get_referents(cached) if type(each) is dict)
        for key in [key for table in tables for key in table if type(key) is tuple]:
            # A bare object parts the positional arguments from the keywords and their values.
            at = next((at for at, part in enumerate(key) if type(part) is object), len(key))
            if any(map(_is_a_type, key[:at])):
                yield cached, key[:at], dict(zip(key[at + 1 :: 2], key[at + 2 :: 2], strict=False))


def _is_a_type(value: object) -> bool:
    kind = type(value)
    return issubclass(kind, (type, GenericAlias, UnionType)) or kind.__module__ == "typing"


def _name_of(value: Any) -> str:
    """Return MODULE:NAME for a class or a function of an installed package."""
    name = f"{getattr(value, '__module__', '')}:{getattr(value, '__qualname__', '')}"
    if _found(name) is not value:
        raise _Unnamed
    return name


def _found(name: str) -> Any:
    module, _, path = name.partition(":")
    value: Any = sys.modules.get(module)
    if (spec := getattr(value, "__spec__", None)) is None or not is_installed(spec):
        raise _Unnamed
    for part in path.split("."):
        value = getattr(value, "__dict__", {}).get(part)
    return value


def _encode(value: Any) -> Any:
    """Return a type or a constant as plain data.

    Any other type, such as a Literal, is named by the annotation of an installed class that has it.
    """
    if places := [at for at, each in enumerate(_CONSTANTS) if each is value]:
        return places[0]
    if type(value) is GenericAlias:
        return [_encode(value.__origin__), *map(_encode, value.__args__)]
    if isinstance(value, (type, FunctionType)):
        return _name_of(value)
    if _is_a_type(value) and (field := _field_with(value)):
        return field
    raise _Unnamed


def _field_with(annotation: object) -> dict[str, str] | None:
    for model in _pydantic_models():
        for name, field in vars(model).get("__pydantic_fields__", {}).items():
            if field.annotation is annotation:
                with suppress(_Unnamed):
                    return {_name_of(model): name}
    return None


def _decode(data: Any) -> Any:
    if isinstance(data, list):
        return GenericAlias(_decode(data[0]), tuple(map(_decode, data[1:])))
    if isinstance(data, dict):
        ((model, field),) = data.items()
        return _found(model).__pydantic_fields__[field].annotation
    return _CONSTANTS[data] if isinstance(data, int) else _found(data)
