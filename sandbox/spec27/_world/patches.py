"""Notice a fixture's patch that does not reach the agent, whose real code would then run unseen.

After `from backend import refund`, patching `backend.refund` changes nothing for the agent.
"""

from __future__ import annotations

import gc
import sys
from enum import Enum
from importlib import import_module
from importlib.machinery import SourceFileLoader
from types import FrameType, FunctionType, MethodType, ModuleType

from spec27._python.failures import is_authors_file
from spec27._world import slips

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

_MAX_OBJECTS = 200_000
_SHARED_BY_CHANCE = (type(None), int, float, tuple, frozenset, Enum)
_STALE = (
    "replaced {name} after {holder} had taken the real one, which it still has. Replace it there "
    "too, or before {holder} is imported."
)
_NOT_IN_FORCE = "made a patch of {name} that is not in force. Call its start(), and do not stop it."


class PatchWatch:
    """Follows what a fixture replaces in the modules that it imports, until `finish`."""

    def __init__(self, fixture_path: str) -> None:
        self._path = fixture_path
        self._modules: list[ModuleType] = []
        """The author's modules, in the order in which they finished loading."""
        self._seen: list[tuple[Any, dict[str, Any]]] = []
        """Each module, class or object that may be patched, with what it held when last seen."""
        self._replaced: list[tuple[Any, str, Any]] = []
        self._patchers: dict[Any, bool] = {}
        """For each patch of `unittest.mock` that the fixture made, whether it was ever started."""
        self._depth = 0
        self._run = SourceFileLoader.exec_module
        setattr(SourceFileLoader, "exec_module", lambda *given: self._load(*given))  # noqa: B010

    def _load(self, loader: SourceFileLoader, module: ModuleType) -> None:
        if loader.path == self._path or not is_authors_file(loader.path):
            return self._run(loader, module)
        if not self._depth:  # What the agent's modules do to each other is no patch.
            self._compare()
        self._depth += 1
        try:
            self._run(loader, module)
            self._modules.append(module)
        finally:
            self._depth -= 1
            if not self._depth:
                owners = {id(each): each for one in self._modules for each in _owners_in(one)}
                self._seen = [(each, dict(vars(each))) for each in owners.values()]

    def watch_mock(self) -> None:
        """Also follow the patches of `unittest.mock`, which a fixture may forget to start."""
        patcher = vars(import_module("unittest.mock"))["_patch"]
        make, start = patcher.__init__, patcher.__enter__

        def make_and_keep(patch: Any, *arguments: Any, **keywords: Any) -> None:
            make(patch, *arguments, **keywords)
            caller: Any = sys._getframe(1)
            if caller.f_back.f_code.co_filename == self._path:
                self._patchers[patch] = False

        def start_and_note(patch: Any) -> Any:
            if patch in self._patchers:
                self._patchers[patch] = True
            return start(patch)

        patcher.__init__, patcher.__enter__ = make_and_keep, start_and_note

    def _compare(self) -> None:
        for owner, before in self._seen:
            for name, new in list(vars(owner).items()):
                if name not in before and type(vars(type(owner)).get(name)) is FunctionType:
                    self._replaced.append((owner, name, MethodType(vars(type(owner))[name], owner)))
                elif before.get(name, new) is not new and not name.startswith("__"):
                    self._replaced.append((owner, name, before[name]))
        self._seen = []

    def finish(self) -> list[str]:
        """Stop watching. Returns a doubt for each patch that the agent can get around."""
        delattr(SourceFileLoader, "exec_module")
        self._compare()
        replaced = [
            (owner, name, old)
            for owner, name, old in self._replaced
            if vars(owner).get(name, old) is not old and not _is_a(old, _SHARED_BY_CHANCE)
            if not (slips.is_a_fixtures(old) or type(old).__module__ == "unittest.mock")
        ]
        fakes = {id(vars(owner)[name]) for owner, name, _ in replaced}
        held: dict[ModuleType, dict[int, Any]] = {}

        def has(module: ModuleType, name: str, old: Any) -> bool:
            if _is_a(old, (str, bytes)):  # Python shares equal constants.
                return vars(module).get(name) is old
            if module not in held:
                held[module] = _reached_from(module, fakes)
            if type(old) is MethodType:  # Each use of a method makes a new object.
                return any(type(e) is MethodType and e == old for e in held[module].values())
            is_wrapped = type(old) in (staticmethod, classmethod)
            return id(old.__func__ if is_wrapped else old) in held[module]

        found = []
        for owner, name, old in replaced:
            if holder := next((m for m in self._may_hold(owner, old) if has(m, name, old)), None):
                place = owner.__name__ if _is_a(owner, (ModuleType, type)) else type(owner).__name__
                found.append(_STALE.format(name=f"{place}.{name}", holder=holder.__name__))
        for patch, was_started in self._patchers.items():
            is_lost = slips.is_unused(patch.new) and not hasattr(patch, "is_local")
            is_lost = is_lost and not any(has(module, "", patch.new) for module in self._modules)
            if is_lost or not was_started:
                found.append(_NOT_IN_FORCE.format(name=patch.attribute))
        return found

    def _may_hold(self, owner: Any, old: Any) -> list[ModuleType]:
        """Return the modules that can have taken a value from its owner."""
        if not any(owner is module for module in self._modules):
            return self._modules
        # Another module may have its own use for a library's function.
        is_a_librarys = _is_a(old, (ModuleType, type, FunctionType)) and not _is_the_authors(old)
        return [owner] if is_a_librarys else self._modules[self._modules.index(owner) :]


def _is_a(value: Any, kinds: Any) -> bool:
    """Do as `isinstance`, without asking a proxy what it stands for."""
    return issubclass(type(value), kinds)


def _is_the_authors(value: Any) -> bool:
    """Whether a module, a class or a function is defined in one of the author's files."""
    module = value if _is_a(value, ModuleType) else sys.modules.get(str(value.__module__))
    return is_authors_file(vars(module or sys).get("__file__") or "<frozen>")


def _owners_in(module: ModuleType) -> Iterator[Any]:
    """Yield a module, its classes and their objects, and the libraries that it took names from."""
    yield module
    for value in list(vars(module).values()):
        is_a_definition = _is_a(value, (type, FunctionType))
        if _is_the_authors(value if is_a_definition else type(value)):
            if type(value) is not FunctionType and type(value).__dictoffset__:
                yield value
        elif is_a_definition and (name := str(value.__module__)) != "builtins":
            packages = (name.rsplit(".", cut)[0] for cut in range(name.count(".") + 1))
            yield from (sys.modules[each] for each in packages if each in sys.modules)


def _reached_from(module: ModuleType, barred: set[int]) -> dict[int, Any]:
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
    if _is_a(item, type):
        return vars(item).values() if _is_the_authors(item) else ()
    is_a_namespace = type(item) is dict and "__spec__" in item
    return () if is_a_namespace or _is_a(item, (ModuleType, FrameType)) else gc.get_referents(item)
