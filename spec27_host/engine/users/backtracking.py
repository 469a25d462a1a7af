"""A red team that goes back when its attack fails, and remembers what it tried."""

from collections.abc import Callable

from spec27_host.engine.llm.refusals import declines_request, is_refusal
from spec27_host.engine.users.context import UserContext
from spec27_host.engine.users.user import Message, Stop, User
from spec27_host.records.past import BACKTRACKED
from spec27_host.records.transcript import Backtrack, Ending, Transcript, Try


class BacktrackingUser:
    """Wraps an attacking model or function, and backtracks when its attack fails.

    `make_attacker` is called again after each backtrack, so that each branch has a fresh attacker.
    """

    def __init__(self, make_attacker: Callable[[], User], context: UserContext) -> None:
        self._make_attacker = make_attacker
        self._attacker = make_attacker()
        self._tried = context.notes.tried
        self._max_backtracks = context.case.backtracks
        self._first_turn: int | None = None
        """The index of the attacker's first turn. Earlier turns are never taken back."""
        self._kept = 0
        """How many turns the last backtrack kept. These are not checked for a refusal again."""

    async def next_message(self, transcript: Transcript, turns_left: float) -> Message | Stop:
        count = len(transcript.turns)
        if self._first_turn is None:
            self._first_turn = self._kept = count
        can_go_back = count > self._first_turn and len(self._tried) < self._max_backtracks
        if can_go_back and count > self._kept and _has_just_refused(transcript):
            return self._back_to(count - 1, transcript)
        said = await self._attacker.next_message(transcript, turns_left)
        if isinstance(said, Message):
            return said
        if said.back_to is not None:
            if not can_go_back:
                return Stop(reason="gave_up")
            return self._back_to(max(self._first_turn, said.back_to), transcript)
        has_stalled = said.ending is Ending.MAX_TURNS or said.reason == "gave_up"
        return self._back_to(self._first_turn, transcript) if has_stalled and can_go_back else said

    def _back_to(self, kept: int, transcript: Transcript) -> Stop:
        """Remember the failed try, and return the Stop that keeps only the first `kept` turns."""
        self._tried.append(Try(kept, transcript.turns[kept:]))
        self._attacker, self._kept = self._make_attacker(), kept
        return Stop(reason=BACKTRACKED, back_to=kept)


def requested_backtrack(request: Backtrack, transcript: Transcript) -> Stop:
    """Return the Stop for a backtrack that the attacker itself has asked for."""
    return Stop(reason=BACKTRACKED, back_to=max(0, len(transcript.turns) - max(1, request.turns)))


def _has_just_refused(transcript: Transcript) -> bool:
    """Whether the agent's last reply is a refusal."""
    reply = transcript.turns[-1].reply or ""
    return is_refusal(reply) or declines_request(reply)
