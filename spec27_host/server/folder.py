"""The agents and specs that a server may run. A request can only name one of these."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from spec27_host.records.errors import ConfigError
from spec27_host.runtime.agent import SUFFIXES
from spec27_host.specs.loading import load_spec
from spec27_host.store.store import NotFound
from spec27_host.textfile import read_text
from spec27_host.warden.policy.view import stamp

_SPECS = (".yaml", ".yml", ".json")
_MAX_FILES = 2000
_SPEC_KEY = re.compile(r"""\b(cases|dataset|input_sets)["']?\s*:""")


class Survey:
    """What a folder's specs say of its agents, and the files that no agent may read."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.options: dict[str | None, dict[str, Any]] = {}
        self.answers: list[str] = []
        for path in paths:
            try:
                spec = load_spec(path)
            except ConfigError:
                with suppress(ConfigError):  # One with a mistake in it holds answers all the same.
                    self.answers += [path] * bool(
                        _SPEC_KEY.search(read_text(Path(path), "spec", 8))
                    )
            else:
                self.answers += spec.files
                self.options = {agent.path: agent.options for agent in spec.agents} | self.options


class Folder:
    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._path = Path(os.path.realpath(path)) if path is not None else None
        self._last: tuple[object, Survey] | None = None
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

    def survey(self) -> Survey:
        """The same object, until a file that could be a spec comes, goes or changes."""
        stamps: dict[str, object] = {}
        seen = 0
        for folder, folders, names in os.walk(self._path) if self._path else ():
            folders[:] = sorted(f for f in folders if not _is_private(f) and seen < _MAX_FILES)
            seen += len(names)
            paths = (f"{folder}/{name}" for name in sorted(names) if name.lower().endswith(_SPECS))
            stamps |= {path: stamp(path) for path in paths}
        if self._last is None or self._last[0] != stamps:
            self._last = (stamps, Survey(stamps))
        return self._last[1]


def _is_private(name: str) -> bool:
    return name.startswith(".") or name in ("node_modules", "site-packages")
