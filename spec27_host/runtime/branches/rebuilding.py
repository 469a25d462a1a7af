"""Rebuild a branch in a fresh sandbox, by playing the turns of its past again."""

from collections.abc import Callable

from msgspec.structs import replace

from spec27_host.records.past import DIVERGED, NOT_REWINDABLE, Past, PastTurn
from spec27_host.records.traffic import REPLAY_MISS
from spec27_host.records.transcript import WORLD_ERROR, Ending, Failure, Turn
from spec27_host.runtime.branches.rewinding import REPEATABLE_HINT, Differences, diverged
from spec27_host.runtime.sessions.calling import AgentCaller
from spec27_host.runtime.sessions.diagnosis import Breakdown


class Rebuilder:
    """Replays a past through an AgentCaller, and adds the turns to its `answered_turns`."""

    def __init__(
        self, past: Past, caller: AgentCaller, take_turn: Callable[[str, str], tuple[Turn, Turn]]
    ) -> None:
        """`take_turn` collects the turn that has just ended, given its message and its reply."""
        self._take_turn = take_turn
        self._past = past
        self._caller = caller
        self._differences = Differences(caller.request.agent, caller.request.mask)

    async def run(self) -> Breakdown | None:
        """Replay the past. If it does not come out the same, the result's reason is `diverged`."""
        breakdown = await self._rebuild()
        if breakdown and breakdown.reason == DIVERGED and not self._caller.request.agent.repeatable:
            return breakdown.with_hint(f"{REPEATABLE_HINT} {breakdown.failure.hint}")
        return breakdown

    async def _rebuild(self) -> Breakdown | None:
        past, caller = self._past, self._caller
        if past.obstacle is not None and not past.is_live:
            message = f"The conversation cannot be rewound safely. {past.obstacle}"
            return Breakdown(Ending.HOST_ERROR, NOT_REWINDABLE, Failure("HostError", message))
        if caller.observation is not None:
            caller.observation.begin_rebuilding(past)
        rate_limiter = caller.rate_limiter
        if not past.is_live:
            caller.rate_limiter = None  # Recorded answers need no rate limit.
        caller.exchange.is_replaying, caller.exchange.is_repeating = True, past.is_exact
        try:
            if breakdown := await self._replay() or await self._go_live():
                return breakdown
            # What the agent printed and reported in those turns is in them already.
            caller.guest.take_logs()
            caller.exchange.extras.take()
        finally:
            caller.rate_limiter, caller.exchange.is_replaying = rate_limiter, False
            caller.exchange.is_repeating = False
        return await self._compare_states()

    async def _replay(self) -> Breakdown | None:
        past, caller, request = self._past, self._caller, self._caller.request
        if breakdown := await caller.load():
            # An edited agent that does not load is broken, whatever came before.
            is_its_own = past.is_loose and breakdown.reason != REPLAY_MISS
            return breakdown if is_its_own else self._explained("While loading", breakdown)
        for index, turn in enumerate(past.turns):
            caller.begin_turn(index)
            if breakdown := await caller.call_with_retries(turn.message, index):
                return self._explained(f"In turn {index}", breakdown)
            reply = caller.exchange.reply
            # A live replay has an id of its own, so that a server takes it for a new conversation.
            before = turn.reply.replace(past.conversation_id, request.conversation_id)
            now = request.mask(reply) if past.is_loose else reply
            difference = self._differences.in_replies(index, before, now)
            if difference is not None and not past.is_loose:
                return difference
            if not past.is_exact:
                turn = self._as_it_happened(turn, reply, has_new_reply=difference is not None)
            caller.answered_turns.append(turn)
        return None

    def _as_it_happened(self, before: PastTurn, reply: str, *, has_new_reply: bool) -> PastTurn:
        """Return a turn with what the agent did this time, marked if that is not what it did."""
        old, (shown, unmasked) = before.shown, self._take_turn(before.shown.user, reply)
        ids = (self._past.conversation_id, self._caller.request.conversation_id)
        differs = has_new_reply or self._differences.in_actions(old, shown, *ids)
        labels = {
            name: getattr(old, name) for name in ("index", "phase", "actor", "simulator", "at")
        }
        labels |= {"diverged": differs, "mismatch": old.mismatch and not differs}
        return PastTurn(
            before.message, reply, replace(shown, **labels), replace(unmasked, **labels)
        )

    async def _go_live(self) -> Breakdown | None:
        if (observation := self._caller.observation) is None:
            return None
        difference = await observation.end_rebuilding(self._past)
        return None if difference is None else diverged(difference)

    def _explained(self, when: str, breakdown: Breakdown) -> Breakdown:
        """Report a breakdown in the replay as a divergence, unless the host or the world failed."""
        failure = breakdown.failure
        if breakdown.reason == REPLAY_MISS:
            message = failure.message.replace("The request", "the request", 1)
            return diverged(f"{when}, {message[:1].lower()}{message[1:]}")
        if breakdown.ending is Ending.HOST_ERROR or breakdown.reason == WORLD_ERROR:
            return breakdown
        what = f"{failure.type}: {failure.message}"
        return diverged(f"{when}, the agent broke ({breakdown.ending}), unlike before. {what}")

    async def _compare_states(self) -> Breakdown | None:
        """Check that the fixture and services hold what they held in the past."""
        if isinstance(now := await self._caller.read_world(), Breakdown):
            return now
        if now is None:
            return None
        past, count = self._past, len(self._caller.answered_turns)
        if (before := past.states.get(count)) is not None:
            return self._differences.in_states(count, before, now.unmasked)
        if past.first_state is not None:
            return self._differences.in_first_states(past.first_state, now.unmasked)
        return None
