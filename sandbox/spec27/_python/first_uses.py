"""Do in a template the work that libraries put off until they are first used.

A first conversation reports that work by the names of installed classes and by checksums of
types, so none of its data reaches the template. Only the analysis of types is repeated. Any other
cached function may be a factory, whose result depends on how the agent has configured its library.
"""

from __future__ import annotations

import gc
import sys
from contextlib import suppress
from itertools import islice, product

from spec27._python.type_names import KnownTypes, Unnamed, encode, is_a_type, name_of, named

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_MAX_REPORTED = 2000
_MAX_LOOKALIKES = 8
_PLATFORM = "platform"
# Where generated SDKs, such as OpenAI's and Anthropic's, keep their analysis of types.
_ANALYSES = ("._utils._transform", "._utils._typing", "._models")


def report() -> list[str]:
    """Return the first-use work that this process has done, each piece as JSON."""
    found: list[object] = [[_PLATFORM]] if _has_described_the_platform() else []
    for model in _pydantic_models():
        if vars(model).get("__pydantic_complete__") and model.model_config.get("defer_build"):
            with suppress(Unnamed):
                found.append(["build", name_of(model)])
    for name, arguments, keywords in _cached_calls():
        with suppress(Unnamed):
            given = [list(map(encode, arguments)), {k: encode(v) for k, v in keywords.items()}]
            found.append(["call", name, *given])
    if not found:
        return []
    import json

    return [text for each in found[:_MAX_REPORTED] if len(text := json.dumps(each)) < 4000]


def repeat(reported: list[str]) -> None:
    """Do the work that `report` returned. What does not succeed is left to each conversation."""
    import json

    calls, types = [], KnownTypes()
    for text in reported:
        with suppress(Exception):
            match json.loads(text):
                case ["build", name]:
                    (model := named(name)).model_rebuild(raise_errors=False)
                    types.add(model)
                case ["call", name, arguments, keywords] if _is_an_analysis(name):
                    calls.append((named(name), arguments, keywords))
                case [kind] if kind == _PLATFORM:
                    sys.modules[_PLATFORM].platform()  # This starts a process.
    # One call's result has the types with which others were called.
    while calls != (calls := [each for each in calls if not _is_repeated(types, *each)]):
        pass


def _is_repeated(types: KnownTypes, cached: Any, arguments: Any, keywords: Any) -> bool:
    """Make a call, unless one of its types is not known yet."""
    try:
        for given in islice(product(*map(types.decode, arguments)), _MAX_LOOKALIKES):
            if any(map(is_a_type, given)):
                types.add(cached(*given, **{k: types.decode(v)[0] for k, v in keywords.items()}))
    except Unnamed:
        return False
    except Exception:
        return True
    return True


def _is_an_analysis(name: str) -> bool:
    """Whether MODULE:NAME is a cache of the analysis of types in a generated SDK."""
    module = name.partition(":")[0]
    if module.endswith(_ANALYSES) and f"{module.partition('.')[0]}._base_client" in sys.modules:
        with suppress(Unnamed):
            return type(named(name)).__name__ == "_lru_cache_wrapper"
    return False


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


def _cached_calls() -> Iterator[tuple[str, tuple[Any, ...], dict[str, Any]]]:
    """Yield each call with a type that the cache of an analysing function remembers."""
    modules = [name for name in list(sys.modules) if name.endswith(_ANALYSES)]
    names = (f"{module}:{name}" for module in modules for name in vars(sys.modules[module]))
    for cached, name in {named(name): name for name in names if _is_an_analysis(name)}.items():
        tables = (each for each in gc.get_referents(cached) if type(each) is dict)
        for key in [key for table in tables for key in table if type(key) is tuple]:
            # A bare object parts the positional arguments from the keywords and their values.
            at = next((at for at, part in enumerate(key) if type(part) is object), len(key))
            if any(map(is_a_type, key[:at])):
                yield name, key[:at], dict(zip(key[at + 1 :: 2], key[at + 2 :: 2], strict=False))
