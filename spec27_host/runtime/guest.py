"""One sandbox's part in a conversation: it starts, loads, answers and ends."""

import errno
import math
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from spec27_host.records.state import MAX_STATE_BYTES
from spec27_host.runtime import denials, diagnosis, hints, shortages
from spec27_host.runtime.diagnosis import Break
from spec27_host.runtime.exchange import Exchange
from spec27_host.runtime.protocol import Failed, Frame, Loaded, Reply, Returned
from spec27_host.runtime.request import Request
from spec27_host.runtime.sandbox import Sandbox
from spec27_host.runtime.warden import Warden
from spec27_host.runtime.watch import Wakeup

if TYPE_CHECKING:
    from spec27_host.runtime.observation import Observation
    from spec27_host.runtime.world import World

STARTS = 5  # A start is lost only if a helper dies at that moment, before the agent has run.
_EXIT_GRACE = 1.0
_CALL_GRACE = 2.0  # A guest keeps the deadline of a call itself, and then says where it is stuck.
_LONG_STALL = 0.05  # Seconds for which a listener has held up the host.
_FRAME_SLACK = 2**20  # Room for an error's traceback, however low the limit on replies.


class Guest:
    """Methods return what went wrong, if anything did.

    `attend` is awaited between waits. It passes on an event, and raises once all is over.
    """

    def __init__(
        self,
        request: Request,
        exchange: Exchange,
        wakeup: Wakeup,
        attend: Callable[[], Awaitable[None]],
        observation: "Observation | None" = None,
        world: "World | None" = None,
    ) -> None:
        self.sandbox: Sandbox | None = None
        self._request = request
        self._agent = request.agent
        self._exchange = exchange
        self._wakeup = wakeup
        self._attend = attend
        self._observation = observation
        self._world = world
        self._variables: dict[str, str] = {}
        self._began = self._started_at = self._called_at = time.time()
        self.seconds_at_least = 0.0
        """How long its latest call took by its own word, or the timeout if it ran out."""

    async def start(self, warden: Callable[[], Warden]) -> Break | None:
        """Get a sandbox, in which none of the author's code has run."""
        self._exchange.begin_load()
        if broke := await self._start(warden):
            return broke
        assert self.sandbox is not None
        self._started_at = time.time()
        if self._observation is not None and not self.sandbox.ended:
            services = self._world.take_channels() if self._world else {}
            variables = self._observation.attach(self.take_channel(), services)
            if isinstance(variables, Break):
                return variables
            self._variables = variables
        return None

    def take_channel(self) -> int | None:
        """The caller must close it."""
        assert self.sandbox is not None
        channel, self.sandbox.channel = self.sandbox.channel, None
        return channel

    async def load(self) -> Break | None:
        return await self._load("load", self._agent.load_timeout, diagnosis.load_timeout)

    async def load_for_a_world(self) -> list[str] | Break:
        """Load a service, or an agent's fixture. Returns which of `setup` and `state` it has."""
        name, seconds = "load" if self._request.serves else "fixture", self._agent.load_timeout
        broke = await self._load(name, seconds + _CALL_GRACE, lambda _: diagnosis.hang(seconds))
        answer = self._exchange.answer
        return broke or (list(answer.functions) if isinstance(answer, Loaded) else [])

    async def _load(self, name: str, seconds: float, timeout: Callable[..., Break]) -> Break | None:
        assert self.sandbox is not None
        self._exchange.begin_load()
        settings = self._request.settings(self._variables) | {"learn": self.sandbox.learns}
        return await self._answer((name, settings), seconds, timeout)

    async def _start(self, warden: Callable[[], Warden]) -> Break | None:
        limit = self._request.limit
        if self._request.serves or self._agent.fixture:
            limit = max(limit, MAX_STATE_BYTES)
        for _ in range(STARTS):
            try:
                sandbox = self.sandbox = Sandbox(
                    warden(),
                    self._request.recipe,
                    limit + _FRAME_SLACK,
                    self._wakeup,
                    self._on_frame,
                    self._on_log,
                    self._on_denial,
                )
            except OSError as error:
                return diagnosis.os_error(error.errno or 0, str(error))
            while not (sandbox.pid or sandbox.ended):
                await self._wakeup.wait(math.inf)  # The warden keeps this deadline.
            await self._attend()
            if sandbox.pid:
                return None
            if sandbox.cause not in (["lost"], ["warden_died"]):
                break
        return diagnosis.death(self._agent, sandbox)

    def lost_a_race_with_an_edit(self) -> bool:
        answer = self._exchange.answer
        errors = answer.error.os_errors if isinstance(answer, Failed) else []
        refused = [path for number, path in errors if number == errno.EACCES]
        return any(hints.saved_since(path, self._began) for path in refused)

    async def ask(self, text: str, moment: float | None) -> Break | None:
        debugger, stops = self._request.debugger, False
        if debugger is not None and not self._exchange.is_replaying:
            stops, debugger.stops_in_the_next_turn = debugger.stops_in_the_next_turn, False
        message = ("turn", self._exchange.begin_call(), text, moment, stops)
        if (left := self._request.ends_at - time.monotonic()) < self._agent.timeout:
            broke = await self._answer(message, left, diagnosis.out_of_time)
        else:
            broke = await self._answer(message, self._agent.timeout, diagnosis.turn_timeout)
        self._pass_on_imports()
        return broke

    async def call(self, name: str, argument: bytes) -> bytes | Break:
        """Call a function of a fixture's or a service's."""
        if broke := None if self.is_idle else self.trouble():
            return broke
        seconds = self._agent.load_timeout if name == "setup" else self._agent.timeout
        message = ("call", self._exchange.begin_call(is_a_turn=False), name, argument)
        broke = await self._answer(
            message, seconds + _CALL_GRACE, lambda _: diagnosis.hang(seconds)
        )
        self._pass_on_imports()
        if broke or not isinstance(answer := self._exchange.answer, Returned):
            return broke or diagnosis.hang(seconds)
        value, answer.value = answer.value, b""  # It may be large, and the answer is kept.
        return value

    @property
    def is_idle(self) -> bool:
        """Whether it waits for its next message, as an agent also does after it has raised."""
        sandbox, answer = self.sandbox, self._exchange.answer
        if sandbox is None or sandbox.ended or sandbox.fault or sandbox.cause or answer is None:
            return False
        if not isinstance(answer, Failed):
            return True
        return not (self._request.serves or answer.error.is_stray or answer.error.exit_status)

    def _pass_on_imports(self) -> None:
        sandbox, learned = self.sandbox, self._exchange.learned
        if learned is not None and sandbox is not None and sandbox.learns:
            sandbox.learns = False
            sandbox.tell_warden("learn", learned.modules, learned.variables)

    async def _answer(
        self, message: tuple[object, ...], seconds: float, timeout: Callable[..., Break]
    ) -> Break | None:
        sandbox, exchange = self.sandbox, self._exchange
        assert sandbox is not None
        # First: the agent may do all its work before `send` returns.
        started, self._called_at = time.monotonic(), time.time()
        self.seconds_at_least = 0
        sandbox.send(*message)
        deadline = started + seconds
        late, waited_to_reply = False, 0.0
        while True:
            attended_at = time.monotonic()
            await self._attend()
            if (away := time.monotonic() - attended_at) > _LONG_STALL and (
                blocked := sandbox.blocked_on()
            ):
                deadline, late = deadline + away, False  # It has been waiting for the host.
                # A reply's own time was taken before it was sent, unless it came in pieces.
                waited_to_reply += away if blocked == "frames" else 0
            if exchange.answer is not None or sandbox.ended or sandbox.fault:
                break
            if self._world is not None and (broke := self._world.trouble()):
                return broke
            if exchange.paused and self._request.debugger and await self._pass_on_a_command():
                deadline, late = math.inf, False
            if late:
                break
            await self._wakeup.wait(0 if exchange.events else deadline)
            if late := time.monotonic() >= deadline:
                sandbox.drain()  # The answer may have come in time, to a loop that was busy.
        if isinstance(answer := exchange.answer, Reply):
            self.seconds_at_least = min(time.monotonic() - started, answer.seconds)
            allowed = deadline - started - (0 if exchange.has_streamed else waited_to_reply)
            is_too_late = self.seconds_at_least > allowed
        else:
            is_too_late = answer is None and not (sandbox.ended or sandbox.fault)
        if is_too_late:
            self.seconds_at_least = max(self.seconds_at_least, seconds)
            return self._stopped() or timeout(self._agent)
        failed = answer is None or isinstance(answer, Failed)
        # Without this, a turn could pass a limit and answer between two of the warden's samples.
        busy = sandbox.has_worked(time.monotonic() - started)
        sandbox.catch_up()
        if self._request.is_watched and (failed or busy):
            sandbox.audit(failed)
            while sandbox.auditing and not sandbox.ended:
                await self._wakeup.wait(math.inf)
            await self._attend()
        if failed or sandbox.cause or sandbox.fault:
            return self.trouble()
        return self._stopped() or self._disk_fault(sandbox.folder)

    def _disk_fault(self, folder: str) -> Break | None:
        allowance, exchange = self._agent.disk * 2**20, self._exchange
        # The warden made the folder before the sandbox started, which is no write of the agent's.
        since = max(self._called_at - shortages.CLOCK_STEP_SECONDS, self._started_at)
        return shortages.disk_fault(folder, allowance, exchange, since)

    def _machines_fault(self) -> Break | None:
        """For an agent that has raised or died."""
        sandbox = self.sandbox
        assert sandbox is not None
        if sandbox.cause or sandbox.fault:
            return None
        if sandbox.ended:  # Its folder has gone with it, so ask about the disk that held that.
            return self._disk_fault(sandbox.root)
        return self._disk_fault(sandbox.folder) or shortages.descriptor_fault(self._exchange)

    async def _pass_on_a_command(self) -> bool:
        """For an agent that waits in the debugger. False if no person gave the command."""
        sandbox, exchange, debugger = self.sandbox, self._exchange, self._request.debugger
        assert sandbox is not None and debugger is not None
        sandbox.drain_logs()
        exchange.emit("paused")
        while exchange.events:
            await self._attend()
        command = None if exchange.is_replaying else await debugger.next_command()
        exchange.paused = False
        sandbox.send("command", "continue" if command is None else command)
        return command is not None

    def _stopped(self) -> Break | None:
        """Why the gateway or a service has ended the conversation, if one has."""
        stopped = None if self._observation is None else self._observation.stopped()
        return stopped or (None if self._world is None else self._world.trouble())

    def trouble(self) -> Break | None:
        """It may also have come between turns."""
        sandbox, exchange = self.sandbox, self._exchange
        assert sandbox is not None
        if stopped := self._stopped():
            return stopped  # Whatever the agent has made of it since.
        has_failed = isinstance(exchange.answer, Failed)
        if (has_failed or sandbox.ended) and (fault := self._machines_fault()):
            return fault
        if isinstance(exchange.answer, Failed) and not sandbox.cause:
            broke = diagnosis.raised(self._request, exchange.answer.error, sandbox, exchange)
            hint = self._observation and self._observation.traffic.last_trouble
            return broke.with_hint(self._request.mask(hint)) if hint else broke
        if sandbox.ended or sandbox.fault:
            return diagnosis.death(self._agent, sandbox)
        return None

    async def finish(self) -> None:
        """Give its exit handlers their chance."""
        assert self.sandbox is not None
        self.sandbox.send("end")
        deadline = time.monotonic() + _EXIT_GRACE
        while not self.sandbox.ended and await self._wakeup.wait(deadline):
            pass

    def kill(self) -> None:
        if self.sandbox is not None:
            self.sandbox.kill()

    async def gone(self) -> None:
        if self.sandbox is not None:
            await self.sandbox.gone()
            if self._observation is not None:
                self._observation.detach()

    def take_logs(self) -> str:
        if self._world is not None:
            self._world.drain_logs()
        if self.sandbox is not None:
            self.sandbox.drain_logs()
        return self._exchange.take_logs()

    def _on_frame(self, frame: Frame) -> None:
        self._exchange.on_frame(frame)
        if self._exchange.answer is not None or self._exchange.events or self._exchange.paused:
            self._wakeup.notify()

    def _on_log(self, data: bytes) -> None:
        self._exchange.on_log(data)
        if self._exchange.events:
            self._wakeup.notify()

    def _on_denial(self, action: denials.Action, target: bytes, cause: str) -> None:
        exchange, text = self._exchange, target.decode(errors="replace")
        if cause == "copied":
            exchange.withdraw_denial(action, text)
        elif exchange.is_new_denial(action, text):
            step = denials.step_for(self._agent, action, text, cause, exchange.lookup)
            if step is not None:
                exchange.on_denial(step)
