"""Notice a fixture's patch that does not reach the agent, whose real code would then run unseen.

After `from backend import refund`, patching `backend.refund` changes nothing for the agent.
"""

from __future__ import annotations

import sys
from enum import Enum
from importlib import import_module
from importlib.machinery import SourceFileLoader
from types import FunctionType, MethodType, ModuleType

from spec27._python.failures import is_authors_file
from spec27._world import slips
from spec27._world.holdings import is_a, is_the_authors, kept_calls, owners_in, reached_from

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SHARED_BY_CHANCE = (type(None), int, float, tuple, frozenset, Enum)
_STALE = (
    "replaced {name} after {holder} had taken or used the real one. Replace it there too, or "
    "before {holder} is imported."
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
        self._added: list[tuple[str, list[str]]] = []
        """The name of each fake that replaced nothing, with the names that were beside it."""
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
                owners = {id(each): each for one in self._modules for each in owners_in(one)}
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
                elif name not in before and slips.is_a_fixtures(new):
                    self._added.append((name, list(before)))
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
            if vars(owner).get(name, old) is not old and not is_a(old, _SHARED_BY_CHANCE)
            if not (slips.is_a_fixtures(old) or type(old).__module__ == "unittest.mock")
        ]
        fakes = {id(vars(owner)[name]) for owner, name, _ in replaced}
        held: dict[ModuleType, dict[int, Any]] = {}

        def has(module: ModuleType, name: str, old: Any) -> bool:
            if is_a(old, (str, bytes)):  # Python shares equal constants.
                return vars(module).get(name) is old
            if name in kept_calls(module) and callable(old):
                return True
            if module not in held:
                held[module] = reached_from(module, fakes)
            if type(old) is MethodType:  # Each use of a method makes a new object.
                return any(type(e) is MethodType and e == old for e in held[module].values())
            is_wrapped = type(old) in (staticmethod, classmethod)
            return id(old.__func__ if is_wrapped else old) in held[module]

        found = []
        for owner, name, old in replaced:
            if holder := next((m for m in self._may_hold(owner, old) if has(m, name, old)), None):
                place = owner.__name__ if is_a(owner, (ModuleType, type)) else type(owner).__name__
                found.append(_STALE.format(name=f"{place}.{name}", holder=holder.__name__))
        for patch, was_started in self._patchers.items():
            is_lost = slips.is_unused(patch.new) and not hasattr(patch, "is_local")
            is_lost = is_lost and not any(has(module, "", patch.new) for module in self._modules)
            if is_lost or not was_started:
                found.append(_NOT_IN_FORCE.format(name=patch.attribute))
        return found

    def unreachable(self) -> list[str]:
        """Return a doubt for each fake that replaced nothing, and that no loaded module names."""
        modules = list(sys.modules.values()) if self._added else []
        files = {vars(each).get("__file__") for each in modules if is_a(each, ModuleType)}
        own = [file for file in files - {None, self._path} if is_authors_file(str(file))]
        source = "".join(line for file in own for line in import_module("linecache").getlines(file))
        found = []
        for name, beside in self._added:
            meant = import_module("difflib").get_close_matches(name, beside, 1, 0.8)
            if meant or name not in source:
                guess = f"Did you mean {meant[0]}?" if meant else "The agent never names it."
                found.append(f"set {name}, which did not exist. {guess}")
        return found

    def _may_hold(self, owner: Any, old: Any) -> list[ModuleType]:
        """Return the modules that can have taken a value from its owner."""
        if not any(owner is module for module in self._modules):
            return self._modules
        # Another module may have its own use for a library's function.
        is_a_librarys = is_a(old, (ModuleType, type, FunctionType)) and not is_the_authors(old)
        return [owner] if is_a_librarys else self._modules[self._modules.index(owner) :]
