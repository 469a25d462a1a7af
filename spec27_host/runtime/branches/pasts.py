"""Make a branch's past from a conversation's log or its stored result, and decide its mode."""

from msgspec.structs import replace

from spec27_host.records.errors import CannotBranch
from spec27_host.records.past import Mode, Past
from spec27_host.records.transcript import Transcript
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.branches.obstacles import obstacle_for, obstacle_in
from spec27_host.runtime.sessions.session import Session


def of_session(session: Session) -> Past:
    """Return the past of a session, for a branch with the same agent."""
    request, log, kept = session.request, session.log, session.kept_exchanges()
    turns = [turn for turn in log.turns if turn.reply is not None]
    traffic, service_requests = (kept.traffic, kept.service_requests) if kept else (None, [])
    states = log.states.copy()
    if log.last_state is not None and not log.last_state.is_partial:
        # The last state may include what a broken turn or the agent's exit did.
        is_changed = log.transcript.broken or any(e.turn >= len(turns) for e in service_requests)
        states[len(turns) + 1 if is_changed else len(turns)] = log.last_state
    obstacle = obstacle_for(request.agent, is_observed=kept is not None)
    return Past(
        id=request.id,
        conversation_id=request.conversation_id,
        turns=turns,
        traffic=traffic,
        service_requests=service_requests,
        clock=log.transcript.clock,
        waits=log.transcript.clock_waits,
        seed=log.transcript.seed,
        states=states,
        first_state=next(iter(states.values()), None),
        gaps=log.transcript.gaps,
        obstacle=obstacle or obstacle_in(traffic or []),
    )


def for_an_edited_agent(agent: Agent, transcript: Transcript, packed_traffic: bytes | None) -> Past:
    """Return the past of a conversation, for an agent whose requests and replies may now differ.

    An agent that was not observed is replayed with no network, and so must need none.
    """
    from spec27_host.gateway.recordings.stored_answers import StoredTraffic, unpack

    stored = unpack(packed_traffic) if packed_traffic else StoredTraffic([])
    return Past(
        id=transcript.id,
        conversation_id=transcript.id,
        turns=[turn for turn in transcript.turns if turn.reply is not None],
        traffic=stored.answers if transcript.view else None,
        clock=transcript.clock,
        waits=transcript.clock_waits,
        seed=transcript.seed,
        stand_ins=stored.stand_ins,
        obstacle=obstacle_for(agent, is_observed=True) or stored.obstacle,
        mode=Mode.EDITED,
    )


def to_keep(past: Past, turns: int | None, *, live: bool, how_to_ask: str) -> Past:
    """Return the first `turns` turns of a past, with its branch's mode. None stands for all.

    Raises CannotBranch if there are too few turns, or if a replay is unsafe and `live` is false.
    `how_to_ask` tells the user how to ask for a live replay.
    """
    answered = len(past.turns)
    count = answered if turns is None else turns
    if isinstance(count, bool) or not (isinstance(count, int) and 0 <= count <= answered):
        noun = "turn" if answered == 1 else "turns"
        raise CannotBranch(
            f"This conversation has {answered} answered {noun}, so a branch can keep 0 to "
            f"{answered}, and not {count!r}."
        )
    advice = f"To play its turns again live, with all their side effects, {how_to_ask}."
    if past.mode is Mode.EDITED:
        # With no turn to replay, an agent that cannot be rewound simply starts anew.
        live |= count == 0 and (past.traffic is None or past.obstacle is not None)
        if past.traffic is None:
            hint = f"The conversation was not observed, so it has no stored answers. {advice}"
            past = replace(past, traffic=[], hint_for_a_miss=hint)
    if live:
        mode = Mode.EDITED_AND_LIVE if past.mode is Mode.EDITED else Mode.LIVE
        return replace(past.until(count), mode=mode)
    if past.obstacle is not None:
        raise CannotBranch(f"This conversation cannot be rewound safely. {past.obstacle} {advice}")
    return past.until(count)
