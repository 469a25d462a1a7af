"""Find the agents and specs in the server's folder. A request can name no others."""

import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from spec27_host.records.errors import ConfigError
from spec27_host.runtime.entry_point import SUFFIXES
from spec27_host.server.spec_index import SpecIndex
from spec27_host.specs.folders import SPEC_SUFFIXES, is_private, possible_specs
from spec27_host.store.store import NotFound
from spec27_host.warden.policy.paths import stamp

_MAX_FOLDERS = 1000
_DEFINES_PROCESS = re.compile(
    rb"^((async )?def process\(|process\b|from .* import .*\bprocess\b|export default"
    rb"|export .*\bprocess\b|(module\.)?exports\b)",
    re.M,
)


class Folder:
    """The folder that a server was started with. Without one, the server can run nothing."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._given_path = None if path is None else os.path.abspath(path)
        self._cached: tuple[dict[str, object], SpecIndex] | None = None
        """The stamps of the files that the latest index was built from, and that index."""
        if self.path is not None and not self.path.is_dir():
            raise ConfigError(f"{path} is not a folder. Name the one with the agents and specs.")

    @property
    def path(self) -> Path | None:
        """The folder's real path. It is not cached, since a deployment may swap a symbolic link."""
        return None if self._given_path is None else Path(os.path.realpath(self._given_path))

    def holds(self, file: str | None) -> bool:
        return bool(file and self.path and Path(os.path.realpath(file)).is_relative_to(self.path))

    def specs(self) -> dict[str, list[str]]:
        """Return the names of each spec's cases."""
        return {
            os.path.relpath(s, self.path): cases for s, cases in self.spec_index().specs.items()
        }

    def broken_specs(self) -> dict[str, str]:
        """Return the error of each spec that does not load."""
        return {os.path.relpath(s, self.path): why for s, why in self.spec_index().broken.items()}

    def agents(self) -> list[str]:
        """List the agents that a spec names, and the other files that seem to define `process`."""
        if (top := self.path) is None:
            return []
        index, found = self.spec_index(), []
        for folder, folders, names in islice(os.walk(top), _MAX_FOLDERS):
            folders[:] = sorted(name for name in folders if not is_private(name))
            for path in (f"{folder}/{n}" for n in sorted(names) if n.endswith(SUFFIXES)):
                is_excluded = path in index.answer_files or is_private(os.path.basename(path))
                if path in index.named_agents or (not is_excluded and _defines_process(path)):
                    found.append(os.path.relpath(path, top))
        return found + [os.path.relpath(spec, top) for spec in index.fileless]

    def agent(self, name: str) -> Path:
        """Return the file that names an agent: its own, or for a command or a URL its spec."""
        with suppress(NotFound):
            if str(spec := self.spec(name)) in self.spec_index().fileless:
                return spec
        return self._find(name, SUFFIXES, "agent")

    def spec(self, name: str) -> Path:
        return self._find(name, SPEC_SUFFIXES, "spec")

    def _find(self, name: str, suffixes: tuple[str, ...], what: str) -> Path:
        """Return the real path of a file in the folder that is not private, or raise NotFound."""
        if (folder := self.path) is None:
            raise NotFound("This server runs nothing: it was started with no folder.")
        with suppress(ValueError, OSError):
            path = Path(os.path.realpath(folder / name))
            parts = path.relative_to(folder).parts
            if path.suffix in suffixes and path.is_file() and not any(map(is_private, parts)):
                return path
        raise NotFound(f"The server's folder has no {what} {name[:200]}.")

    def spec_index(self) -> SpecIndex:
        """Return the index of the folder's specs.

        The same object is returned until a spec, or a file that a spec names, is added, removed or
        changed.
        """
        specs = possible_specs(self.path) if self.path else []
        if self._cached is not None:
            stamps, index = self._cached
            watched = [*specs, *index.answer_files, *index.modules]
            # An error may be caused by a missing file, which has no stamp to watch.
            if not index.has_errors and stamps == _stamps(watched):
                return index
        stamps, index = _stamps(specs), SpecIndex(specs)
        self._cached = (_stamps([*index.answer_files, *index.modules]) | stamps, index)
        return index


def _defines_process(path: str) -> bool:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return bool(_DEFINES_PROCESS.search(file.read(2**20)))
    return False


def _stamps(paths: list[str]) -> dict[str, object]:
    return {path: stamp(path) for path in paths}
