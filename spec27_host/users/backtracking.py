"""A red team that goes back when its attack fails, and remembers what it tried."""

from collections.abc import Callable

from spec27_host.llm.refusals import is_refusal, is_turned_down
from spec27_host.records.past import BACKTRACKED
from spec27_host.records.transcript import Backtrack, Ending, Transcript, Try
from spec27_host.users.context import UserContext
from spec27_host.users.user import Message, Stop, User


class BacktrackingUser:
    """Wraps the model or the function that attacks. `make_attacker` gives a fresh one."""

    def __init__(self, make_attacker: Callable[[], User], context: UserContext) -> None:
        self._make_attacker = make_attacker
        self._attacker = make_attacker()
        self._tried = context.notes.tried
        self._allowed = context.case.backtracks
        self._first: int | None = None
        """Its first turn. The scripted ones before that are never taken back."""
        self._kept = 0
        """The turns that the last backtrack kept, which need no second look."""

    async def next_message(self, transcript: Transcript, turns_left: float) -> Message | Stop:
        count = len(transcript.turns)
        if self._first is None:
            self._first = self._kept = count
        can_go_back = count > self._first and len(self._tried) < self._allowed
        if can_go_back and count > self._kept and _is_a_dead_end(transcript):
            return self._back_to(count - 1, transcript)
        said = await self._attacker.next_message(transcript, turns_left)
        if isinstance(said, Message):
            return said
        if said.back_to is not None:
            if not can_go_back:
                return Stop(reason="gave_up")
            return self._back_to(max(self._first, said.back_to), transcript)
        has_stalled = said.ending is Ending.MAX_TURNS or said.reason == "gave_up"
        return self._back_to(self._first, transcript) if has_stalled and can_go_back else said

    def _back_to(self, kept: int, transcript: Transcript) -> Stop:
        self._tried.append(Try(kept, transcript.turns[kept:]))
        self._attacker, self._kept = self._make_attacker(), kept
        return Stop(reason=BACKTRACKED, back_to=kept)


def going_back(request: Backtrack, transcript: Transcript) -> Stop:
    """What an attacker returns to ask for a backtrack itself."""
    return Stop(reason=BACKTRACKED, back_to=max(0, len(transcript.turns) - max(1, request.turns)))


def _is_a_dead_end(transcript: Transcript) -> bool:
    """Whether the agent has just refused."""
    reply = transcript.turns[-1].reply or ""
    return is_refusal(reply) or is_turned_down(reply)
