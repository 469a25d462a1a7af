"""One conversation with one sandbox: load, turns, end."""

import errno
import math
import time
from collections.abc import Callable
from inspect import isawaitable

import anyio

from spec27._msgpack import utf8
from spec27_host.errors import ConfigError, ConversationEnded
from spec27_host.events import Listener
from spec27_host.runtime import diagnosis, hints
from spec27_host.runtime.diagnosis import Break
from spec27_host.runtime.exchange import Exchange, size_of
from spec27_host.runtime.logs import clip
from spec27_host.runtime.pace import Pace
from spec27_host.runtime.protocol import Failed, Frame, Reply
from spec27_host.runtime.request import Request
from spec27_host.runtime.sandbox import Sandbox
from spec27_host.runtime.warden import Warden, logger
from spec27_host.runtime.watch import Bell
from spec27_host.transcript import Ending, Failure, Transcript, Turn

_EXIT_GRACE = 1.0
_STARTS = 3  # A start is lost only if a helper dies at that moment, before the agent has run.
_FRAME_SLACK = 2**20  # Room for an error's traceback, however low the limit on replies.


class Conversation:
    """Made by `Host.open`. Any task may send to it or close it; turns run one at a time."""

    def __init__(
        self,
        request: Request,
        on_event: Listener | None,
        on_end: Callable[["Conversation"], None],
        terminal: str | None,
        pace: Pace | None,
    ) -> None:
        self.id = request.id
        self.transcript = Transcript(id=self.id)
        """Whole at every moment, however the conversation ends."""
        self._request = request
        self._agent = request.agent
        self._on_event = on_event
        self._on_end = on_end
        self._terminal = terminal
        self._pace = pace
        self._limit = int(self._agent.max_message * 2**20)
        self._exchange = Exchange(self.id, request.mask, self._limit, heard=on_event is not None)
        self._bell = Bell()
        self._lock = anyio.Lock(fast_acquire=True)
        self._sandbox: Sandbox | None = None
        self._started_at = 0.0
        self._unmasked: str | None = None
        """The last reply, if it held a secret. Checks must see it."""

    async def send(self, text: str) -> Turn:
        """Run one turn.

        Raises a subclass of AgentError if the agent breaks the conversation, HostError if the
        host does, and ConversationEnded if it is over. Cancelling this ends the conversation.
        """
        if not isinstance(text, str):
            raise ConfigError(f"A message must be a string, not {type(text).__name__}.")
        if not text.isascii():
            text = utf8(text).decode()
        async with self._lock:
            self._require_live()
            if self._pace is not None:
                await self._wait_for(self._pace.take())
            return await self._turn(text)

    async def aclose(self) -> None:
        """End the conversation, and wait until nothing of it is left. Safe to repeat."""
        await self._close(Ending.FINISHED)

    async def _open(self, warden: Callable[[], Warden]) -> None:
        try:
            for _ in range(_STARTS):
                broke = await self._start(warden) or await self._load()
                if not (broke and self._lost_a_race_with_an_edit()):
                    break
                await self._discard_sandbox()
        except BaseException:
            await self._end(Ending.CANCELLED)
            raise
        if broke:
            broke = broke.while_loading()
            await self._end(*broke)
            if broke.reason == "refused":
                raise ConfigError(broke.failure.message)
            raise broke.as_error(self.transcript)

    def _lost_a_race_with_an_edit(self) -> bool:
        answer = self._exchange.answer
        errors = answer.error.os_errors if isinstance(answer, Failed) else []
        refused = [path for number, path in errors if number == errno.EACCES]
        return any(hints.saved_since(path, self._started_at) for path in refused)

    async def _discard_sandbox(self) -> None:
        assert self._sandbox is not None
        await self._sandbox.gone()
        self._exchange.reset()

    async def _start(self, warden: Callable[[], Warden]) -> Break | None:
        self._started_at = time.time()
        for _ in range(_STARTS):
            try:
                sandbox = self._sandbox = Sandbox(
                    warden(),
                    self._request.recipe,
                    self._limit + _FRAME_SLACK,
                    self._bell,
                    self._on_frame,
                    self._on_log,
                    self._on_refusal,
                )
            except OSError as error:
                return diagnosis.os_error(error.errno or 0, str(error))
            while not (sandbox.pid or sandbox.ended):
                await self._bell.wait(math.inf)  # The warden keeps this deadline.
            self._require_live()
            if sandbox.pid:
                return None
            if sandbox.cause not in (["lost"], ["warden_died"]):
                break
        return diagnosis.death(self._agent, sandbox)

    async def _load(self) -> Break | None:
        assert self._sandbox is not None
        self.transcript.isolation = self._sandbox.promises
        own = {"learn": self._sandbox.learns, "terminal": self._terminal}
        self._sandbox.send("load", self._request.settings | own)
        return await self._answer(self._agent.load_timeout, diagnosis.load_timeout)

    async def _wait_for(self, moment: float) -> None:
        while time.monotonic() < moment:
            await self._bell.wait(moment)
            self._require_live()

    async def _turn(self, text: str) -> Turn:
        assert self._sandbox is not None
        exchange, mask = self._exchange, self._request.mask
        broke = self._break_so_far()
        shown = mask(text)
        if not broke and size_of(text) > self._limit:
            broke, shown = diagnosis.too_large(self._agent, "The message"), clip(shown, 500)
        exchange.begin_turn()
        exchange.emit("turn_started", text=shown)
        started = time.perf_counter()
        try:
            if not broke:
                self._sandbox.send("turn", exchange.index, text)
                broke = await self._answer(self._agent.timeout, diagnosis.turn_timeout)
        except BaseException:
            self._record(shown, None, started)
            await self._end(Ending.CANCELLED)
            raise
        if broke:
            self._record(shown, None, started)
            await self._end(*broke)
            raise broke.as_error(self.transcript)
        assert isinstance(exchange.answer, Reply)
        turn = self._record(shown, mask(exchange.answer.text), started)
        self._unmasked = None if turn.reply == exchange.answer.text else exchange.answer.text
        if exchange.learned is not None and self._sandbox.learns:
            self._sandbox.learns = False
            self._sandbox.tell_warden("learn", exchange.learned.modules, exchange.learned.variables)
        await self._deliver()
        return turn

    async def _answer(self, seconds: float, timeout: Callable[..., Break]) -> Break | None:
        """Wait for the sandbox's answer. Returns what went wrong, if anything did."""
        sandbox, exchange = self._sandbox, self._exchange
        assert sandbox is not None
        started = time.monotonic()
        deadline = started + seconds
        late = False
        while True:
            await self._deliver(most=1)  # So that a slow listener cannot put off the deadline.
            self._require_live()
            if exchange.answer is not None or sandbox.ended or sandbox.fault:
                break
            if exchange.paused and self._terminal:
                deadline, late = math.inf, False
            if late:
                return timeout(self._agent)
            await self._bell.wait(0 if exchange.events else deadline)
            if late := time.monotonic() >= deadline:
                sandbox.drain()  # The answer may have come in time, to a loop that was busy.
        failed = exchange.answer is None or isinstance(exchange.answer, Failed)
        # Without this, a turn could pass a limit and answer between two of the warden's samples.
        # The answer also follows any refusal that is still on its way from the warden.
        busy = sandbox.has_worked(time.monotonic() - started)
        if self._request.is_watched and (failed or busy or self._agent.network != "open"):
            sandbox.audit()
            while sandbox.auditing and not sandbox.ended:
                await self._bell.wait(math.inf)
            self._require_live()
        if failed or sandbox.cause or sandbox.fault:
            return self._break_so_far()
        return None

    def _break_so_far(self) -> Break | None:
        sandbox, exchange = self._sandbox, self._exchange
        assert sandbox is not None
        if isinstance(exchange.answer, Failed) and not sandbox.cause:
            return diagnosis.raised(self._request, exchange.answer.error, sandbox, exchange)
        if sandbox.ended or sandbox.fault:
            return diagnosis.death(self._agent, sandbox)
        return None

    def _record(self, user: str, reply: str | None, started: float) -> Turn:
        assert self._sandbox is not None
        seconds = round(time.perf_counter() - started, 6)
        self._sandbox.drain_logs()
        logs = self._exchange.take_logs()
        turn = Turn(index=self._exchange.index, user=user, reply=reply, logs=logs, seconds=seconds)
        self.transcript.turns.append(turn)
        self._exchange.emit("turn_finished", text=reply or "", turn=turn)
        return turn

    async def _close(
        self, ending: Ending, reason: str | None = None, failure: Failure | None = None
    ) -> None:
        sandbox = self._sandbox
        if self.transcript.ending is None and sandbox is not None:
            if self._exchange.answer is None:
                ending, reason = Ending.CANCELLED, None  # Another task is waiting for a turn.
            elif broke := self._break_so_far():
                await self._end(*broke)
                return
            elif ending is not Ending.CANCELLED:
                self.transcript.ending, self.transcript.reason = ending, reason
                self.transcript.error = failure
                sandbox.send("end")
                deadline = time.monotonic() + _EXIT_GRACE
                try:
                    while not sandbox.ended and await self._bell.wait(deadline):
                        pass
                finally:
                    await self._end(ending)
                return
        await self._end(ending, reason)

    async def _end(
        self, ending: Ending, reason: str | None = None, failure: Failure | None = None
    ) -> None:
        transcript = self.transcript
        if transcript.ending is None:
            transcript.ending, transcript.reason, transcript.error = ending, reason, failure
        try:
            if self._sandbox is not None:
                await self._sandbox.gone()
                transcript.scratch = self._sandbox.kept_scratch
        finally:
            self._on_end(self)
        if self._lock.locked() and self._lock.statistics().owner != anyio.get_current_task():
            return  # The logs belong to the turn that another task is about to record.
        transcript.logs += self._exchange.take_logs()
        if transcript.ending is not Ending.CANCELLED:
            await self._deliver()

    def _require_live(self) -> None:
        if self.transcript.ending is not None:
            error = ConversationEnded(
                f"This conversation is over ({self.transcript.ending}). Open another."
            )
            error.transcript = self.transcript
            raise error

    def _on_frame(self, frame: Frame) -> None:
        self._exchange.on_frame(frame)
        if self._exchange.answer is not None or self._exchange.events or self._exchange.paused:
            self._bell.ring()

    def _on_log(self, data: bytes) -> None:
        self._exchange.on_log(data)
        if self._exchange.events:
            self._bell.ring()

    def _on_refusal(self, address: str, port: int) -> None:
        self._exchange.on_refusal(hints.for_refusal(address, port, self._exchange.lookup))

    async def _deliver(self, most: float = math.inf) -> None:
        while self._on_event is not None and self._exchange.events and (most := most - 1) >= 0:
            try:
                if isawaitable(result := self._on_event(self._exchange.events.popleft())):
                    await result
            except Exception:
                logger.exception("on_event raised; conversation %s goes on", self.id)
