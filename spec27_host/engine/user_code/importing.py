"""Load a file so that it can import the modules beside it.

Each folder becomes a package with a private name. So two folders may each have a `helpers.py`,
each run sees the files as they are then, and the host's own `sys.path` is left alone.
"""

import builtins
import sys
import weakref
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from itertools import count
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from spec27_host.neighbours import is_beside

_PREFIX = "_spec27_folder_"
_numbers = count()


class Folder:
    """A folder of Python files, imported as a package with a private name.

    Its modules are removed from `sys.modules` when this object is garbage collected.
    """

    def __init__(self, path: str) -> None:
        self._package = f"{_PREFIX}{next(_numbers)}"
        package = module_from_spec(ModuleSpec(self._package, None, is_package=True))
        package.__path__ = [path]
        own_import = _Importer(self._package, path)
        vars(package)["__builtins__"] = vars(builtins) | {"__import__": own_import}
        sys.modules[self._package] = package
        sys.path_importer_cache.pop(path, None)  # The cached listing may be out of date.
        if _FINDER not in sys.meta_path:
            sys.meta_path.insert(0, _FINDER)
        weakref.finalize(self, _forget, self._package)

    def load(self, file: str) -> ModuleType:
        """Import a file of this folder, unless it has been imported already."""
        name = f"{self._package}.{Path(file).stem.replace('.', '_')}"
        if name not in sys.modules:
            spec = spec_from_file_location(name, file, loader=_Loader(name, file))
            assert spec is not None and spec.loader is not None
            module = sys.modules[name] = module_from_spec(spec)
            spec.loader.exec_module(module)
        return sys.modules[name]


class _Importer:
    """The `__import__` of one folder's modules. It finds the modules beside them first."""

    def __init__(self, package: str, folder: str) -> None:
        self._package = package
        self._folder = folder

    def __call__(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or not is_beside(self._folder, top):
            return builtins.__import__(name, globals, locals, fromlist or (), level)
        module = builtins.__import__(f"{self._package}.{name}", fromlist=fromlist or ())
        return module if fromlist else sys.modules[f"{self._package}.{top}"]


class _Loader(SourceFileLoader):
    """Loads a module of a `Folder`, and gives it that folder's `__import__`."""

    def get_code(self, fullname: str) -> CodeType:
        """Compile from the source, and write no .pyc.

        The agent must not read these files, and a .pyc would be a copy that is not hidden from it.
        """
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        package = sys.modules[self.name.partition(".")[0]]
        vars(module)["__builtins__"] = vars(package)["__builtins__"]
        super().exec_module(module)


class _Finder:
    """Makes Python load every module of a `Folder` with `_Loader`."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(_PREFIX) else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


_FINDER = _Finder()


def has_loaded_any() -> bool:
    """Whether this process has loaded the Python files of any spec."""
    return _FINDER in sys.meta_path


def _forget(package: str) -> None:
    for name in list(sys.modules):
        if name.partition(".")[0] == package:
            sys.modules.pop(name, None)
