"""Bring a fresh sandbox to where another conversation stood, by playing its turns again."""

from msgspec.structs import replace

from spec27_host.records.past import DIVERGED, NOT_REWINDABLE, Past, PastTurn
from spec27_host.records.traffic import REPLAY_MISS
from spec27_host.records.transcript import WORLD_ERROR, Ending, Failure
from spec27_host.runtime.calling import AgentCaller
from spec27_host.runtime.diagnosis import Break
from spec27_host.runtime.rewinding import REPEATABLE_HINT, Differences, diverged


class Rebuilder:
    """Fills `caller.said` with the turns that it plays again."""

    def __init__(self, past: Past, caller: AgentCaller) -> None:
        self._past = past
        self._caller = caller
        self._differences = Differences(caller.request.agent, caller.request.mask)

    async def run(self) -> Break | None:
        """A conversation that does not come out the same ends as `diverged`."""
        broke = await self._rebuild()
        if broke and broke.reason == DIVERGED and not self._caller.request.agent.repeatable:
            return broke.with_hint(f"{REPEATABLE_HINT} {broke.failure.hint}")
        return broke

    async def _rebuild(self) -> Break | None:
        past, caller = self._past, self._caller
        if past.obstacle is not None and not past.is_live:
            message = f"It cannot be rewound safely. {past.obstacle}"
            return Break(Ending.HOST_ERROR, NOT_REWINDABLE, Failure("HostError", message))
        if caller.observation is not None:
            caller.observation.begin_rebuilding(past)
        pace = caller.pace
        caller.pace = pace if past.is_live else None  # Recorded answers need no rate limit.
        caller.exchange.is_replaying = True
        try:
            if broke := await self._replay() or await self._go_live():
                return broke
            # What the agent printed and reported in those turns is in them already.
            caller.guest.take_logs()
            caller.exchange.extras.take()
        finally:
            caller.pace, caller.exchange.is_replaying = pace, False
        return await self._compare_states()

    async def _replay(self) -> Break | None:
        past, caller, request = self._past, self._caller, self._caller.request
        if broke := await caller.load():
            # An edited agent that does not load is broken, whatever came before.
            is_its_own = past.is_loose and broke.reason != REPLAY_MISS
            return broke if is_its_own else self._explained("While loading", broke)
        for index, turn in enumerate(past.turns):
            caller.begin_turn(index)
            if broke := await caller.call_with_retries(turn.message, index):
                return self._explained(f"In turn {index}", broke)
            reply = caller.exchange.reply
            # A live replay has an id of its own, so that a server takes it for a new conversation.
            before = turn.reply.replace(past.conversation_id, request.conversation_id)
            now = request.mask(reply) if past.is_loose else reply
            difference = self._differences.in_replies(index, before, now)
            if difference is not None and not past.is_loose:
                return difference
            if difference is not None:
                shown = replace(turn.shown, reply=now, diverged=True)
                turn = PastTurn(turn.message, reply, shown, shown)
            caller.said.append(turn)
        return None

    async def _go_live(self) -> Break | None:
        if (observation := self._caller.observation) is None:
            return None
        difference = await observation.end_rebuilding(self._past)
        return None if difference is None else diverged(difference)

    def _explained(self, when: str, broke: Break) -> Break:
        failure = broke.failure
        if broke.reason == REPLAY_MISS:
            message = failure.message.replace("The request", "the request", 1)
            return diverged(f"{when}, {message[:1].lower()}{message[1:]}")
        if broke.ending is Ending.HOST_ERROR or broke.reason == WORLD_ERROR:
            return broke
        what = f"{failure.type}: {failure.message}"
        return diverged(f"{when}, the agent broke ({broke.ending}), which it had not. {what}")

    async def _compare_states(self) -> Break | None:
        if isinstance(now := await self._caller.read_world(), Break):
            return now
        if now is None:
            return None
        past, count = self._past, len(self._caller.said)
        if (before := past.states.get(count)) is not None:
            return self._differences.in_states(count, before, now.unmasked)
        if past.first_state is not None:
            return self._differences.in_first_states(past.first_state, now.unmasked)
        return None
