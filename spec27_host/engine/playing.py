"""Play one case, and score it: (case, session, user, checks) -> Result."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import anyio
from msgspec.structs import asdict, replace

from spec27_host.engine.branches import join_branches, split_branches
from spec27_host.engine.checks.grader import Grader
from spec27_host.engine.dialogue import Dialogue
from spec27_host.engine.llm.model import Model
from spec27_host.engine.outages import ended_by_any_outage
from spec27_host.engine.user_code.functions import Functions
from spec27_host.engine.users.context import UserContext, UserNotes
from spec27_host.engine.users.phases import CaseUser
from spec27_host.records.cases import Case
from spec27_host.records.conversation_log import ConversationLog
from spec27_host.records.past import Past
from spec27_host.records.progress import Finished, Observer, Progress, Scored, Started, Waiting
from spec27_host.records.results import Result, Wait, total_usage
from spec27_host.records.traffic import MODEL_OUTAGE
from spec27_host.runtime.sessions.session import Session, SessionHost

_CANCELLED_CHECK_SECONDS = 2

AskPerson = Callable[[Result, Wait, Callable[[], Awaitable[None]]], Awaitable[str | None]]
"""Waits for a person's message, and returns None at the timeout.

It awaits its last argument as soon as a person can answer.
"""


class Resources(Protocol):
    """What the conversations of one spec share."""

    functions: Functions

    def grader(self, case: Case, agent: str, log: ConversationLog | None) -> Grader: ...

    def simulator(self, name: str | None) -> Model: ...


def result_of(blank: Result, log: ConversationLog, **more: Any) -> Result:
    """Return a conversation so far as a result that has no checks yet.

    `blank` is an empty result that identifies the conversation, and `more` are further fields.
    """
    transcript = replace(log.transcript, turns=log.transcript.turns.copy())
    own_turns = transcript.turns[transcript.shared_turns :]
    by_agent = [{"agent": turn.usage} for turn in own_turns if turn.usage]
    fields = {
        "usage": total_usage(blank.usage, *by_agent),
        "masked": log.has_lost_secrets,
        "sampled": blank.sampled and transcript.played_out and bool(transcript.turns),
    }
    return replace(blank, **asdict(transcript) | fields | more)


@dataclass
class Trial:
    """One conversation of a case, to be played and scored, or only scored.

    `blank` is the result that identifies the conversation.
    """

    case: Case
    blank: Result
    resources: Resources
    observers: Sequence[Observer] = ()
    pack_recording: Callable[[], bytes | None] = lambda: None
    """Returns what has been recorded so far, for a result that cannot be scored at once."""
    _abandoned: list[Result] = field(default_factory=list)
    _notes: UserNotes = field(default_factory=UserNotes)

    async def play(self, session: Session, host: SessionHost, ask: AskPerson | None) -> Result:
        """Play the case in a session, and score it. Without `ask`, human phases are skipped.

        If the user backtracks, the abandoned conversation is scored, and a branch takes its place.
        """
        self._use(session)
        user = self._user(ask)
        try:
            while (past := await self._converse(user)) is not None:
                result = await self._graded(self._ended_result(), self._grader)
                if result.verdict == "failed" or result.reason == MODEL_OUTAGE:
                    break  # That ends the search.
                branch = await host.open(self._session.request.opening.branch(past))
                self._abandoned.append(_without_the_simulator(result))
                self._use(branch)
            else:
                result = self._ended_result()
                await self._tell(Finished(replace(result, id=self.blank.id)))
        except anyio.get_cancelled_exc_class():
            # Run the checks even so: once the log is gone, the unmasked text is gone too.
            result = self._result()
            with anyio.move_on_after(_CANCELLED_CHECK_SECONDS, shield=True):
                result = await self._grader.grade(result)
            await self._tell(Scored(join_branches([*self._abandoned, result], self.blank.id)))
            raise
        if past is None:
            return await self._score_and_report(result, self._grader)
        result = join_branches([*self._abandoned, result], self.blank.id)
        try:
            await self._tell(Finished(result))
        finally:
            await self._tell(Scored(result))
        return result

    async def score(self) -> Result:
        """Score a stored conversation, which is `blank`, and each branch that it abandoned."""
        *others, last = split_branches(self.blank)
        for branch in others:
            grader = self.resources.grader(self.case, self.blank.agent, None)
            self._abandoned.append(await self._graded(branch, grader))
        self.pack_recording = lambda: self.blank.unsaved_recording
        return await self._score_and_report(
            last, self.resources.grader(self.case, self.blank.agent, None)
        )

    def _use(self, session: Session) -> None:
        self._session, self._grader = (
            session,
            self.resources.grader(self.case, self.blank.agent, session.log),
        )

    def _user(self, ask: AskPerson | None) -> CaseUser:
        async def ask_person(wait: Wait) -> str | None:
            assert ask is not None
            so_far = replace(self._result(), id=self.blank.id)
            return await ask(so_far, wait, lambda: self._tell(Waiting(so_far, wait)))

        context = UserContext(
            case=self.case,
            variant=self.blank.variant,
            simulator=self.resources.simulator,
            functions=self.resources.functions,
            mask=self._session.log.mask,
            fails_so_far=lambda kind: self._grader.fails_so_far(kind),
            ask_person=ask and ask_person,
            notes=self._notes,
        )
        return CaseUser(context)

    async def _converse(self, user: CaseUser) -> Past | None:
        """Run the dialogue. If the user backtracks, return the past that the next branch keeps."""
        session, case = self._session, self.case
        if session.log.transcript.ending is not None:
            return None
        await self._tell(Started(replace(self._result(), id=self.blank.id)))
        kept = await Dialogue(
            session,
            user,
            case.max_turns,
            case.limits,
            self._notes.usage,
            self._grader.misses,
            self._tell,
        ).run()
        if kept is None:
            return None
        from spec27_host.runtime.branches import pasts

        return pasts.of_session(session).until(kept)

    def _result(self) -> Result:
        session, notes = self._session, self._notes
        usage = total_usage(self.blank.usage, {"simulator": notes.usage})
        return result_of(
            replace(self.blank, usage=usage),
            session.log,
            waits=notes.waits.copy(),
            varied_turns=notes.varied_turns,
            node=session.node,
            packed_traffic=session.log.transcript.ending and session.packed_traffic(),
        )

    def _ended_result(self) -> Result:
        return ended_by_any_outage(self._result(), self.case)

    async def _graded(self, result: Result, grader: Grader) -> Result:
        """Grade a result, and ask the judge if any check needs it."""
        result = await grader.grade(result)
        return await grader.grade(result, ask_judge=True) if result.awaits_judge else result

    async def _score_and_report(self, result: Result, grader: Grader) -> Result:
        """Grade the last branch, join it with the abandoned ones, and tell the observers."""

        def joined() -> Result:
            branches = [*self._abandoned, replace(result, unsaved_recording=None)]
            whole = join_branches(branches, self.blank.id)
            is_unsaved = whole.is_pending and whole.played_out
            return replace(whole, unsaved_recording=self.pack_recording()) if is_unsaved else whole

        try:
            result = await grader.grade(result)
            if result.awaits_judge:
                # Report before judging, so that an interruption never makes the agent play again.
                await self._tell(Scored(joined()))
                result = await grader.grade(result, ask_judge=True)
        finally:
            result = joined()
            await self._tell(Scored(result))
        return result

    async def _tell(self, progress: Progress) -> None:
        for observer in self.observers:
            await observer(self.blank.id, progress)


def _without_the_simulator(result: Result) -> Result:
    """Drop the simulator's usage from a result. It is a running total, kept by the last branch."""
    kept = {role: usage for role, usage in result.usage.items() if role in ("agent", "judge")}
    return replace(result, usage=kept)
