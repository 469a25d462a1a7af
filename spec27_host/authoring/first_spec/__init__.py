"""`spec27 init`: read a project, and write a first spec for its agent."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from spec27_host.atomic_file import write_atomically
from spec27_host.authoring.first_spec import candidates
from spec27_host.authoring.first_spec.settings import settings_for
from spec27_host.authoring.first_spec.text import spec_text
from spec27_host.records.errors import ConfigError
from spec27_host.runtime import endpoint
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.entry_point import locate

_MAX_OTHERS_NAMED = 4


class FirstSpec(NamedTuple):
    """The spec that was written."""

    path: Path
    notes: list[str]
    """What the author must still do before the spec can run, or may want to check."""


def write_first_spec(name: str | None, options: dict[str, Any], output: str | None) -> FirstSpec:
    """Write a first spec for the agent `name`, or else for the one found in the current folder.

    `name` and `options` are as for `Agent`. Raises ConfigError rather than overwrite a file.
    """
    found = _completed(name or "", options)
    options = found.options | options
    agent = Agent(found.name, **options)
    path = Path(os.path.expanduser(output or f"{_stem_for(agent)}.spec27.yaml"))
    if path.suffix not in (".yaml", ".yml"):
        raise ConfigError(f"The spec is YAML, so give --output a name such as {path.stem}.yaml.")
    settings = settings_for(agent, options, Path(os.path.realpath(path.parent)))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path, replace=False) as file:
            file.write(spec_text(settings, path.name))
    except OSError as error:
        raise ConfigError(
            f"Cannot write {path}: {error.strerror}. Choose another name with --output FILE."
        ) from None
    notes = [setting.to_do for setting in settings if setting.to_do]
    if others := ", or ".join(found.others[:_MAX_OTHERS_NAMED]):
        notes.append(f"Its agent is {found.arguments}. For another, give `init` {others}")
    return FirstSpec(path, notes)


def _completed(name: str, options: dict[str, Any]) -> candidates.Candidate:
    """Return the agent that the author means, with the options that its source suggests."""
    named = candidates.Candidate(candidates.Kind.DECLARED, name)
    if command := options.get("command"):
        folder = Path(options.get("root", "."))
        return named._replace(
            options={} if "prompt" in options else candidates.options_for(command, folder)
        )
    if not name:
        return named if endpoint.name_for(options) else candidates.find_agent(Path.cwd())
    path, implied = locate(name, root=options.get("root"))
    if endpoint.built_in(path) or not os.path.isfile(path):
        return named
    found = list(candidates.in_file(Path(path)))
    if function := options.get("function") or implied.get("function"):
        same = (each for each in found if each.name.endswith(f":{function}"))
        return named._replace(options=next(same, named).options)
    return candidates.likeliest(found) if found else named


def _stem_for(agent: Agent) -> str:
    """Return the start of the spec's default file name."""
    if endpoint.built_in(agent.path):
        return "agent"
    is_generic = agent.path.stem in ("__init__", "index")
    return agent.path.parent.name if is_generic else agent.path.stem
