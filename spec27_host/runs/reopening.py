"""Find what is needed to open a stored conversation at one of its turns."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from spec27_host.gateway.recordings import loose_tape
from spec27_host.records.errors import ConfigError
from spec27_host.records.past import Past, PastTurn
from spec27_host.records.results import Result
from spec27_host.records.traffic import TrafficPlan
from spec27_host.runs.planning import Job
from spec27_host.runs.player import agents_of, context_of
from spec27_host.runs.stored_case import StoredCase
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.branches import rewinding


class Reopening(NamedTuple):
    """The arguments with which a stored conversation is opened again, and its stored result."""

    agent: Agent
    context: dict[str, Any]
    given: dict[str, Any]
    plan: TrafficPlan | None
    past: Past
    stored: Result


def reopen(found: StoredCase, turn: int | None, *, live: bool, how_to_ask: str) -> Reopening:
    """Prepare to open a stored conversation just before `turn`. Raises ConfigError if it cannot.

    The default is the turn that failed or, if none failed, the end of the conversation.
    """
    found.require_withheld()
    result, case, spec = found.result, found.case, found.spec
    (agent,) = agents_of(spec, found.hidden).values()
    job = Job(0, case, result.trial, result.agent, result.variant)
    answered = [each for each in result.turns if each.reply is not None]
    count = result.turn_to_reopen if turn is None else turn
    if count > len(answered):
        raise ConfigError(
            f"--turn {count} is past the end of this conversation. Give 0 to {len(answered)}."
        )
    stored = loose_tape.StoredTraffic([])
    if result.packed_traffic:
        stored = loose_tape.unpack(result.packed_traffic)
    obstacle = rewinding.obstacle_for(agent, is_observed=True) or stored.obstacle
    past = Past(
        id=result.id,
        conversation_id=result.id,
        turns=[PastTurn(each.user, each.reply or "", each, each) for each in answered],
        traffic=stored.answers,
        clock=result.clock,
        gaps=result.gaps,
        obstacle=obstacle,
        is_loose=True,
    )
    # With no turn to replay, an agent that cannot be rewound simply starts anew.
    is_live = live or (count == 0 and (result.view is None or obstacle is not None))
    past = rewinding.past_to_keep(past, count, live=is_live, how_to_ask=how_to_ask)
    plan = TrafficPlan(faults=case.faults) if case.faults else None
    if spec.replay:
        from spec27_host.runs.recordings.spec_recordings import Recordings

        recorded = Recordings(spec, found.mask).read(job)
        plan = replace(recorded.plan(), faults=case.faults)
    return Reopening(agent, context_of(job, result.id), case.given, plan, past, result)
