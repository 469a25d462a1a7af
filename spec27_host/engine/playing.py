"""Play one case, and score it: (case, session, user, checks) -> Result."""

from collections.abc import Sequence
from typing import NamedTuple

import anyio
from msgspec.structs import asdict, replace

from spec27_host.checks.grader import Grader
from spec27_host.engine.dialogue import Dialogue
from spec27_host.engine.observer import Observer
from spec27_host.records.results import Result, total_usage
from spec27_host.records.transcript import Transcript
from spec27_host.runtime.session import Session
from spec27_host.users.context import UserNotes
from spec27_host.users.user import User

_CANCELLED_CHECK_SECONDS = 2


class Participants(NamedTuple):
    session: Session
    user: User
    user_notes: UserNotes


async def play(
    blank: Result, participants: Participants, grader: Grader, observers: Sequence[Observer] = ()
) -> Result:
    """Play the grader's case. `blank` says which conversation of its run this is."""
    (session, user, notes), case = participants, grader.case
    dialogue = Dialogue(
        session, user, case.max_turns, case.limits, notes.usage, grader.misses, observers
    )
    try:
        if session.transcript.ending is None:
            for observer in observers:
                await observer.on_start(result_of(blank, dialogue.transcript, participants))
            await dialogue.run()
        grader.unmasked_world = session.unmasked_world
        result = result_of(blank, dialogue.transcript, participants)
        for observer in observers:
            await observer.on_end(result)
    except anyio.get_cancelled_exc_class():
        # Its checks are made now or never: only they see what masking took out.
        result = result_of(blank, dialogue.transcript, participants)
        with anyio.move_on_after(_CANCELLED_CHECK_SECONDS, shield=True):
            result = await grader.grade(result)
        await _report(result, observers)
        raise
    return await score(result, grader, observers)


async def score(result: Result, grader: Grader, observers: Sequence[Observer] = ()) -> Result:
    """Score a conversation that has ended, whether just now or in an earlier run."""
    try:
        result = await grader.grade(result)
        if result.awaits_judge:
            await _report(result, observers)  # So that the agent's part need never be repeated.
            result = await grader.grade(result, ask_judge=True)
    finally:
        await _report(result, observers)
    return result


def result_of(blank: Result, transcript: Transcript, participants: Participants) -> Result:
    """The result so far, before any check."""
    session, _, notes = participants
    by_agent = [{"agent": turn.usage} for turn in transcript.turns if turn.usage]
    return replace(
        blank,
        **asdict(transcript),
        usage=total_usage(blank.usage, {"simulator": notes.usage}, *by_agent),
        waits=notes.waits.copy(),
        varied_turns=notes.varied_turns,
        masked=(session.unmasked_turns, session.unmasked_world)
        != (session.transcript.turns, transcript.world),
        node=session.node,
        sampled=blank.sampled and transcript.played_out,
    )


async def _report(result: Result, observers: Sequence[Observer]) -> None:
    for observer in observers:
        await observer.on_result(result)
