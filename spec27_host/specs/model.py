"""A spec, once it has been read. Runs store this, so a field may be added, and never renamed."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spec27_host.llm.settings import ModelSettings
from spec27_host.records.cases import Case, Record
from spec27_host.runtime.entry_point import locate


class AgentChoice(Record):
    name: str = ""
    path: str | None = None
    options: dict[str, Any] = {}


class Spec(Record):
    name: str
    cases: list[Case]
    path: str | None = None
    files: list[str] = []
    """The files that it was read from, and its services', which no agent may read."""
    modules: list[str] = []
    """The files that its Python checks and users import."""
    agents: list[AgentChoice] = []
    world: dict[str, Any] = {}
    """The options `fixture` and `services`, for every agent."""
    judge: ModelSettings | None = None
    judge_guidance: str | None = None
    simulator: ModelSettings | None = None
    trials: int = 1
    concurrency: int = 8
    token_budget: int | None = None
    shares_budget: bool = False
    """Whether `token_budget` is the caller's, and so for all the specs of its run together."""
    chosen_judge: str | None = None
    """The model that the caller named over the file's."""
    skip_human: bool = False
    workspace: str = "default"
    replay_ignore: list[str] = []
    """For every agent, beside its own."""
    record: str | None = None
    replay: str | None = None
    """The folders of its recordings."""
    prunes: bool = False
    """Whether recordings that are not used are to be removed."""
    is_whole: bool = True
    """False if the caller chose among its cases, or their trials."""
    notices: list[str] = []
    """Warnings about it."""
    log: str | None = None
    """The file that its conversations were imported from. They are the trials of its one case."""

    @property
    def inputs(self) -> list[str]:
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
        return self.path and os.path.realpath(os.path.dirname(self.path))

    def trials_of(self, case: Case) -> int:
        return case.trials or self.trials


def unshared(modules: list[str], options: Mapping[str, Any]) -> list[str]:
    """Those of a spec's modules to hide from an agent with these options.

    An agent that needs one of them too names it, or its package, under `allow_read`.
    """
    named = [os.path.realpath(path) for path in options.get("allow_read", [])]
    packages = tuple(f"{path}/" for path in named if os.path.isfile(f"{path}/__init__.py"))
    # A module cannot be imported without the __init__.py of each package around it.
    named += [f"{folder}/__init__.py" for path in named for folder in Path(path).parents]
    return [file for file in modules if file not in named and not file.startswith(packages)]


def with_world(world: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """An agent's options, with a spec's fixture and services where it has none of its own."""
    merged = {**world, **options}
    if services := {**world.get("services", {}), **options.get("services", {})}:
        merged["services"] = services
    return merged


def service_files(options: Mapping[str, Any]) -> list[str]:
    apps = [entry["path"] for entry in options.get("services", {}).values() if "path" in entry]
    return [os.path.realpath(locate(path).path) for path in apps]
