"""Assemble what a branch needs of a session: its answered turns, its traffic and its states."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from spec27_host.records.past import Past
from spec27_host.records.state import WorldRecord
from spec27_host.runtime.branches.rewinding import obstacle_for, obstacle_in
from spec27_host.runtime.sessions.calling import AgentCaller

if TYPE_CHECKING:
    from spec27_host.runtime.sessions.observation import Observation


def past_of(caller: AgentCaller, last_state: WorldRecord | None) -> Past:
    """Return the past of a caller's session. `last_state` is the state that it ended in, if any."""
    request, transcript, turns = caller.request, caller.transcript, caller.answered_turns
    traffic, service_requests = None, []
    if caller.observation is not None:
        traffic = caller.observation.rewinder.for_a_branch()
        service_requests = caller.observation.traffic.kept.service_requests
    states = caller.states.copy()
    if last_state is not None and not last_state.is_partial:
        # The last state may include what a broken turn or the agent's exit did.
        is_changed = transcript.broken or any(each.turn >= len(turns) for each in service_requests)
        states[len(turns) + 1 if is_changed else len(turns)] = last_state
    obstacle = obstacle_for(request.agent, is_observed=traffic is not None)
    return Past(
        id=request.id,
        conversation_id=request.conversation_id,
        turns=turns.copy(),
        traffic=traffic,
        service_requests=service_requests.copy(),
        clock=transcript.clock.copy(),
        states=states,
        first_state=next(iter(states.values()), None),
        gaps=transcript.gaps,
        obstacle=obstacle or obstacle_in(traffic or []),
    )


def for_an_edited_agent(past: Past, caller: AgentCaller) -> Past:
    """Return a session's past in the form that allows the replay's requests and replies to differ.

    An agent that was not observed is replayed with no network, and so must need none.
    """
    request, observation = caller.request, caller.observation
    return replace(
        past,
        turns=[replace(turn, reply=request.mask(turn.reply)) for turn in past.turns],
        traffic=observation.stored_answers() if observation else [],
        states={},
        first_state=None,
        obstacle=obstacle_for(request.agent, is_observed=True) or obstacle_in(past.traffic or []),
        is_loose=True,
    )


def packed_traffic(observation: "Observation") -> bytes | None:
    """Return the answers to an observed agent's requests, if it has any, packed for the store."""
    from spec27_host.gateway.recordings.loose_tape import StoredTraffic, pack

    if not (answers := observation.stored_answers()):
        return None
    return pack(StoredTraffic(answers, obstacle_in(observation.traffic.kept.exchanges)))
