"""The agents and specs that a server may run. A request can only name one of these."""

import os
from contextlib import suppress
from pathlib import Path

from spec27_host.errors import ConfigError
from spec27_host.runtime.agent import SUFFIXES
from spec27_host.specs.loading import load_spec
from spec27_host.specs.model import Spec
from spec27_host.store.store import NotFound

_SPECS = (".yaml", ".yml", ".json")
_MAX_FILES = 2000


class Folder:
    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._path = Path(os.path.realpath(path)) if path is not None else None
        if self._path is not None and not self._path.is_dir():
            raise ConfigError(f"{path} is not a folder. Name the one with the agents and specs.")

    def agent(self, name: str) -> Path:
        return self._find(name, SUFFIXES, "agent")

    def spec(self, name: str) -> Path:
        return self._find(name, _SPECS, "spec")

    def _find(self, name: str, suffixes: tuple[str, ...], what: str) -> Path:
        if self._path is None:
            raise NotFound("This server runs nothing: it was started with no folder.")
        with suppress(ValueError, OSError):
            path = Path(os.path.realpath(self._path / name))
            parts = path.relative_to(self._path).parts
            if path.suffix in suffixes and path.is_file() and not any(map(_is_private, parts)):
                return path
        raise NotFound(f"The server's folder has no {what} {name[:200]}.")

    def specs(self) -> list[Spec]:
        """Every file in it that reads as one."""
        found, seen = [], 0
        for folder, folders, names in os.walk(self._path) if self._path else ():
            folders[:] = sorted(f for f in folders if not _is_private(f) and seen < _MAX_FILES)
            seen += len(names)
            for name in sorted(name for name in names if name.endswith(_SPECS)):
                with suppress(ConfigError):
                    found.append(load_spec(Path(folder, name)))
        return found


def _is_private(name: str) -> bool:
    return name.startswith(".") or name in ("node_modules", "site-packages")
