"""A session on this machine: its turns, its recovery from a bad one, and its end."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio
from msgspec.structs import replace

from spec27._msgpack import utf8
from spec27_host.records.errors import ConfigError, ConversationEnded, Spec27Error
from spec27_host.records.events import Listener, deliver
from spec27_host.records.state import WorldRecord
from spec27_host.records.traffic import REPLAY_MISS, Recorded
from spec27_host.records.transcript import Attempt, Ending, Failure, Replay, Transcript, Turn
from spec27_host.runtime import diagnosis
from spec27_host.runtime.diagnosis import Break
from spec27_host.runtime.exchange import Exchange, size_of
from spec27_host.runtime.guest import STARTS, Guest
from spec27_host.runtime.logs import clip
from spec27_host.runtime.pace import Pace
from spec27_host.runtime.request import Request
from spec27_host.runtime.tracing import ConversationTrace
from spec27_host.runtime.warden import Warden
from spec27_host.runtime.watch import Wakeup

if TYPE_CHECKING:
    from spec27_host.runtime.observation import Observation
    from spec27_host.runtime.world import World

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0


class LocalSession:
    """Any task may send to it or close it, and turns run one at a time. See `Session`."""

    node: str | None = None

    def __init__(
        self,
        request: Request,
        warden: Callable[[], Warden],
        pace: Pace | None,
        on_event: Listener | None,
        on_end: Callable[["LocalSession"], None],
        observation: "Observation | None" = None,
    ) -> None:
        self.id = request.id
        self.transcript = Transcript(id=self.id, reports_tools=False)
        self.unmasked_turns: list[Turn] = []
        self.unmasked_world: WorldRecord | None = None
        self.read_context = False
        self.recorded: list[Recorded] = []
        self.unused: list[Recorded] = []
        self._observation = observation
        self.load_error: Spec27Error | None = None
        self._request = request
        self._agent = request.agent
        self._warden = warden
        self._pace = pace
        self._on_event = on_event
        self._on_end = on_end
        self._exchange = Exchange(self.id, request.mask, request.limit, heard=on_event is not None)
        self._wakeup = Wakeup()
        self._lock = anyio.Lock(fast_acquire=True)
        self._world: World | None = None
        self._guest = self._new_guest()
        self._is_busy = True
        self._is_reading_last_state = False
        self._called_at = 0.0
        self._attempts: list[Attempt] = []
        self._said: list[tuple[str, str]] = []
        """Each message and its reply, unmasked, for a restart to replay."""
        self._trace = ConversationTrace(request)

    def _new_guest(self) -> Guest:
        """Each start of the agent has a new world."""
        parts = (self._request, self._exchange, self._wakeup, self._attend)
        if self._agent.fixture or self._request.services:
            from spec27_host.runtime import world

            self._world = world.World(*parts)
        return Guest(*parts, self._observation, self._world)

    async def _gone(self) -> None:
        await self._guest.gone()
        if self._world is not None:
            await self._world.gone()

    def mask(self, text: str) -> str:
        return self._request.mask(text)

    async def send(self, text: str, seconds_left: float = math.inf) -> Turn:
        if not isinstance(text, str):
            raise ConfigError(f"A message must be a string, not {type(text).__name__}.")
        if not text.isascii():
            text = utf8(text).decode()
        async with self._lock:
            self.require_live()
            self._request.ends_at = time.monotonic() + seconds_left
            span = self._trace.begin_turn(len(self.transcript.turns))
            try:
                return await self._turn(text)
            finally:
                span.end(self.transcript.error and self.transcript.ending)

    async def start(self) -> None:
        """Load the agent. If it does not load, the session ends and `load_error` says why."""
        try:
            broke = await self._load()
        except BaseException:
            await self._end(Ending.CANCELLED)
            raise
        self.read_context = self._exchange.read_context
        self.transcript.reports_tools = self._exchange.reports_tools
        if broke:
            broke = await self._break_off(broke)
            if broke.reason == "refused":
                raise ConfigError(broke.failure.message)
            self.load_error = broke.as_error(self.transcript)
        self._is_busy = False

    async def _load(self) -> Break | None:
        for _ in range(STARTS):
            await self._gone()
            self.require_live()
            guest = self._guest = self._new_guest()
            if self._world is None:
                broke = await guest.start(self._warden) or await guest.load()
            else:
                broke = await self._world.load(guest, self._warden)
            self.transcript.isolation = guest.sandbox.promises if guest.sandbox else []
            if not (broke and guest.lost_a_race_with_an_edit()):
                break
        return broke and broke.while_loading()

    async def _turn(self, text: str) -> Turn:
        exchange, shown = self._exchange, self._request.mask(text)
        broke = None
        if size_of(text) > self._request.limit:
            broke, shown = diagnosis.too_large(self._agent, "The message"), clip(shown, 500)
        exchange.index = len(self.transcript.turns)
        if self._observation is not None:
            self._observation.traffic.begin_turn(exchange.index)
        exchange.emit("turn_started", text=shown)
        self._is_busy, self._attempts, self._called_at = True, [], time.perf_counter()
        try:
            broke = broke or await self._call_with_restarts(text)
        except BaseException:
            self._record(shown, None)
            await self._end(Ending.CANCELLED)
            raise
        if broke:
            self._record(shown, None)
            raise (await self._break_off(broke)).as_error(self.transcript)
        self._said.append((text, exchange.reply))
        turn = self._record(shown, exchange.reply)
        self._is_busy = False
        while exchange.events:
            await self._deliver()
        return turn

    async def _call_with_restarts(self, text: str) -> Break | None:
        broke = await self._call_with_retries(text)
        for _ in range(self._agent.restarts):
            if broke is None or broke.ending not in (Ending.TIMEOUT, Ending.CRASHED):
                break
            if self._world is not None and (fault := await self._world.fault_behind(broke.ending)):
                return fault
            await self._gone()
            attempt = self._note_attempt(broke, "restart")
            again = await self._replay_offline(attempt.replay, broke)
            if again is not None and self._observation and self._observation.stopped():
                return again
            broke = again or await self._call_with_retries(text)
        return broke

    async def _replay_offline(self, replays: list[Replay], cause: Break) -> Break | None:
        """Under the gateway, the earlier turns get their recorded answers, and reach no service."""
        if self._observation is None:
            return await self._replay(replays)
        self._observation.traffic.rewind()
        try:
            broke = await self._replay(replays)
        finally:
            self._observation.traffic.resume()
        if broke is not None and broke.reason == REPLAY_MISS:
            # The agent did break the turn, and that stands if it cannot be tried again.
            return cause.with_hint(f"It could not be restarted. {broke.failure.message}")
        return broke

    async def _replay(self, replays: list[Replay]) -> Break | None:
        if broke := await self._load():
            return broke
        self._exchange.is_replaying = True
        try:
            for index, (text, reply) in enumerate(self._said):
                if broke := await self._call_with_retries(text):
                    return broke
                again, logs = self._exchange.reply, self._guest.take_logs()
                replays.append(Replay(index, self._request.mask(again), again != reply, logs))
        finally:
            self._exchange.is_replaying = False
        return None

    async def _call_with_retries(self, text: str) -> Break | None:
        broke = self._guest.trouble() or await self._call(text)
        for number in range(self._agent.retries):
            if broke is None or broke[:2] != (Ending.AGENT_ERROR, None):
                break
            self._note_attempt(broke, "retry")
            await self._wait_until(time.monotonic() + min(_FIRST_PAUSE * 2**number, _LONGEST_PAUSE))
            broke = await self._call(text)
        return broke

    async def _call(self, text: str) -> Break | None:
        if self._pace is not None:
            await self._wait_until(await self._pace())
        self._called_at = time.perf_counter()
        return await self._guest.ask(text)

    async def _wait_until(self, moment: float) -> None:
        while time.monotonic() < moment:
            await self._attend()
            await self._wakeup.wait(0 if self._exchange.events else moment)
        self.require_live()

    def _seconds(self) -> float:
        return round(time.perf_counter() - self._called_at, 6)

    def _note_attempt(self, broke: Break, then: str) -> Attempt:
        attempt = Attempt(*broke, self._guest.take_logs(), self._seconds(), then)
        self._attempts.append(attempt)
        self._exchange.emit(then, text=f"{broke.failure.type}: {broke.failure.message}")
        return attempt

    def _record(self, user: str, reply: str | None) -> Turn:
        """Add a turn to the transcript. `reply` is unmasked, and None if the turn broke."""
        exchange = self._exchange
        reports, unmasked_reports = exchange.extras.take()
        if self._observation is not None:
            seen, unmasked_seen = self._observation.add_to_turn(unmasked_reports)
            reports, unmasked_reports = reports | seen, unmasked_reports | unmasked_seen
            self._observation.describe_view(self.transcript)
        turn = Turn(
            index=exchange.index,
            user=user,
            reply=reply and self._request.mask(reply),
            seconds=self._seconds(),
            logs=self._guest.take_logs(),
            attempts=self._attempts,
            diverged=any(replay.differs for attempt in self._attempts for replay in attempt.replay),
            **reports,
        )
        self.transcript.turns.append(turn)
        self.transcript.reports_tools = exchange.reports_tools
        has_secret = reply != turn.reply or unmasked_reports != reports
        self.unmasked_turns.append(
            replace(turn, reply=reply, **unmasked_reports) if has_secret else turn
        )
        exchange.emit("turn_finished", text=turn.reply or "", turn=turn)
        exchange.index += 1
        return turn

    async def state(self) -> dict[str, Any] | None:
        """What its fixture and services hold now, or held at its end. See `Conversation.state`."""
        async with self._lock:
            if self.transcript.ending is not None or self._world is None:
                return self.transcript.state
            self._is_busy = True
            try:
                found = self._guest.trouble() or await self._world.read()
            except BaseException:
                await self._end(Ending.CANCELLED)
                raise
            if isinstance(found, Break):
                raise (await self._break_off(found)).as_error(self.transcript)
            self._is_busy = False
            return found and found.masked.state

    async def close(
        self, ending: Ending, reason: str | None = None, failure: Failure | None = None
    ) -> None:
        if self.transcript.ending is None and self._is_busy:
            ending, reason = Ending.CANCELLED, None  # Another task is waiting for a turn.
        elif self.transcript.ending is None:
            if broke := self._guest.trouble():
                ending, reason, failure = broke
            elif ending is not Ending.CANCELLED:
                await self._end(ending, reason, failure, gently=True)
                return
        await self._end(ending, reason, failure)

    def _conclude(self, ending: Ending, reason: str | None, failure: Failure | None) -> None:
        transcript = self.transcript
        if transcript.ending is None:
            transcript.ending, transcript.reason, transcript.error = ending, reason, failure

    async def _break_off(self, broke: Break) -> Break:
        """End it, and return the true cause, which may turn out to be a service."""
        await self._end(*broke)
        ending, reason, error = (
            self.transcript.ending,
            self.transcript.reason,
            self.transcript.error,
        )
        return Break(ending, reason, error) if ending and error else broke

    async def _end(
        self,
        ending: Ending,
        reason: str | None = None,
        failure: Failure | None = None,
        *,
        gently: bool = False,
    ) -> None:
        """`gently` gives the agent's exit handlers their chance."""
        is_first = self.transcript.ending is None
        self._conclude(ending, reason, failure)
        self._is_reading_last_state = False
        self._wakeup.notify()
        try:
            if is_first and self._world is not None and self.transcript.played_out:
                await self._read_last_state(self._world, ending, gently)
            elif gently:
                await self._guest.finish()
        finally:
            await self._clear_up()

    async def _read_last_state(self, world: "World", ending: Ending, gently: bool) -> None:
        """Only now is it known that no fixture or service has failed, so the ending may change."""
        transcript, self._is_reading_last_state = self.transcript, True
        outcome: tuple[Ending, str | None, Failure | None] | None = (Ending.CANCELLED, None, None)
        try:
            with suppress(ConversationEnded):  # Another task has closed it meanwhile.
                found = await world.end(self._guest, ending, gently=gently)
                outcome = found if isinstance(found, Break) else None
                if not isinstance(found, Break | None):
                    transcript.world, self.unmasked_world = found
        finally:
            self._is_reading_last_state = False
            if outcome is not None:
                transcript.ending, transcript.reason, transcript.error = outcome

    async def _clear_up(self) -> None:
        try:
            await self._gone()
            self.transcript.scratch = (
                self._guest.sandbox.kept_scratch if self._guest.sandbox else None
            )
            self._end_observation()
        finally:
            self._on_end(self)
            self._trace.end(self.transcript)
        if self._lock.locked() and self._lock.statistics().owner != anyio.get_current_task():
            return  # The logs belong to the turn that another task is about to record.
        self.transcript.logs += self._guest.take_logs()
        self.transcript.steps += self._exchange.extras.take_denials()
        if self._observation is not None:
            self.transcript.steps += self._observation.take_rest()
            self._observation.describe_view(self.transcript)
        while self._exchange.events and self.transcript.ending is not Ending.CANCELLED:
            await self._deliver()

    def _end_observation(self) -> None:
        """A miss at the agent's exit, or a fault that never fired, undoes an ordinary ending."""
        observation, transcript = self._observation, self.transcript
        if observation is None:
            return
        self.recorded, self.unused = observation.recording()
        is_ordinary = transcript.played_out and not transcript.broken
        if is_ordinary and (broke := observation.stopped() or observation.unfired_fault()):
            transcript.ending, transcript.reason, transcript.error = broke

    def require_live(self) -> None:
        if self.transcript.ending is not None:
            error = ConversationEnded(
                f"This conversation is over ({self.transcript.ending}). Open another."
            )
            error.transcript = self.transcript
            raise error

    async def _attend(self) -> None:
        if self._exchange.events:
            await self._deliver()  # Just one, so that a slow listener cannot put off a deadline.
        if not self._is_reading_last_state:
            self.require_live()

    async def _deliver(self) -> None:
        assert self._on_event is not None
        await deliver(self._on_event, self._exchange.events.popleft(), self.id)
