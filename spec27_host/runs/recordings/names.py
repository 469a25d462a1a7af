"""Name the files and folders of recordings."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from spec27_host.runtime import endpoint
from spec27_host.specs.model import AgentChoice

_MAX_NAME_CHARACTERS = 80


def file_name(text: str) -> str:
    """Turn text into a file name that is valid everywhere, and unique even if case is ignored."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", text.lower()).strip("-")[:_MAX_NAME_CHARACTERS]
    if plain == text:
        return plain
    return f"{plain}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}".lstrip("-")


def agent_stem(path: str | None, options: dict[str, Any]) -> str:
    """Name an agent for its file alone, however the path was typed."""
    if options.get("command"):
        return "command"
    return "url" if endpoint.name_for(options) else file_name(Path(path or "").stem)


def with_folders(
    agents: Sequence[AgentChoice], listed: Sequence[AgentChoice] = ()
) -> list[AgentChoice]:
    """Give each of several agents its own folder of recordings.

    An agent that the caller chose keeps the folder that it has among those that its spec has
    `listed`. One that is not listed gets another, so that it replaces none of their recordings.
    """
    if (
        listed
        and [*map(_identity, agents)] != [*map(_identity, listed)]
        and len(agents) <= len(listed)
    ):
        known = {_identity(each): each.folder for each in reversed(with_folders(listed))}

        def folder_of(agent: AgentChoice) -> str | None:
            stem = agent_stem(agent.path, agent.options)
            return known.get(_identity(agent), f"{stem}-other" if stem in known.values() else stem)

        chosen = [replace(each, folder=folder_of(each)) for each in agents]
        if len({each.folder for each in chosen}) == len(chosen):
            return chosen
    if len(agents) < 2:
        return list(agents)
    stems = [agent_stem(agent.path, agent.options) for agent in agents]
    return [
        replace(agent, folder=agent.folder or (stem if stems.count(stem) == 1 else f"{stem}-{n}"))
        for n, (agent, stem) in enumerate(zip(agents, stems, strict=True), 1)
    ]


def _identity(agent: AgentChoice) -> tuple[object, ...]:
    options = agent.options
    named = (str(options.get(name)) for name in ("function", "url", "command"))
    return os.path.realpath(agent.path or ""), *named
