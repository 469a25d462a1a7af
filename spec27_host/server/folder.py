"""The agents and specs that a server may run. A request can only name one of these."""

import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from spec27_host.records.errors import ConfigError
from spec27_host.runtime.entry_point import SUFFIXES
from spec27_host.server.survey import Survey
from spec27_host.specs.folders import SPEC_SUFFIXES, is_private, possible_specs
from spec27_host.store.store import NotFound
from spec27_host.warden.policy.paths import stamp

_MAX_FOLDERS = 1000
_PROCESS = re.compile(
    rb"^((async )?def process\(|process\b|from .* import .*\bprocess\b|export default"
    rb"|export .*\bprocess\b|(module\.)?exports\b)",
    re.M,
)


class Folder:
    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._as_named = None if path is None else os.path.abspath(path)
        self._last: tuple[dict[str, object], Survey] | None = None
        """The stamps of the files that the last survey read, and that survey."""
        if self.path is not None and not self.path.is_dir():
            raise ConfigError(f"{path} is not a folder. Name the one with the agents and specs.")

    @property
    def path(self) -> Path | None:
        """Its real path now. A deployment may swap a symbolic link to a new release."""
        return None if self._as_named is None else Path(os.path.realpath(self._as_named))

    def holds(self, file: str | None) -> bool:
        return bool(file and self.path and Path(os.path.realpath(file)).is_relative_to(self.path))

    def specs(self) -> list[str]:
        return [os.path.relpath(spec, self.path) for spec in self.survey().specs]

    def agents(self) -> list[str]:
        """Those that a spec names, and the other files that seem to define `process`."""
        survey, top, found = self.survey(), self.path, []
        for folder, folders, names in islice(os.walk(top), _MAX_FOLDERS) if top else ():
            folders[:] = sorted(name for name in folders if not is_private(name))
            for path in (f"{folder}/{n}" for n in sorted(names) if n.endswith(SUFFIXES)):
                is_other = path in survey.answers or is_private(os.path.basename(path))
                if path in survey.named_agents or (not is_other and _defines_process(path)):
                    found.append(os.path.relpath(path, top))
        return found

    def agent(self, name: str) -> Path:
        return self._find(name, SUFFIXES, "agent")

    def spec(self, name: str) -> Path:
        return self._find(name, SPEC_SUFFIXES, "spec")

    def _find(self, name: str, suffixes: tuple[str, ...], what: str) -> Path:
        if (folder := self.path) is None:
            raise NotFound("This server runs nothing: it was started with no folder.")
        with suppress(ValueError, OSError):
            path = Path(os.path.realpath(folder / name))
            parts = path.relative_to(folder).parts
            if path.suffix in suffixes and path.is_file() and not any(map(is_private, parts)):
                return path
        raise NotFound(f"The server's folder has no {what} {name[:200]}.")

    def survey(self) -> Survey:
        """The same object, until a spec or a file that it names comes, goes or changes."""
        specs = possible_specs(self.path) if self.path else []
        if self._last is not None:
            stamps, survey = self._last
            # A fault may be a missing file, which has no stamp to watch.
            if not survey.has_faults and stamps == _stamps(
                [*specs, *survey.answers, *survey.modules]
            ):
                return survey
        stamps, survey = _stamps(specs), Survey(specs)
        self._last = (_stamps([*survey.answers, *survey.modules]) | stamps, survey)
        return survey


def _defines_process(path: str) -> bool:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return bool(_PROCESS.search(file.read(2**20)))
    return False


def _stamps(paths: list[str]) -> dict[str, object]:
    return {path: stamp(path) for path in paths}
