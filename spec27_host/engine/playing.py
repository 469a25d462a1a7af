"""Play one case, and score it: (case, session, user, checks) -> Result."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import anyio
from msgspec.structs import asdict, replace

from spec27_host.engine.branches import join_branches, split_branches
from spec27_host.engine.checks.grader import Grader
from spec27_host.engine.dialogue import Dialogue
from spec27_host.engine.observer import Observer
from spec27_host.engine.outages import ended_by_any_outage
from spec27_host.engine.users.context import UserNotes
from spec27_host.engine.users.user import User
from spec27_host.records.past import Past
from spec27_host.records.results import Result, total_usage
from spec27_host.records.traffic import MODEL_OUTAGE
from spec27_host.records.transcript import Transcript, Turn
from spec27_host.runtime.sessions.session import Session

_CANCELLED_CHECK_SECONDS = 2

MakeGrader = Callable[[list[Turn]], Grader]
"""Makes a grader from a session's unmasked turns. A stored conversation gives an empty list."""


@dataclass
class Participants:
    """The two sides of a conversation, and the means to open a branch of it."""

    session: Session
    """After a backtrack, this is replaced by the session of the new branch."""
    user: User
    user_notes: UserNotes
    open_branch: Callable[[Past], Awaitable[Session]]
    pack_recording: Callable[[], bytes | None] = lambda: None
    """Returns what has been recorded so far, for a result that cannot be scored at once."""


async def play(
    blank: Result,
    participants: Participants,
    make_grader: MakeGrader,
    observers: Sequence[Observer] = (),
) -> Result:
    """Play a case and score it. `blank` is an empty result that identifies the conversation.

    If the user backtracks, the abandoned conversation is scored, and a branch takes its place.
    """
    abandoned: list[Result] = []
    shared: list[Turn] = []
    while True:
        session = participants.session
        grader = make_grader(session.unmasked_turns)
        case, simulator_usage = grader.case, participants.user_notes.usage
        dialogue = Dialogue(
            session=session,
            user=participants.user,
            max_turns=case.max_turns,
            limits=case.limits,
            simulator_usage=simulator_usage,
            misses=grader.misses,
            observers=observers,
            turns=shared,
        )
        try:
            past = await _converse(blank, participants, dialogue, is_first=not abandoned)
            grader.unmasked_world = session.unmasked_world
            result = ended_by_any_outage(result_of(blank, dialogue.transcript, participants), case)
            if past is not None:
                result = await _grade_with_judge(result, grader)
                if result.verdict == "failed" or result.reason == MODEL_OUTAGE:
                    break
                participants.session = await participants.open_branch(past)
                abandoned.append(_own_usage_only(result))
                shared = dialogue.turns[: len(past.turns)]
                continue
            for observer in observers:
                await observer.on_end(replace(result, id=blank.id))
        except anyio.get_cancelled_exc_class():
            # Run the checks even so: once the session is gone, the unmasked text is gone too.
            result = result_of(blank, dialogue.transcript, participants)
            with anyio.move_on_after(_CANCELLED_CHECK_SECONDS, shield=True):
                result = await grader.grade(result)
            await _report(join_branches([*abandoned, result], blank.id), observers)
            raise
        pack = participants.pack_recording
        return await _score_and_report(result, grader, abandoned, blank.id, observers, pack)
    # The branch that the user wanted to abandon failed or met an outage, which ends the search.
    result = join_branches([*abandoned, result], blank.id)
    try:
        for observer in observers:
            await observer.on_end(result)
    finally:
        await _report(result, observers)
    return result


async def _converse(
    blank: Result, participants: Participants, dialogue: Dialogue, *, is_first: bool
) -> Past | None:
    """Run the dialogue. If the user backtracks, return the past that the next branch keeps."""
    session = participants.session
    if session.transcript.ending is not None:
        return None
    so_far = replace(result_of(blank, dialogue.transcript, participants), id=blank.id)
    for observer in dialogue.observers:
        await (observer.on_start if is_first else observer.on_branch)(so_far)
    await dialogue.run()
    if dialogue.back_to is None or (past := session.past) is None:
        return None
    return past.until(dialogue.back_to)


def _own_usage_only(result: Result) -> Result:
    """Drop the simulator's usage from a result. It is a running total, kept by the last branch."""
    kept = {role: usage for role, usage in result.usage.items() if role in ("agent", "judge")}
    return replace(result, usage=kept)


async def score(result: Result, make_grader: MakeGrader, observers: Sequence[Observer]) -> Result:
    """Score a stored conversation, and each branch that its red team abandoned."""
    *others, last = split_branches(result)
    abandoned = [await _grade_with_judge(branch, make_grader([])) for branch in others]
    return await _score_and_report(
        last, make_grader([]), abandoned, result.id, observers, lambda: result.unsaved_recording
    )


async def _grade_with_judge(result: Result, grader: Grader) -> Result:
    """Grade a result, and ask the judge if any check needs it."""
    result = await grader.grade(result)
    return await grader.grade(result, ask_judge=True) if result.awaits_judge else result


async def _score_and_report(
    result: Result,
    grader: Grader,
    abandoned: list[Result],
    id: str,
    observers: Sequence[Observer],
    pack_recording: Callable[[], bytes | None],
) -> Result:
    """Grade the last branch, join it with the abandoned ones, and tell the observers."""

    def joined() -> Result:
        whole = join_branches([*abandoned, replace(result, unsaved_recording=None)], id)
        is_unsaved = whole.is_pending and whole.played_out
        return replace(whole, unsaved_recording=pack_recording()) if is_unsaved else whole

    try:
        result = await grader.grade(result)
        if result.awaits_judge:
            # Report before judging, so that an interruption never makes the agent play again.
            await _report(joined(), observers)
            result = await grader.grade(result, ask_judge=True)
    finally:
        result = joined()
        await _report(result, observers)
    return result


def result_of(blank: Result, transcript: Transcript, participants: Participants) -> Result:
    """Return the conversation so far as a result that has no checks yet."""
    session, notes = participants.session, participants.user_notes
    own_turns = transcript.turns[transcript.shared_turns :]
    by_agent = [{"agent": turn.usage} for turn in own_turns if turn.usage]
    return replace(
        blank,
        **asdict(transcript),
        usage=total_usage(blank.usage, {"simulator": notes.usage}, *by_agent),
        waits=notes.waits.copy(),
        varied_turns=notes.varied_turns,
        masked=(session.unmasked_turns, session.unmasked_world)
        != (session.transcript.turns, transcript.world),
        node=session.node,
        sampled=blank.sampled and transcript.played_out and bool(transcript.turns),
        packed_traffic=session.packed_traffic,
    )


async def _report(result: Result, observers: Sequence[Observer]) -> None:
    for observer in observers:
        await observer.on_result(result)
