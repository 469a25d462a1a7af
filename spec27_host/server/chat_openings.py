"""Prepare a page's chat: as a case of a spec starts, or from a turn of a stored conversation.

These functions read files and the store, so call them from a thread.
"""

import os
import uuid
from collections.abc import Collection, Mapping
from typing import Any

from msgspec.structs import replace

from spec27_host.records.errors import ConfigError
from spec27_host.runs.openings import agents_of, opening_for
from spec27_host.runs.planning import Choices, Job, blank_result
from spec27_host.runs.stored_case import StoredCase
from spec27_host.runs.stored_chat import Source
from spec27_host.runtime.opening import Opening
from spec27_host.server.live import LiveConversation
from spec27_host.server.service import Service
from spec27_host.store.store import NotFound

HOW_TO_PLAY_LIVE = "tick “Play the earlier turns again for real”"
Prepared = tuple[LiveConversation, Opening]


def as_usual(service: Service, workspace: str, name: str) -> Prepared:
    """Prepare a chat that starts as the first case of the agent's own spec does."""
    folder = service.folder
    agent, index, path = (
        service.agent(workspace, name),
        folder.spec_index(),
        str(folder.agent(name)),
    )
    conversation = LiveConversation(workspace, name, index.options_of(path), from_a_page=True)
    if (found := index.first_case_of(path)) is None:
        return conversation, Opening(agent).branch(None)
    spec, case = found
    conversation.source = Source(os.path.relpath(spec, folder.path), case)
    context = {"instructions": case.whole_instructions, "data": case.context}
    return conversation, Opening(agent, context, given=case.given).branch(None)


def as_a_case(service: Service, workspace: str, name: str, spec_name: str, case: str) -> Prepared:
    """Prepare a chat that starts as a case does in a run of this agent, with its faults too."""
    choices = Choices(agents=[name], workspace=workspace, options=service.imposed_on(workspace))
    spec, hidden = service.spec_with(spec_name, choices, keep_names=False)
    if (found := next((each for each in spec.cases if each.name == case), None)) is None:
        raise NotFound(f"{spec_name} has no case {case[:200]} now. Choose again.")
    (agent,) = agents_of(replace(spec, record=None, replay=None), hidden).values()
    job = Job(0, found, 0, name, found.variants[-1] if found.inject else None)
    blank = blank_result(job, str(uuid.uuid4()))
    source = Source(spec_name, found, gives_checks=True, judge=spec.judge)
    options = spec.agents[0].options
    conversation = LiveConversation(workspace, name, options, source=source, from_a_page=True)
    return conversation, opening_for(agent, found, blank).branch(None)


def at_a_turn(service: Service, workspace: str, name: str, turn: int, live: bool) -> Prepared:
    """Prepare a chat that continues from a turn of a stored conversation."""
    store, folder = service.store, service.folder
    run_id, result = store.conversation(name, workspace)
    choices = Choices(options=service.imposed_on(workspace))
    found = StoredCase(store, result.id, choices, follows_edits=True)
    spec, index = found.spec, folder.spec_index()
    path = os.path.realpath(spec.agents[0].path or "")
    # A stored chat has no spec file. Any other run's options come from its spec.
    is_in_folder = folder.holds(path if found.case.is_unchecked else spec.path)
    if not (is_in_folder or store.run(run_id).is_from_a_server):
        raise ConfigError(
            "This conversation does not come from a spec in the server's folder. "
            f"Reopen it with: spec27 try --from {result.id[:8]} --turn {turn} --store STORE"
        )
    found.hidden += index.answer_files
    opening = found.opening(turn, live=live, how_to_ask=HOW_TO_PLAY_LIVE)
    shown = os.path.relpath(path, folder.path) if folder.holds(path) else result.agent
    options = spec.agents[0].options
    source = None
    if found.case.is_unchecked:
        options = _without_hidden(options, {*found.hidden, *index.modules})
    else:
        spec_name = os.path.relpath(spec.path, folder.path) if spec.path else spec.name
        source = Source(spec_name, found.case, gives_checks=True, judge=spec.judge)
    return LiveConversation(
        workspace, shown, options, found.note, source, from_a_page=True
    ), opening


def _without_hidden(options: Mapping[str, Any], ours: Collection[str]) -> dict[str, Any]:
    """Take the files that the server hides by itself out of a stored chat's options."""
    kept = {name: value for name, value in options.items() if name != "hide"}
    if own := [file for file in options.get("hide", []) if file not in ours]:
        kept["hide"] = own
    if services := options.get("services"):
        kept["services"] = {
            origin: _without_hidden(each, ours) for origin, each in services.items()
        }
    return kept
