"""Keep the modules that a template imported speculatively out of `sys.modules` until needed.

When the agent imports one, some of the agent's code has already run. That is the time to check
that importing the module afresh would give the same result.
"""

from __future__ import annotations

import os
import sys
from collections import deque
from importlib.machinery import ModuleSpec
from types import ModuleType

from spec27._python import environ
from spec27._python.preload import Imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class SpeculativeImports:
    """An import finder that supplies the modules which a template imported speculatively.

    A module may depend on those that were imported before it, so they are released in order.
    """

    def __init__(self, imports: list[Imported]) -> None:
        self._imports = deque(imports)
        self._source = {name: imported for imported in imports for name in imported.modules}
        for name in self._source:
            del sys.modules[name]
        self._variables = environ.snapshot()
        self._path = sys.path.copy()

    def withdraw(self) -> list[Imported]:
        """Put the modules back, for a template that imports more, and return their imports."""
        sys.meta_path.remove(self)
        for imported in self._imports:
            sys.modules.update(imported.modules)
        return list(self._imports)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        source = self._source.get(name)
        if source is None or source not in self._imports:
            return None
        # The first entry is the agent's folder, which was checked for clashes while importing.
        same_path = sys.path[1:] == self._path
        changed = environ.changed_since(self._variables) - {"HOME", "TMPDIR"}
        while True:
            imported = self._imports.popleft()
            if not same_path or environ.affected(imported.reads, changed):
                self._discard(imported)
                return None
            os.write(2, imported.output)
            sys.modules.update(imported.modules)
            if imported is source:
                break
        return _spec_for_loaded(name, sys.modules.pop(name))

    def _discard(self, first: Imported) -> None:
        """Give up `first` and all later imports, so that the agent imports them afresh."""
        for imported in (first, *self._imports):
            for name in imported.modules:
                parent, _, leaf = name.rpartition(".")
                if parent in sys.modules:
                    vars(sys.modules[parent]).pop(leaf, None)
        self._imports.clear()


def _spec_for_loaded(name: str, module: ModuleType) -> ModuleSpec:
    real = getattr(module, "__spec__", None)
    spec = ModuleSpec(name, None)
    if real is not None:
        vars(spec).update(vars(real), name=name)
    spec.loader = _AlreadyLoaded(module, spec.loader)  # type: ignore[assignment]
    return spec


class _AlreadyLoaded:
    """A loader for a module that has already run."""

    def __init__(self, module: ModuleType, loader: object) -> None:
        self._module = module
        self._loader = loader

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, stand_in: ModuleType) -> None:
        sys.modules[stand_in.__name__] = self._module

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)
