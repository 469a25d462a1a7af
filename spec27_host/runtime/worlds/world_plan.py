"""Check an agent's fixture and services, and say what each sandbox is to be given or denied."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from spec27_host.records.errors import ConfigError
from spec27_host.records.traffic import CannedReply, Origin
from spec27_host.runtime.entry_point import SUFFIXES, locate
from spec27_host.runtime.options import real_paths
from spec27_host.runtime.worlds.services import origin_of, replies_of
from spec27_host.runtime.worlds.world_files import ServiceFiles, files_of_fixture, files_of_service

_INHERITED = ("python", "timeout", "load_timeout", "isolation", "no_preload", "repeatable")


class WorldPlan:
    """The checked fixture and services of the agent at `path`, which has these plain `options`.

    Making a plan starts nothing. Raises ConfigError if the fixture or a service cannot be used.
    """

    def __init__(self, path: Path, options: dict[str, Any]) -> None:
        self._path, self._options = path, options
        self._fixture = Path(options["fixture"]) if "fixture" in options else None
        self.apps: dict[Origin, tuple[Path, dict[str, Any]]] = {}
        """The file and the options of each service with code. It is run as an agent would be."""
        self.replies: dict[Origin, list[CannedReply]] = {}
        self.readable = self._fixture_files(self._fixture) if self._fixture else []
        """The fixture's files, which the agent's sandbox must be able to read."""
        self.withheld: list[Path] = []
        """The services' files, which the agent may not read."""
        for name, entry in options.get("services", {}).items():
            origin = origin_of(name)
            if "replies" in entry:
                self.replies[origin] = replies_of(origin, entry["replies"])
            else:
                with about_the_service(origin):
                    self.apps[origin] = self._add_app(entry)

    def _fixture_files(self, fixture: Path) -> list[Path]:
        """Check the fixture, and return the files that it needs."""
        if not os.path.isfile(fixture) or not os.access(fixture, os.R_OK):
            raise ConfigError(f"There is no fixture {fixture} that can be read. Check the path.")
        is_python, folder = self._path.suffix == ".py", self._options.get("root", self._path.parent)
        if fixture.suffix not in SUFFIXES or (fixture.suffix == ".py") != is_python:
            language = "Python" if is_python else "JavaScript"
            raise ConfigError(
                f"A fixture runs inside its agent, so {fixture.name} must be a {language} file. "
                "For a backend that any agent can call, use a service."
            )
        if fixture == self._path:
            raise ConfigError(f"{fixture.name} is the agent. Give the fixture a file of its own.")
        if any(map(fixture.is_relative_to, self._options.get("hide", []))):
            raise ConfigError(
                f"The fixture {fixture} is hidden from the agent, in which it must run."
            )
        if not (is_python or fixture.is_relative_to(folder)):
            # Its imports would otherwise be second copies of the agent's modules.
            raise ConfigError(
                f"A JavaScript fixture must be in its agent's folder, {folder}. "
                "Move it there, or name a --root that holds both."
            )
        return files_of_fixture(fixture, Path(folder))

    def _add_app(self, entry: dict[str, Any]) -> tuple[Path, dict[str, Any]]:
        """Check a service's entry, and withhold its files. Returns its file and its options."""
        own = {name: value for name, value in entry.items() if name != "path"}
        name, implied = locate(entry["path"], root=own.get("root"))
        path = Path(os.path.realpath(name))
        if not (os.path.isfile(path) and path.suffix == ".py"):
            raise ConfigError(f"there is no Python file {name}. Name the one that defines its app.")
        if path in (self._path, self._fixture):
            raise ConfigError(
                f"the agent may not read {path.name}. Give the app a file of its own."
            )
        options = {name: value for name, value in self._options.items() if name in _INHERITED}
        options |= {"function": "app"} | implied | own
        if options.get("isolation") != "process" and not own.get("allow_hosts"):
            options.setdefault("network", "none")  # A service must not call the server it imitates.
        root = options.get("root")
        files = files_of_service(path, Path(os.path.realpath(root)) if root else None)
        hidden = real_paths("hide", options.get("hide", []), must_exist=False)
        self.withheld += self._unshared(path, files)
        return path, options | {"hide": [file for file in hidden if file not in files.code]}

    def _unshared(self, app: Path, files: ServiceFiles) -> list[Path]:
        """Return a service's files, other than those that `allow_read` shares with the agent."""
        shared = list(map(Path, self._options.get("allow_read", [])))
        needed = [self._path, *filter(None, [self._fixture]), *shared]
        # A module cannot be imported without the __init__.py of each package around it.
        needed += [folder / "__init__.py" for path in needed for folder in path.parents]
        packages = [path for path in shared if (path / "__init__.py").exists()]
        others = [
            file
            for file in (*files.code, *files.data)
            if file not in needed and not any(map(file.is_relative_to, packages))
        ]
        bytecode = [file for file in files.data if file.name.startswith(f"{app.stem}.cpython")]
        return list(dict.fromkeys([app, *bytecode, *others]))


@contextmanager
def about_the_service(origin: Origin) -> Iterator[None]:
    """Name a service in any ConfigError that a `with` block raises."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"The service {origin}: {error}") from None
