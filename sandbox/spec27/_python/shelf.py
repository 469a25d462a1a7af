"""Modules that a template imported on a guess, kept out of sight until they are asked for.

By then the agent has run, so this is the moment to check that importing them afresh would
give the same result.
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


class Shelf:
    """An import finder. A module depends on earlier ones, so they are handed out in order."""

    def __init__(self, imports: list[Imported]) -> None:
        self._imports = deque(imports)
        self._source = {name: imported for imported in imports for name in imported.modules}
        for name in self._source:
            del sys.modules[name]
        self._variables = environ.snapshot()
        self._path = sys.path.copy()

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
        return _spec(name, sys.modules.pop(name))

    def _discard(self, first: Imported) -> None:
        for imported in (first, *self._imports):
            for name in imported.modules:
                parent, _, leaf = name.rpartition(".")
                if parent in sys.modules:
                    vars(sys.modules[parent]).pop(leaf, None)
        self._imports.clear()


def _spec(name: str, module: ModuleType) -> ModuleSpec:
    real = getattr(module, "__spec__", None)
    spec = ModuleSpec(name, None)
    if real is not None:
        vars(spec).update(vars(real), name=name)
    spec.loader = _Ready(module, spec.loader)  # type: ignore[assignment]
    return spec


class _Ready:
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
