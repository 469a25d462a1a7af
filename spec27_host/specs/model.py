"""A spec after it has been read. Runs store it, so a field may be added but never renamed."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spec27_host.engine.llm.settings import ModelSettings
from spec27_host.records.cases import Case, Record
from spec27_host.records.transcript import IMPORTED
from spec27_host.runtime.entry_point import locate

WORLD_OPTIONS = ("fixture", "services", "database")


class AgentChoice(Record):
    """An agent that a spec or a caller names, as plain data. Its paths are absolute."""

    name: str = ""
    path: str | None = None
    options: dict[str, Any] = {}
    chosen: list[str] = []
    """The options that the caller set, and not the spec. A variable is named as `env.NAME`."""
    folder: str | None = None
    """The name of its own folder of recordings, if it is one of several agents."""


class ImportedLog(Record):
    """A file of logged conversations, which a run stores and scores in place of playing cases."""

    path: str
    count: int
    tools: list[str] = []
    """The tools that any of the conversations was offered, or called."""


class Spec(Record):
    """The cases of one spec, with all the settings that a run needs to play them."""

    name: str
    cases: list[Case]
    path: str | None = None
    files: list[str] = []
    """The files that no agent may read: the spec, its datasets, its Python and its services."""
    modules: list[str] = []
    """The files that the spec's Python checks and users import."""
    agents: list[AgentChoice] = []
    world: dict[str, Any] = {}
    """The options `fixture`, `services` and `database`, which apply to every agent."""
    judge: ModelSettings | None = None
    judge_guidance: str | None = None
    tests_its_judge: bool = True
    """Whether the judge must get the controls right before it is trusted."""
    simulator: ModelSettings | None = None
    trials: int = 1
    concurrency: int = 8
    token_budget: int | None = None
    shares_budget: bool = False
    """Whether the caller set `token_budget`, which then covers all specs of the run together."""
    chosen_judge: str | None = None
    """The judge's model, if the caller named one in place of the spec's own."""
    skip_human: bool = False
    workspace: str = "default"
    replay_ignore: list[str] = []
    """Patterns that apply to every agent, in addition to the agent's own."""
    record: str | None = None
    """The folder to write recordings to."""
    replay: str | None = None
    """The folder to read recordings from."""
    prunes: bool = False
    """Whether to remove the recordings that the run does not use."""
    is_whole: bool = True
    """False if the caller chose only some of the cases, or set the number of trials."""
    is_selection: bool = False
    """Whether the caller chose only some of the cases, or chose among several agents."""
    notices: list[str] = []
    """Warnings about the spec."""
    shared_checks: Case | None = None
    """The checks at the top of the spec, if it was read for those alone, and so has no cases."""
    imported: ImportedLog | None = None
    """The conversations that `shared_checks` score."""

    @property
    def checked_cases(self) -> list[Case]:
        """Whatever holds the spec's checks: its cases, or its shared checks."""
        return [self.shared_checks] if self.shared_checks else self.cases

    @property
    def agent_names(self) -> list[str]:
        return [IMPORTED] if self.imported else [agent.name for agent in self.agents]

    def planned(self) -> list[tuple[Case, int]]:
        """Return each case, with how many conversations each of its variants has for each agent."""
        if self.imported:
            return [(checks, self.imported.count) for checks in self.checked_cases]
        return [(case, self.trials_of(case)) for case in self.cases]

    @property
    def inputs(self) -> list[str]:
        """All the files that the spec depends on, its agents included."""
        agents = [agent.path for agent in self.agents if agent.path]
        return [*self.files, *self.modules, *self.fixtures, *agents]

    @property
    def fixtures(self) -> list[str]:
        return [agent.options["fixture"] for agent in self.agents if "fixture" in agent.options]

    @property
    def is_offline(self) -> bool:
        """Whether every answer is to come from a recording."""
        return self.replay is not None and self.record is None

    @property
    def folder(self) -> str | None:
        """The real path of the spec's folder, or None if the spec is not a file."""
        return self.path and os.path.realpath(os.path.dirname(self.path))

    def tools_of(self, agent: str) -> list[str]:
        """Return the tools that are known to exist for the agent with this name."""
        own = (each for each in self.agents if self.imported or each.name == agent)
        listed = [tool for each in own for tool in each.options.get("tools", [])]
        return listed + (self.imported.tools if self.imported else [])

    def trials_of(self, case: Case) -> int:
        return case.trials or self.trials


def unshared(modules: list[str], options: Mapping[str, Any]) -> list[str]:
    """Return the modules of a spec that must be hidden from an agent with these options.

    An agent that also needs a module names the module, or its package, under `allow_read`.
    """
    named = [os.path.realpath(path) for path in options.get("allow_read", [])]
    packages = tuple(f"{path}/" for path in named if os.path.isfile(f"{path}/__init__.py"))
    # A module cannot be imported without the __init__.py of each package around it.
    named += [f"{folder}/__init__.py" for path in named for folder in Path(path).parents]
    return [file for file in modules if file not in named and not file.startswith(packages)]


def with_world(world: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return an agent's options with the spec's fixture and services added. Its own ones win."""
    merged = {**world, **options}
    if services := {**world.get("services", {}), **options.get("services", {})}:
        merged["services"] = services
    return merged


def service_files(options: Mapping[str, Any]) -> list[str]:
    """Return the real path of each service's app in an agent's options."""
    apps = [entry["path"] for entry in options.get("services", {}).values() if "path" in entry]
    return [os.path.realpath(locate(path).path) for path in apps]
