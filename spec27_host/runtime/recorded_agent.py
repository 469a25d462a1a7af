"""An agent as it runs while it is recorded or replayed."""

import os
from typing import Any

from spec27_host.records.errors import ConfigError
from spec27_host.runtime.agent import Agent, unset_secrets, with_answer_files_hidden
from spec27_host.warden.policy.paths import is_within


def agent_for(path: str, options: dict[str, Any], record: str | None, replay: str | None) -> Agent:
    """Make an Agent that cannot read its recordings, and that needs no key to replay them."""
    if not (record or replay):
        return Agent(path, **options)
    folders = [folder for folder in (record, replay) if folder]
    if any(is_within(os.path.realpath(path), folder) for folder in folders):
        raise ConfigError(
            "Recordings are hidden from the agent, so give them a folder of their own."
        )
    options = with_answer_files_hidden(options, folders) | {"observe": True}
    agent = Agent(path, **options)
    unset = unset_secrets(agent) if record is None else []
    stand_ins = {name: f"spec27-replay-{name}" for name in unset}
    options["env"] = agent.env | stand_ins
    return Agent(path, **options) if unset else agent
