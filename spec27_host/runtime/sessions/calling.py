"""Load and call a session's agent, with the retries and restarts that its options allow."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from spec27_host.records.entries import Described, Remains, StateRead
from spec27_host.records.events import deliver
from spec27_host.records.past import NOT_REWINDABLE
from spec27_host.records.traffic import REPLAY_MISS
from spec27_host.records.transcript import (
    AnyStep,
    Attempt,
    Ending,
    Replay,
    Turn,
    tool_calls_among,
)
from spec27_host.runtime.sessions.diagnosis import Breakdown
from spec27_host.runtime.sessions.exchange import Exchange
from spec27_host.runtime.sessions.guest import MAX_STARTS, Guest
from spec27_host.runtime.sessions.rate_limiter import RateLimiter
from spec27_host.runtime.sessions.request import Request
from spec27_host.runtime.sessions.warden import Warden
from spec27_host.runtime.watch import Stopwatch, Wakeup

if TYPE_CHECKING:
    from spec27_host.runtime.sessions.observation import Observation
    from spec27_host.runtime.worlds.world import World

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 8.0


@dataclass
class AgentCaller:
    """Loads one session's agent and calls it, retrying or restarting it after a failure.

    A method that can fail returns a Breakdown, or None if it succeeded.
    """

    request: Request
    warden: Callable[[], Warden]
    rate_limiter: RateLimiter | None
    observation: "Observation | None"
    listening: Stopwatch
    """Times the `on_event` listeners, whose time is not charged to the agent. All the sessions of a
    host share it, since any listener may block the host's event loop."""

    def __post_init__(self) -> None:
        self.log = self.request.log
        self.wakeup = Wakeup()
        self.is_reading_last_state = False
        """Whether calls may go on although the conversation has ended."""
        self.exchange = Exchange(self.log, self.request.limit)
        self.world: World | None = None
        self.guest = self._new_guest()
        self.attempts: list[Attempt] = []
        """The failed attempts at the current turn."""
        self._called_at = self._clock()

    def _clock(self) -> tuple[float, float]:
        """Return the time, and the seconds that listeners have taken so far."""
        return time.monotonic(), self.listening.seconds

    def _new_guest(self) -> Guest:
        """Make the guest for a new start of the agent, with a new world if the agent has one."""
        parts = (self.request, self.exchange, self.wakeup, self.checkpoint)
        if self.request.agent.fixture or self.request.agent.database or self.request.services:
            from spec27_host.runtime.worlds import world

            self.world = world.World(*parts)
        return Guest(*parts, self.observation, self.world)

    async def checkpoint(self) -> None:
        """Deliver one waiting event, and raise if the conversation has ended."""
        if self.log.events:
            await self.deliver_event()  # Just one, so that a slow listener puts off no deadline.
        if not self.is_reading_last_state:
            self.log.require_live()

    async def deliver_event(self) -> None:
        assert self.request.opening.on_event is not None
        with self.listening:
            await deliver(self.request.opening.on_event, self.log.events.popleft(), self.request.id)

    async def kill_and_wait(self) -> None:
        """Kill the sandboxes of the agent and its services, and wait until they are gone."""
        await self.guest.kill_and_wait()
        if self.world is not None:
            await self.world.kill_and_wait()

    async def load(self) -> Breakdown | None:
        """Start new sandboxes, in place of any earlier ones, and load the agent and its world."""
        for _ in range(MAX_STARTS):
            await self.kill_and_wait()
            self.log.require_live()
            guest = self.guest = self._new_guest()
            if self.world is None:
                breakdown = await guest.start(self.warden) or await guest.load()
            else:
                breakdown = await self.world.load(guest, self.warden)
            if not (breakdown and guest.was_edited_while_loading()):
                break
        self.describe()
        return breakdown and breakdown.while_loading()

    def describe(self) -> None:
        """Log what is known of the whole conversation, if that has changed."""
        exchange, sandbox, seen = self.exchange, self.guest.sandbox, self.observation
        gaps = seen.traffic.findings.gaps.copy() if seen else []
        described = Described(
            reports_tools=exchange.reports_tools,
            framework_tools=sorted(exchange.framework_tools),
            isolation=sandbox.promises if sandbox else [],
            view=("partial" if gaps else "whole") if seen else None,
            gaps=gaps,
            unreached=seen.unreached if seen else [],
            replayed=seen is not None and seen.is_replayed,
            differing_requests=seen.differing_requests if seen else 0,
            read_context=exchange.read_context,
            stand_ins=seen.traffic.tape.stand_ins.signs() if seen else [],
            recorded_checks=self.log.described.recorded_checks,
            expected_checks=self.log.described.expected_checks,
        )
        if described != self.log.described:
            self.log.append(described)

    def take_turn(self, said: Turn, reply: str | None) -> Turn:
        """Complete a turn with all that has happened since the last. A broken one has no reply."""
        reports = self.exchange.take_reports()
        turn = replace(
            said,
            reply=reply,
            seconds=self.seconds(),
            logs=self.guest.take_logs(),
            attempts=self.attempts,
            diverged=any(replay.differs for each in self.attempts for replay in each.replay),
            task=reports.task,
            steps=[*reports.tools(), *reports.denials.values()],
            usage=reports.usage,
            is_usage_reported=reports.usage is not None,
        )
        if self.observation is not None:
            turn = self.observation.add_to(turn, self.exchange.framework_tools)
        self.describe()
        if not turn.steps:
            return turn
        steps = sorted(turn.steps, key=lambda step: step.started)
        return replace(turn, steps=steps, tool_calls=tool_calls_among(steps))

    def take_remains(self) -> Remains:
        """Collect what has happened outside any turn, once the sandboxes are gone."""
        steps: list[AnyStep] = list(self.exchange.take_reports().denials.values())
        if self.observation is not None:
            steps += self.observation.take_rest()
        self.describe()
        sandbox = self.guest.sandbox
        return Remains(self.guest.take_logs(), steps, sandbox.kept_scratch if sandbox else None)

    async def read_world(self) -> StateRead | Breakdown | None:
        """Read and log the state of the fixture and services. None if there is no state."""
        if self.world is None:
            return None
        found = self.guest.find_breakdown() or await self.world.read()
        if isinstance(found, StateRead):
            self.log.append(found)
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
        breakdown = await self.call_with_retries(text, len(self.log.turns))
        for _ in range(self.request.agent.restarts):
            if breakdown is None or breakdown.ending not in (Ending.TIMEOUT, Ending.CRASHED):
                break
            if self.world is not None and (
                cause := await self.world.settle_services(breakdown.ending)
            ):
                return cause
            await self.kill_and_wait()
            attempt = self._note_attempt(breakdown, "restart")
            in_replay = await self._restart(attempt.replay, breakdown)
            if in_replay is not None and self.observation and self.observation.stopped():
                return in_replay
            breakdown = in_replay or await self.call_with_retries(text, len(self.log.turns))
        return breakdown

    async def _restart(self, replays: list[Replay], cause: Breakdown) -> Breakdown | None:
        """Load the agent again after `cause`, and replay its turns, noting each in `replays`.

        Under the gateway, the agent's requests get their recorded answers and reach no real server.
        """

        def note(turn: Turn, reply: str) -> None:
            shown, logs = self.log.mask(reply), self.guest.take_logs()
            replays.append(Replay(turn.index, shown, reply != turn.reply, logs))

        if self.observation is not None:
            self.observation.rewinder.begin_restart()
        try:
            if not (breakdown := await self.load()):
                with self.exchange.replaying(is_repeating=True):
                    breakdown = await self.play_again(self.log.turns, note)
        finally:
            if self.observation is not None:
                self.observation.rewinder.resume()
        if breakdown is not None and breakdown.reason in (REPLAY_MISS, NOT_REWINDABLE):
            # The agent did break the turn, and that counts if the turn cannot be tried again.
            return cause.with_hint(f"The agent could not be restarted. {breakdown.failure.message}")
        return breakdown

    async def play_again(
        self, turns: list[Turn], compare: Callable[[Turn, str], Breakdown | None]
    ) -> Breakdown | None:
        """Send a new agent the messages of earlier turns, for a restart or a branch.

        `compare` is given each earlier turn with the new reply, and may stop the replay.
        """
        for turn in turns:
            if turn.index == len(self.log.turns):  # A restart's replay is part of a later turn.
                self.begin_turn(turn.index)
            breakdown = await self.call_with_retries(turn.user, turn.index)
            if breakdown := breakdown or compare(turn, self.exchange.reply):
                return breakdown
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
            await self.wakeup.wait(0 if self.log.events else moment)
        self.log.require_live()

    def _note_attempt(self, breakdown: Breakdown, then: str) -> Attempt:
        """Record a failed attempt. `then` is what follows it: "retry" or "restart"."""
        attempt = Attempt(*breakdown, self.guest.take_logs(), self.seconds(), then)
        self.attempts.append(attempt)
        self.exchange.emit(then, f"{breakdown.failure.type}: {breakdown.failure.message}")
        return attempt
