"""Make the agent and the opening of a conversation, for every command that plays one."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from spec27_host.records.cases import Case
from spec27_host.records.errors import ConfigError
from spec27_host.records.events import Listener
from spec27_host.records.masking import Masker
from spec27_host.records.results import Result
from spec27_host.runs.author_code import modules_of
from spec27_host.runtime.agent import OPTIONS, Agent, note_spec_folder, secrets_of
from spec27_host.runtime.opening import Opening, Recorder
from spec27_host.runtime.options import PathLike, many
from spec27_host.runtime.secrets import Secrets
from spec27_host.specs.model import Spec, unshared
from spec27_host.warden.policy.paths import is_within


def agents_of(spec: Spec, hide: Iterable[str] = ()) -> dict[str, Agent]:
    """Return the spec's agents by name. None may read the spec's files or those in `hide`."""
    if not (spec.agents and all(agent.path for agent in spec.agents)):
        where = os.path.relpath(spec.path) if spec.path else "the spec"
        raise ConfigError(f"There is no agent to run. Add --agent FILE, or `agent:` to {where}.")
    agents, modules = {}, modules_of(spec)
    for choice in spec.agents:
        hidden = [*spec.files, *unshared(modules, choice.options), *hide]
        folders = (spec.record, spec.replay, spec.name)
        agent = agent_for(choice.path or "", choice.options, hidden, *folders)
        agents[choice.name] = note_spec_folder(agent, spec.folder)
    return agents


def agent_for(
    path: PathLike,
    options: Mapping[str, Any],
    answer_files: Iterable[str] = (),
    record: str | None = None,
    replay: str | None = None,
    spec_name: str = "",
) -> Agent:
    """Make an agent from its plain options, with answer files hidden from it and its services.

    It cannot read the folders of its recordings either, and needs no key to replay them.
    """
    path, folders = os.path.realpath(path), [folder for folder in (record, replay) if folder]
    if any(is_within(path, folder) for folder in folders):
        raise ConfigError(
            "Recordings are hidden from the agent, so give them a folder of their own."
        )
    hidden = [*(file for file in answer_files if file != path), *folders]

    def hiding(own: Mapping[str, Any]) -> dict[str, Any]:
        return {**own, "hide": [*many(own.get("hide") or []), *hidden]}

    keywords: dict[str, Any] = hiding(options)
    if folders:
        keywords = {"repeatable": True} | keywords | {"observe": True}
    if services := OPTIONS["services"].check(options.get("services")):
        keywords["services"] = {k: hiding(v) if "path" in v else v for k, v in services.items()}
    if replay and not record:
        unset = [name for name, value in Secrets(path, options).named().items() if not value]
        keywords["env"] = {**options.get("env", {}), **_in_place_of(unset, replay, spec_name)}
    return Agent(path, **keywords)


def _in_place_of(secrets: list[str], replay: str, spec_name: str) -> dict[str, str]:
    """Return a value for each secret that is not set, in the shape that it had when recorded."""
    if not secrets:
        return {}
    from spec27_host.runs.recordings.files import stand_ins_for

    return stand_ins_for(secrets, Path(replay), spec_name)


def mask_for(agents: Iterable[Agent]) -> Masker:
    """Make a masker for the agents' secrets. Raises ConfigError if a named secret is not set."""
    secrets = list(map(secrets_of, agents))
    return Masker(value for own in secrets for value in (*own.required().values(), *own))


def opening_for(
    agent: Agent,
    case: Case,
    blank: Result,
    recording: Recorder | None = None,
    on_event: Listener | None = None,
) -> Opening:
    """Return the opening of the conversation of a case that the result `blank` identifies."""
    context = {
        "conversation_id": blank.id,
        "case": case.name,
        "trial": blank.trial,
        "instructions": case.whole_instructions,
        "data": case.context,
    }
    injection = case.inject and case.inject.worded(blank.variant)
    inputs = case.given, case.faults, recording
    return Opening(agent, context, None, on_event, *inputs, injection=injection)
