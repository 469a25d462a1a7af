"""Have `__file__` name the conversation's private copy, so that paths built from it are writable.

The agent's modules are still read from the real folder, which is what tracebacks then show.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_INSTALLED = ("/site-packages/", "/dist-packages/")
# For the workers that `multiprocessing` spawns, which load the agent again.
_FOLDER_VARIABLE, _COPY_VARIABLE = "SPEC27_AGENT_FOLDER", "SPEC27_AGENT_COPY"


def use_private_copy(folder: str, copy: str) -> None:
    """Give each module that is later loaded from `folder` a `__file__` in the folder `copy`."""
    prefix = folder.rstrip("/") + "/"
    # The interpreter, or Spec27 itself, may be installed in the agent's folder.
    not_the_agents = (f"{sys.base_prefix}/lib/python", __file__.rpartition("/_python/")[0] + "/")

    def in_the_copy(path: str) -> str | None:
        if not path.startswith(prefix) or path.startswith(not_the_agents):
            return None
        inner = path[len(prefix) - 1 :]
        return None if any(part in inner for part in _INSTALLED) else copy + inner

    def create_module(self: SourceFileLoader, spec: ModuleSpec) -> ModuleType | None:
        if (path := in_the_copy(spec.origin or "")) is None:
            return None
        module = ModuleType(spec.name)
        module.__file__ = path  # The import system keeps a value that is already set.
        return module

    def get_resource_reader(self: SourceFileLoader, name: str) -> object:
        """So that `importlib.resources` finds the same files."""
        return usual_reader(SourceFileLoader(self.name, in_the_copy(self.path) or self.path), name)

    usual_reader = SourceFileLoader.get_resource_reader
    SourceFileLoader.create_module = create_module  # type: ignore[assignment,method-assign]
    SourceFileLoader.get_resource_reader = get_resource_reader  # type: ignore[assignment,method-assign]
    sys.meta_path.append(_WrittenModuleFinder(prefix, copy))
    os.putenv(_FOLDER_VARIABLE, folder)
    os.putenv(_COPY_VARIABLE, copy)


def use_parents_private_copy() -> None:
    """In a worker that `multiprocessing` spawned, use the same copy as the agent's process."""
    if _FOLDER_VARIABLE in os.environ and _COPY_VARIABLE in os.environ:
        use_private_copy(os.environ[_FOLDER_VARIABLE], os.environ[_COPY_VARIABLE])


class _WrittenModuleFinder:
    """Finds a module that the agent has written, which is only in the copy."""

    def __init__(self, prefix: str, copy: str) -> None:
        self._prefix = prefix
        self._copy = copy

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        for entry in sys.path if path is None else path:
            if f"{entry}/".startswith(self._prefix) and not f"{entry}/".endswith(_INSTALLED):
                folder = self._copy + entry[len(self._prefix) - 1 :]
                # Check for the file first, since a search lists the folder, and many imports are
                # optional.
                if os.path.isfile(f"{folder}/{name.rpartition('.')[2]}.py"):
                    return PathFinder.find_spec(name, [folder])
        return None
