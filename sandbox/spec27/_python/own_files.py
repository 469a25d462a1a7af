"""Have `__file__` name the conversation's private copy, so that paths built from it are writable.

The agent's modules are still read from the real folder, which is what tracebacks then show.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

_INSTALLED = ("/site-packages/", "/dist-packages/")


def name_the_copy(folder: str, copy: str) -> None:
    """For each module that is loaded from the agent's `folder` from now on."""
    prefix = folder.rstrip("/") + "/"
    # The interpreter, or Spec27 itself, may be installed in the agent's folder.
    not_its_own = (f"{sys.base_prefix}/lib/python", __file__.rpartition("/_python/")[0] + "/")

    def create_module(self: SourceFileLoader, spec: ModuleSpec) -> ModuleType | None:
        path = spec.origin or ""
        if not path.startswith(prefix) or path.startswith(not_its_own):
            return None
        inner = path[len(prefix) - 1 :]
        if any(part in inner for part in _INSTALLED):
            return None
        module = ModuleType(spec.name)
        module.__file__ = copy + inner  # The import system keeps a value that is already set.
        return module

    SourceFileLoader.create_module = create_module  # type: ignore[assignment,method-assign]
