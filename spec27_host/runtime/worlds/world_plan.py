"""Check an agent's fixture and services, and say what each sandbox is to be given or denied."""

import os
from pathlib import Path
from typing import Any

from spec27_host.records.errors import ConfigError
from spec27_host.records.traffic import CannedReply, Origin
from spec27_host.runtime.agent import Agent, folder_of, options_of
from spec27_host.runtime.entry_point import SUFFIXES, locate
from spec27_host.runtime.options import real_paths
from spec27_host.runtime.worlds.services import origin_of, replies_of
from spec27_host.runtime.worlds.world_files import ServiceFiles, files_of_fixture, files_of_service


class WorldPlan:
    """An agent's checked fixture and services, and the files that each sandbox may read.

    Making a plan starts nothing. Raises ConfigError if the fixture or a service cannot be used.
    """

    def __init__(self, agent: Agent) -> None:
        self.apps: dict[Origin, Agent] = {}
        """Each service with code, as an Agent, since its sandbox is started in the same way."""
        self.replies: dict[Origin, list[CannedReply]] = {}
        self.readable = _fixture_files(agent.fixture, agent) if agent.fixture else []
        """The fixture's files, which the agent's sandbox must be able to read."""
        self.withheld: list[Path] = []
        """The services' files, which the agent may not read."""
        for name, entry in agent.services.items():
            origin = origin_of(name)
            if "replies" in entry:
                self.replies[origin] = replies_of(origin, entry["replies"])
                continue
            try:
                self.apps[origin], files = _service(entry, agent)
            except ConfigError as error:
                raise ConfigError(f"The service {origin}: {error}") from None
            self.withheld += _withheld(self.apps[origin], files, agent)


def _fixture_files(fixture: Path, agent: Agent) -> list[Path]:
    """Check a fixture, and return the files that it needs."""
    if not os.path.isfile(fixture) or not os.access(fixture, os.R_OK):
        raise ConfigError(f"There is no fixture {fixture} that can be read. Check the path.")
    language = "JavaScript" if agent.node else "Python"
    if fixture.suffix not in SUFFIXES or (fixture.suffix == ".py") != (language == "Python"):
        raise ConfigError(
            f"A fixture runs inside its agent, so {fixture.name} must be a {language} file. "
            "For a backend that any agent can call, use a service."
        )
    if fixture == agent.path:
        raise ConfigError(f"{fixture.name} is the agent. Give the fixture a file of its own.")
    if any(fixture.is_relative_to(path) for path in agent.hide):
        raise ConfigError(f"The fixture {fixture} is hidden from the agent, in which it must run.")
    if agent.node and not fixture.is_relative_to(folder_of(agent)):
        # Its imports would otherwise be second copies of the agent's modules.
        raise ConfigError(
            f"A JavaScript fixture must be in its agent's folder, {folder_of(agent)}. "
            "Move it there, or name a --root that holds both."
        )
    return files_of_fixture(fixture, folder_of(agent))


def _service(entry: dict[str, Any], agent: Agent) -> tuple[Agent, ServiceFiles]:
    """Check a service's entry. Returns the Agent that describes its sandbox, and its files."""
    own = {name: value for name, value in entry.items() if name != "path"}
    name, implied = locate(entry["path"], root=own.get("root"))
    path = Path(os.path.realpath(name))
    if not (os.path.isfile(path) and path.suffix == ".py"):
        raise ConfigError(f"there is no Python file {name}. Name the one that defines its app.")
    if path in (agent.path, agent.fixture):
        raise ConfigError(f"the agent may not read {path.name}. Give the app a file of its own.")
    shared = ("python", "timeout", "load_timeout", "isolation", "no_preload", "repeatable")
    options = {name: value for name, value in options_of(agent).items() if name in shared}
    options |= {"function": "app"} | implied | own
    if agent.isolation != "process" and not own.get("allow_hosts"):
        options.setdefault("network", "none")  # A service must not call the server it imitates.
    root = options.get("root")
    files = files_of_service(path, Path(os.path.realpath(root)) if root else None)
    hidden = real_paths("hide", options.get("hide", []), must_exist=False)
    options["hide"] = [file for file in hidden if file not in files.code]
    return Agent(path, **options), files


def _withheld(service: Agent, files: ServiceFiles, agent: Agent) -> list[Path]:
    """Return a service's files, other than those that `allow_read` shares with the agent."""
    needed = [agent.path, *filter(None, [agent.fixture]), *agent.allow_read]
    # A module cannot be imported without the __init__.py of each package around it.
    needed += [folder / "__init__.py" for path in needed for folder in path.parents]
    packages = [path for path in agent.allow_read if (path / "__init__.py").exists()]
    others = [
        file
        for file in (*files.code, *files.data)
        if file not in needed and not any(map(file.is_relative_to, packages))
    ]
    bytecode = [file for file in files.data if file.name.startswith(f"{service.path.stem}.cpython")]
    return list(dict.fromkeys([service.path, *bytecode, *others]))
