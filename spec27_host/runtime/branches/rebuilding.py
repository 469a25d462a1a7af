"""Rebuild a branch in a fresh sandbox, by playing the turns of its past again."""

from msgspec.structs import replace

from spec27_host.records.entries import Answered, Branched, Timed
from spec27_host.records.masked_records import masked_turn
from spec27_host.records.past import DIVERGED, NOT_REWINDABLE, Mode, Past
from spec27_host.records.traffic import REPLAY_MISS
from spec27_host.records.transcript import WORLD_ERROR, Ending, Failure, Turn
from spec27_host.runtime.branches.differences import REPEATABLE_HINT, Differences, diverged
from spec27_host.runtime.sessions.calling import AgentCaller
from spec27_host.runtime.sessions.diagnosis import Breakdown


class Rebuilder:
    """Replays a past through an AgentCaller, and logs its turns."""

    def __init__(self, past: Past, caller: AgentCaller) -> None:
        self._past = past
        self._caller = caller
        self._has_missed = False
        self._differences = Differences(caller.request.agent, caller.request.mask)

    async def run(self) -> Breakdown | None:
        """Replay the past. If it does not come out the same, the result's reason is `diverged`."""
        breakdown = await self._rebuild()
        if breakdown is None or breakdown.reason != DIVERGED:
            return breakdown
        if self._has_missed and self._past.hint_for_a_miss:
            return breakdown.with_hint(self._past.hint_for_a_miss)
        if not self._caller.request.agent.repeatable:
            return breakdown.with_hint(f"{REPEATABLE_HINT} {breakdown.failure.hint}")
        return breakdown

    async def _rebuild(self) -> Breakdown | None:
        past, caller = self._past, self._caller
        caller.log.extend(Branched(past.id), *map(Timed, past.clock))
        if past.obstacle is not None and not past.mode.is_live:
            message = f"The conversation cannot be rewound safely. {past.obstacle}"
            return Breakdown(Ending.HOST_ERROR, NOT_REWINDABLE, Failure("HostError", message))
        if caller.observation is not None:
            caller.observation.begin_rebuilding(past)
        rate_limiter = caller.rate_limiter
        if not past.mode.is_live:
            caller.rate_limiter = None  # Recorded answers need no rate limit.
        with caller.exchange.replaying(is_repeating=past.mode is Mode.EXACT):
            if breakdown := await self._replay() or await self._go_live():
                return breakdown
            # What the agent printed and reported in those turns is in them already.
            caller.guest.take_logs()
            caller.exchange.take_reports()
        caller.rate_limiter = rate_limiter
        caller.describe()
        return await self._compare_states()

    async def _replay(self) -> Breakdown | None:
        caller = self._caller
        if breakdown := await caller.load():
            # An edited agent that does not load is broken, whatever came before.
            is_its_own = self._past.mode.is_edited and breakdown.reason != REPLAY_MISS
            return breakdown if is_its_own else self._explained("While loading", breakdown)
        breakdown = await caller.play_again(self._past.turns, self._log_turn)
        return breakdown and self._explained(f"In turn {len(caller.log.turns)}", breakdown)

    def _log_turn(self, old: Turn, reply: str) -> Breakdown | None:
        """Log a replayed turn with what the agent did this time, marked if it did otherwise before.

        An exact branch has been shown to do the same, and so it keeps the earlier record.
        """
        caller, mode, mask = self._caller, self._past.mode, self._caller.log.mask
        # A live replay has an id of its own, so that a server takes it for a new conversation.
        ids = (self._past.conversation_id, caller.request.conversation_id)
        before, now = (old.reply or "").replace(*ids), reply
        if mode.is_edited:  # A stored reply has lost its secrets.
            before, now = mask(before), mask(now)
        difference = self._differences.in_replies(old.index, before, now)
        if difference is not None and not mode.is_edited:
            return difference
        turn = old
        if mode is not Mode.EXACT:
            turn = caller.take_turn(replace(old, tool_calls=[], outage=None), reply)
            shown = (masked_turn(old, mask), masked_turn(turn, mask))
            differs = difference is not None or self._differences.in_actions(*shown, *ids)
            turn = replace(turn, diverged=differs, mismatch=old.mismatch and not differs)
        caller.log.append(Answered(turn, is_shared=True))
        return None

    async def _go_live(self) -> Breakdown | None:
        if (observation := self._caller.observation) is None:
            return None
        if (difference := await observation.end_rebuilding(self._past)) is not None:
            return diverged(difference)
        if observation.traffic.already_sent is not None:
            if isinstance(work := await self._caller.guest.call("work left", b""), Breakdown):
                return work
            if not work:  # Whatever the agent sends from now on comes of the branch's own turns.
                observation.traffic.already_sent = None
        return None

    def _explained(self, when: str, breakdown: Breakdown) -> Breakdown:
        """Report a breakdown in the replay as a divergence, unless the host or the world failed."""
        failure = breakdown.failure
        if breakdown.reason == REPLAY_MISS:
            self._has_missed = True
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
        past, count = self._past, len(self._past.turns)
        if (before := past.states.get(count)) is not None:
            return self._differences.in_states(count, before, now.world)
        if past.first_state is not None:
            return self._differences.in_first_states(past.first_state, now.world)
        return None
