"""Load and call a session's agent, with the retries and restarts that its options allow."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from spec27_host.records.past import PastTurn
from spec27_host.records.state import WorldRecord
from spec27_host.records.traffic import REPLAY_MISS
from spec27_host.records.transcript import Attempt, Ending, Replay, Transcript
from spec27_host.runtime.diagnosis import Break
from spec27_host.runtime.exchange import Exchange
from spec27_host.runtime.guest import STARTS, Guest
from spec27_host.runtime.pace import Pace
from spec27_host.runtime.request import Request
from spec27_host.runtime.warden import Warden
from spec27_host.runtime.watch import Stopwatch, Wakeup

if TYPE_CHECKING:
    from spec27_host.runtime.observation import Observation
    from spec27_host.runtime.states import Reading
    from spec27_host.runtime.world import World

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 8.0


@dataclass
class AgentCaller:
    """A method that can fail returns a Break that says how, or else None."""

    request: Request
    transcript: Transcript
    exchange: Exchange
    wakeup: Wakeup
    warden: Callable[[], Warden]
    pace: Pace | None
    observation: "Observation | None"
    listening: Stopwatch
    """Times the host's listeners."""
    attend: Callable[[], Awaitable[None]]
    """Called during every wait. It delivers an event, and raises if the session has ended."""
    require_live: Callable[[], None]

    def __post_init__(self) -> None:
        self.world: World | None = None
        self.guest = self._new_guest()
        self.said: list[PastTurn] = []
        """The answered turns, for a restart or a branch to replay."""
        self.states: dict[int, WorldRecord] = {}
        """Those that were read between turns, by the number of turns before each."""
        self.attempts: list[Attempt] = []
        """The failed ones of the current turn."""
        self._called_at = self._clock()

    def _clock(self) -> tuple[float, float]:
        return time.monotonic(), self.listening.seconds

    def _new_guest(self) -> Guest:
        """Each start of the agent has a new world."""
        parts = (self.request, self.exchange, self.wakeup, self.attend)
        if self.request.agent.fixture or self.request.services:
            from spec27_host.runtime import world

            self.world = world.World(*parts)
        return Guest(*parts, self.observation, self.world)

    async def gone(self) -> None:
        """End its sandboxes, and wait until nothing of them is left."""
        await self.guest.gone()
        if self.world is not None:
            await self.world.gone()

    async def load(self) -> Break | None:
        for _ in range(STARTS):
            await self.gone()
            self.require_live()
            guest = self.guest = self._new_guest()
            if self.world is None:
                broke = await guest.start(self.warden) or await guest.load()
            else:
                broke = await self.world.load(guest, self.warden)
            self.transcript.isolation = guest.sandbox.promises if guest.sandbox else []
            if not (broke and guest.lost_a_race_with_an_edit()):
                break
        return broke and broke.while_loading()

    async def read_world(self) -> "Reading | Break | None":
        if self.world is None:
            return None
        found = self.guest.trouble() or await self.world.read()
        if not isinstance(found, Break | None):
            self.states[len(self.said)] = found.unmasked
        return found

    def begin_turn(self, index: int) -> None:
        if self.observation is not None:
            self.observation.traffic.begin_turn(index)
        self.attempts, self._called_at = [], self._clock()
        self.guest.seconds_at_least = 0

    def seconds(self) -> float:
        """How long the latest call has taken, without the time that only listeners took."""
        passed, listened = (
            now - then for now, then in zip(self._clock(), self._called_at, strict=True)
        )
        return round(min(passed, max(0, passed - listened, self.guest.seconds_at_least)), 6)

    async def call_with_restarts(self, text: str) -> Break | None:
        broke = await self.call_with_retries(text, len(self.said))
        for _ in range(self.request.agent.restarts):
            if broke is None or broke.ending not in (Ending.TIMEOUT, Ending.CRASHED):
                break
            if self.world is not None and (fault := await self.world.fault_behind(broke.ending)):
                return fault
            await self.gone()
            attempt = self._note_attempt(broke, "restart")
            again = await self._replay_offline(attempt.replay, broke)
            if again is not None and self.observation and self.observation.stopped():
                return again
            broke = again or await self.call_with_retries(text, len(self.said))
        return broke

    async def _replay_offline(self, replays: list[Replay], cause: Break) -> Break | None:
        """Under the gateway, the earlier turns get their recorded answers, and reach no service."""
        if self.observation is None:
            return await self._replay(replays)
        self.observation.traffic.rewind()
        try:
            broke = await self._replay(replays)
        finally:
            self.observation.traffic.resume()
        if broke is not None and broke.reason == REPLAY_MISS:
            # The agent did break the turn, and that stands if it cannot be tried again.
            return cause.with_hint(f"It could not be restarted. {broke.failure.message}")
        return broke

    async def _replay(self, replays: list[Replay]) -> Break | None:
        if broke := await self.load():
            return broke
        self.exchange.is_replaying = True
        try:
            for index, turn in enumerate(self.said):
                if broke := await self.call_with_retries(turn.message, index):
                    return broke
                again, logs = self.exchange.reply, self.guest.take_logs()
                replays.append(Replay(index, self.request.mask(again), again != turn.reply, logs))
        finally:
            self.exchange.is_replaying = False
        return None

    async def call_with_retries(self, text: str, index: int) -> Break | None:
        broke = self.guest.trouble() or await self._call(text, index)
        for number in range(self.request.agent.retries):
            if broke is None or broke[:2] != (Ending.AGENT_ERROR, None):
                break
            self._note_attempt(broke, "retry")
            pause = min(_FIRST_PAUSE_SECONDS * 2**number, _LONGEST_PAUSE_SECONDS)
            await self._wait_until(time.monotonic() + pause)
            broke = await self._call(text, index)
        return broke

    async def _call(self, text: str, index: int) -> Break | None:
        if self.pace is not None:
            await self._wait_until(await self.pace())
        moment = self.request.moment_of(index)
        if moment and self.world is not None and (broke := await self.world.begin_turn(moment)):
            return broke
        self._called_at = self._clock()
        return await self.guest.ask(text, moment)

    async def _wait_until(self, moment: float) -> None:
        while time.monotonic() < moment:
            await self.attend()
            await self.wakeup.wait(0 if self.exchange.events else moment)
        self.require_live()

    def _note_attempt(self, broke: Break, then: str) -> Attempt:
        attempt = Attempt(*broke, self.guest.take_logs(), self.seconds(), then)
        self.attempts.append(attempt)
        self.exchange.emit(then, text=f"{broke.failure.type}: {broke.failure.message}")
        return attempt
