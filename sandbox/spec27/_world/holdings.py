"""Find what the author's modules hold, for `patches.py`."""

from __future__ import annotations

import ast
import gc
import sys
from contextlib import suppress
from functools import cache
from types import FrameType, FunctionType, ModuleType

from spec27._python.failures import is_authors_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

_MAX_OBJECTS = 200_000


def is_a(value: Any, kinds: Any) -> bool:
    """Do as `isinstance`, without asking a proxy what it stands for."""
    return issubclass(type(value), kinds)


def is_the_authors(value: Any) -> bool:
    """Whether a module, a class or a function is defined in one of the author's files."""
    module = value if is_a(value, ModuleType) else sys.modules.get(str(value.__module__))
    return is_authors_file(vars(module or sys).get("__file__") or "<frozen>")


def owners_in(module: ModuleType) -> Iterator[Any]:
    """Yield a module, its classes and their objects, and the libraries that it took names from."""
    yield module
    for value in list(vars(module).values()):
        is_a_definition = is_a(value, (type, FunctionType))
        if is_the_authors(value if is_a_definition else type(value)):
            if type(value) is not FunctionType and type(value).__dictoffset__:
                yield value
        elif is_a_definition and (name := str(value.__module__)) != "builtins":
            packages = (name.rsplit(".", cut)[0] for cut in range(name.count(".") + 1))
            yield from (sys.modules[each] for each in packages if each in sys.modules)


def reached_from(module: ModuleType, barred: set[int]) -> dict[int, Any]:
    """Return all that a module's variables hold, however deeply, short of other modules."""
    found: dict[int, Any] = {}
    queue = [value for name, value in vars(module).items() if not name.startswith("__")]
    for item in queue:
        if id(item) not in found and id(item) not in barred and len(found) < _MAX_OBJECTS:
            found[id(item)] = item
            queue += _parts_of(item)
    return found


def _parts_of(item: Any) -> Iterable[Any]:
    if type(item) is FunctionType:
        return item.__closure__, item.__defaults__, item.__kwdefaults__, vars(item)
    if is_a(item, type):
        return vars(item).values() if is_the_authors(item) else ()
    is_a_namespace = type(item) is dict and "__spec__" in item
    return () if is_a_namespace or is_a(item, (ModuleType, FrameType)) else gc.get_referents(item)


@cache
def kept_calls(module: ModuleType) -> set[str]:
    """Return the names of the functions whose results a module has assigned as it loaded."""
    with suppress(OSError, SyntaxError, ValueError), open(module.__file__ or "", "rb") as file:
        lines = (
            s for s in ast.parse(file.read()).body if isinstance(s, ast.Assign | ast.AnnAssign)
        )
        called = (line.value.func for line in lines if isinstance(line.value, ast.Call))
        return {getattr(each, "attr", None) or getattr(each, "id", "") for each in called}
    return set()
