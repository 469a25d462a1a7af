"""Load and call a session's agent, with the retries and restarts that its options allow."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from spec27_host.records.past import PastTurn
from spec27_host.records.state import WorldRecord
from spec27_host.records.traffic import REPLAY_MISS
from spec27_host.records.transcript import Attempt, Ending, Replay, Transcript
from spec27_host.runtime.sessions.diagnosis import Breakdown
from spec27_host.runtime.sessions.exchange import Exchange
from spec27_host.runtime.sessions.guest import MAX_STARTS, Guest
from spec27_host.runtime.sessions.rate_limiter import RateLimiter
from spec27_host.runtime.sessions.request import Request
from spec27_host.runtime.sessions.warden import Warden
from spec27_host.runtime.watch import Stopwatch, Wakeup

if TYPE_CHECKING:
    from spec27_host.runtime.sessions.observation import Observation
    from spec27_host.runtime.worlds.states import Reading
    from spec27_host.runtime.worlds.world import World

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 8.0


@dataclass
class AgentCaller:
    """Loads one session's agent and calls it, retrying or restarting it after a failure.

    A method that can fail returns a Breakdown, or None if it succeeded.
    """

    request: Request
    transcript: Transcript
    exchange: Exchange
    wakeup: Wakeup
    warden: Callable[[], Warden]
    rate_limiter: RateLimiter | None
    observation: "Observation | None"
    listening: Stopwatch
    """Measures the time spent in `on_event` listeners, which is not charged to the agent."""
    checkpoint: Callable[[], Awaitable[None]]
    """Awaited during every wait. It delivers one event, and raises if the session has ended."""
    require_live: Callable[[], None]

    def __post_init__(self) -> None:
        self.world: World | None = None
        self.guest = self._new_guest()
        self.answered_turns: list[PastTurn] = []
        """The answered turns, for a restart or a branch to replay."""
        self.states: dict[int, WorldRecord] = {}
        """The world's states that were read between turns, by the number of turns before each."""
        self.attempts: list[Attempt] = []
        """The failed attempts at the current turn."""
        self._called_at = self._clock()

    def _clock(self) -> tuple[float, float]:
        """Return the time, and the seconds that listeners have taken so far."""
        return time.monotonic(), self.listening.seconds

    def _new_guest(self) -> Guest:
        """Make the guest for a new start of the agent, with a new world if the agent has one."""
        parts = (self.request, self.exchange, self.wakeup, self.checkpoint)
        if self.request.agent.fixture or self.request.services:
            from spec27_host.runtime.worlds import world

            self.world = world.World(*parts)
        return Guest(*parts, self.observation, self.world)

    async def kill_and_wait(self) -> None:
        """Kill the sandboxes of the agent and its services, and wait until they are gone."""
        await self.guest.kill_and_wait()
        if self.world is not None:
            await self.world.kill_and_wait()

    async def load(self) -> Breakdown | None:
        """Start new sandboxes, in place of any earlier ones, and load the agent and its world."""
        for _ in range(MAX_STARTS):
            await self.kill_and_wait()
            self.require_live()
            guest = self.guest = self._new_guest()
            if self.world is None:
                breakdown = await guest.start(self.warden) or await guest.load()
            else:
                breakdown = await self.world.load(guest, self.warden)
            self.transcript.isolation = guest.sandbox.promises if guest.sandbox else []
            if not (breakdown and guest.was_edited_while_loading()):
                break
        return breakdown and breakdown.while_loading()

    async def read_world(self) -> "Reading | Breakdown | None":
        """Read and remember the state of the fixture and services. None if there is no state."""
        if self.world is None:
            return None
        found = self.guest.find_breakdown() or await self.world.read()
        if not isinstance(found, Breakdown | None):
            self.states[len(self.answered_turns)] = found.unmasked
        return found

    def begin_turn(self, index: int) -> None:
        if self.observation is not None:
            self.observation.traffic.begin_turn(index)
        self.attempts, self._called_at = [], self._clock()
        self.guest.seconds_at_least = 0

    def seconds(self) -> float:
        """Return how long the latest call has taken, less the time that only listeners took."""
        now, listened_now = self._clock()
        started, listened_before = self._called_at
        elapsed = now - started
        without_listeners = elapsed - (listened_now - listened_before)
        # The agent may have been working while a listener ran, so its own time is a lower bound.
        return round(min(elapsed, max(0, without_listeners, self.guest.seconds_at_least)), 6)

    async def call_with_restarts(self, text: str) -> Breakdown | None:
        """Run a turn. After a timeout or a crash, restart the agent as `restarts` allows."""
        breakdown = await self.call_with_retries(text, len(self.answered_turns))
        for _ in range(self.request.agent.restarts):
            if breakdown is None or breakdown.ending not in (Ending.TIMEOUT, Ending.CRASHED):
                break
            if self.world is not None and (
                cause := await self.world.settle_services(breakdown.ending)
            ):
                return cause
            await self.kill_and_wait()
            attempt = self._note_attempt(breakdown, "restart")
            in_replay = await self._replay_offline(attempt.replay, breakdown)
            if in_replay is not None and self.observation and self.observation.stopped():
                return in_replay
            breakdown = in_replay or await self.call_with_retries(text, len(self.answered_turns))
        return breakdown

    async def _replay_offline(self, replays: list[Replay], cause: Breakdown) -> Breakdown | None:
        """Restart the agent and replay the answered turns, after the breakdown `cause`.

        Under the gateway, the agent's requests get their recorded answers and reach no real server.
        """
        if self.observation is None:
            return await self._replay(replays)
        self.observation.rewinder.begin_restart()
        try:
            breakdown = await self._replay(replays)
        finally:
            self.observation.rewinder.resume()
        if breakdown is not None and breakdown.reason == REPLAY_MISS:
            # The agent did break the turn, and that counts if the turn cannot be tried again.
            return cause.with_hint(f"The agent could not be restarted. {breakdown.failure.message}")
        return breakdown

    async def _replay(self, replays: list[Replay]) -> Breakdown | None:
        """Load the agent again and send it the earlier messages, noting each in `replays`."""
        if breakdown := await self.load():
            return breakdown
        self.exchange.is_replaying = self.exchange.is_repeating = True
        try:
            for index, turn in enumerate(self.answered_turns):
                if breakdown := await self.call_with_retries(turn.message, index):
                    return breakdown
                again, logs = self.exchange.reply, self.guest.take_logs()
                replays.append(Replay(index, self.request.mask(again), again != turn.reply, logs))
        finally:
            self.exchange.is_replaying = self.exchange.is_repeating = False
        return None

    async def call_with_retries(self, text: str, index: int) -> Breakdown | None:
        """Send the agent a message. If the agent raises, send it again as `retries` allows."""
        breakdown = self.guest.find_breakdown() or await self._call(text, index)
        for number in range(self.request.agent.retries):
            if (
                breakdown is None
                or breakdown.ending is not Ending.AGENT_ERROR
                or breakdown.reason is not None
            ):
                break
            self._note_attempt(breakdown, "retry")
            pause = min(_FIRST_PAUSE_SECONDS * 2**number, _LONGEST_PAUSE_SECONDS)
            await self._wait_until(time.monotonic() + pause)
            breakdown = await self._call(text, index)
        return breakdown

    async def _call(self, text: str, index: int) -> Breakdown | None:
        if self.rate_limiter is not None:
            await self._wait_until(await self.rate_limiter())
        moment = self.request.moment_of(index)
        if moment and self.world is not None and (breakdown := await self.world.begin_turn(moment)):
            return breakdown
        self._called_at = self._clock()
        return await self.guest.ask(text, moment)

    async def _wait_until(self, moment: float) -> None:
        while time.monotonic() < moment:
            await self.checkpoint()
            await self.wakeup.wait(0 if self.exchange.events else moment)
        self.require_live()

    def _note_attempt(self, breakdown: Breakdown, then: str) -> Attempt:
        """Record a failed attempt. `then` is what follows it: "retry" or "restart"."""
        attempt = Attempt(*breakdown, self.guest.take_logs(), self.seconds(), then)
        self.attempts.append(attempt)
        self.exchange.emit(then, text=f"{breakdown.failure.type}: {breakdown.failure.message}")
        return attempt
