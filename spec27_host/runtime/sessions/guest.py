"""The host's handle on one guest: start its sandbox, load it, call it and end it."""

import errno
import math
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Protocol

from spec27_host.records.state import MAX_STATE_BYTES
from spec27_host.records.traffic import Origin
from spec27_host.records.transcript import WORLD_ERROR, Ending
from spec27_host.runtime.sessions import denials, diagnosis, hints, shortages
from spec27_host.runtime.sessions.diagnosis import Breakdown
from spec27_host.runtime.sessions.exchange import Exchange
from spec27_host.runtime.sessions.protocol import Failed, Loaded, Reply, Returned
from spec27_host.runtime.sessions.request import Request
from spec27_host.runtime.sessions.sandbox import Sandbox
from spec27_host.runtime.sessions.warden import Warden
from spec27_host.runtime.watch import Wakeup

if TYPE_CHECKING:
    from spec27_host.runtime.sessions.observation import Observation

# A start is tried again if a helper process dies, or a file is saved, just as the sandbox starts.
MAX_STARTS = 5
_EXIT_GRACE_SECONDS = 1.0
# The guest enforces the deadline of a call itself, and needs time to say where the call is stuck.
_CALL_GRACE_SECONDS = 2.0
_LONG_STALL_SECONDS = 0.05  # A listener that takes longer may have made the guest wait.
_FRAME_SLACK_BYTES = 2**20  # Room for an error's traceback, however low the limit on replies.


class Services(Protocol):
    """The services beside an agent, each of which is a guest too. A `World` provides them."""

    def take_channels(self) -> dict[Origin, int]: ...

    def find_breakdown(self) -> Breakdown | None: ...

    def drain_logs(self) -> None: ...


class Guest:
    """Drives one *guest*, the part of Spec27 that runs an agent or a service in a sandbox.

    A method that can fail returns a Breakdown, or None if it succeeded. `checkpoint` is awaited
    between waits. It delivers one event to the listener, and raises if the session has ended.
    """

    def __init__(
        self,
        request: Request,
        exchange: Exchange,
        wakeup: Wakeup,
        checkpoint: Callable[[], Awaitable[None]],
        observation: "Observation | None" = None,
        world: Services | None = None,
    ) -> None:
        self.sandbox: Sandbox | None = None
        self._request = request
        self._agent = request.agent
        self._exchange = exchange
        self._wakeup = wakeup
        self._checkpoint = checkpoint
        self._observation = observation
        self._world = world
        self._variables: dict[str, str] = {}
        self._began = self._started_at = self._called_at = time.time()
        self.seconds_at_least = 0.0
        """The latest call's time as the guest reported it, or the timeout if it timed out."""

    async def start(self, warden: Callable[[], Warden]) -> Breakdown | None:
        """Get a sandbox, in which none of the author's code has run."""
        self._exchange.begin_load()
        if breakdown := await self._start(warden):
            return breakdown
        assert self.sandbox is not None
        self._started_at = time.time()
        if self._observation is not None and not self.sandbox.ended:
            services = self._world.take_channels() if self._world else {}
            variables = self._observation.attach(self.take_channel(), services)
            if isinstance(variables, Breakdown):
                return variables
            self._variables = variables
        return None

    def take_channel(self) -> int | None:
        """Take the descriptor that links the sandbox to the gateway. The caller must close it."""
        assert self.sandbox is not None
        channel, self.sandbox.channel = self.sandbox.channel, None
        return channel

    async def load(self) -> Breakdown | None:
        seconds = self._agent.load_timeout
        return self._excused(await self._load("load", seconds, diagnosis.load_timeout))

    def _excused(self, breakdown: Breakdown | None) -> Breakdown | None:
        """Blame a live host that is down, and not the agent that has raised, exited or hung."""
        outage = self._observation and self._observation.live_host_outage()
        if not (breakdown and outage) or breakdown.ending is Ending.HOST_ERROR:
            return breakdown
        return Breakdown(Ending.HOST_ERROR, WORLD_ERROR, outage)

    async def load_for_a_world(self) -> list[str] | Breakdown:
        """Load a service, or an agent's fixture. Returns which of `setup` and `state` it has."""
        name = "load" if self._request.serves else "fixture"
        seconds = self._agent.load_timeout
        breakdown = await self._load(
            name, seconds + _CALL_GRACE_SECONDS, lambda _: diagnosis.hang(seconds)
        )
        answer = self._exchange.answer
        return breakdown or (list(answer.functions) if isinstance(answer, Loaded) else [])

    async def _load(
        self, name: str, seconds: float, timeout: Callable[..., Breakdown]
    ) -> Breakdown | None:
        assert self.sandbox is not None
        self._exchange.begin_load()
        settings = self._request.settings(self._variables) | {"learn": self.sandbox.learns}
        return await self._send_and_wait((name, settings), seconds, timeout)

    async def _start(self, warden: Callable[[], Warden]) -> Breakdown | None:
        """Ask the warden for a sandbox, and ask again if a helper process dies meanwhile."""
        limit = self._request.limit
        if self._request.serves or self._agent.fixture:
            limit = max(limit, MAX_STATE_BYTES)
        recipe, frame_limit = self._request.recipe, limit + _FRAME_SLACK_BYTES
        for _ in range(MAX_STARTS):
            try:
                sandbox = self.sandbox = Sandbox(
                    warden(), recipe, frame_limit, self._wakeup, self._exchange, self._on_denial
                )
            except OSError as error:
                return diagnosis.os_error(error.errno or 0, str(error))
            while not (sandbox.pid or sandbox.ended):
                await self._wakeup.wait(math.inf)  # The warden keeps this deadline.
            await self._checkpoint()
            if sandbox.pid:
                return None
            if sandbox.cause not in (["lost"], ["warden_died"]):
                break
        return diagnosis.death(self._agent, sandbox)

    def was_edited_while_loading(self) -> bool:
        """Whether the load failed because a file was saved while the sandbox was starting.

        The sandbox's rules then name the file's old inode, so a new sandbox can succeed.
        """
        refused = self._exchange.failed_paths(errno.EACCES)
        return any(hints.saved_since(path, self._began) for path in refused)

    async def ask(self, text: str, moment: float | None) -> Breakdown | None:
        """Run one turn. `moment` is the Unix time that a repeatable agent is to see."""
        debugger, stops = self._request.debugger, False
        if debugger is not None and not self._exchange.is_replaying:
            stops, debugger.stops_in_the_next_turn = debugger.stops_in_the_next_turn, False
        message = ("turn", self._exchange.begin_call(), text, moment, stops)
        timeout: Callable[..., Breakdown]
        seconds, timeout = self._agent.timeout, diagnosis.turn_timeout
        if (left := self._request.ends_at - time.monotonic()) < seconds:
            seconds, timeout = left, diagnosis.out_of_time
        return self._excused(await self._send_and_wait(message, seconds, timeout))

    async def call(self, name: str, argument: bytes) -> bytes | Breakdown:
        """Call a function of a fixture or a service, and return its result."""
        if not self.is_idle and (breakdown := self.find_breakdown()):
            return breakdown
        is_loading = name in ("setup", "early state")
        seconds = self._agent.load_timeout if is_loading else self._agent.timeout
        message = ("call", self._exchange.begin_call(is_a_turn=False), name, argument)
        breakdown = await self._send_and_wait(
            message, seconds + _CALL_GRACE_SECONDS, lambda _: diagnosis.hang(seconds)
        )
        if breakdown or not isinstance(answer := self._exchange.answer, Returned):
            return breakdown or diagnosis.hang(seconds)
        value, answer.value = answer.value, b""  # It may be large, and the answer is kept.
        return value

    @property
    def is_idle(self) -> bool:
        """Whether the guest waits for its next message, as an agent does even after it raised."""
        sandbox, answer = self.sandbox, self._exchange.answer
        if sandbox is None or answer is None or sandbox.is_silent or sandbox.cause:
            return False
        if not isinstance(answer, Failed):
            return True
        return not (self._request.serves or answer.error.is_stray or answer.error.exit_status)

    def _report_imports(self) -> None:
        """Tell the warden what the first conversation imported, for the template to preload."""
        sandbox, lessons = self.sandbox, self._exchange.learned
        while lessons and sandbox is not None:
            each = lessons.pop(0)
            if sandbox.learns:
                sandbox.learns = not each.is_whole
                sandbox.tell_warden("learn", each.modules, each.variables, each.work, each.is_whole)

    async def _send_and_wait(
        self, message: tuple[object, ...], seconds: float, timeout: Callable[..., Breakdown]
    ) -> Breakdown | None:
        """Send a message, wait up to `seconds` for its answer, and check the sandbox's limits.

        `timeout` makes the Breakdown for an answer that does not come in time.
        """
        sandbox, exchange = self.sandbox, self._exchange
        assert sandbox is not None
        # Read the clocks first: the agent may do all its work before `send` returns.
        started, self._called_at = time.monotonic(), time.time()
        self.seconds_at_least = 0
        sandbox.send(*message)
        deadline = started + seconds
        late, waited_to_reply = False, 0.0
        while True:
            stall_began = time.monotonic()
            await self._checkpoint()
            stall = time.monotonic() - stall_began
            if stall > _LONG_STALL_SECONDS and (blocked := sandbox.blocked_on()):
                deadline, late = deadline + stall, False  # The guest was waiting for the host.
                if blocked == "frames":
                    # A reply's own time was taken before it was sent, unless it came in pieces.
                    waited_to_reply += stall
            self._report_imports()
            if exchange.answer is not None or sandbox.is_silent:
                break
            if self._world is not None and (breakdown := self._world.find_breakdown()):
                return breakdown
            if exchange.paused and self._request.debugger and await self._relay_debugger_command():
                deadline, late = math.inf, False
            if late:
                break
            await self._wakeup.wait(0 if exchange.log.events else deadline)
            if late := time.monotonic() >= deadline:
                sandbox.drain()  # The answer may have come in time, to a loop that was busy.
        if isinstance(answer := exchange.answer, Reply):
            self.seconds_at_least = min(time.monotonic() - started, answer.seconds)
            allowed = deadline - started - (0 if exchange.has_streamed else waited_to_reply)
            is_too_late = self.seconds_at_least > allowed
        else:
            is_too_late = answer is None and not sandbox.is_silent
        if is_too_late:
            self.seconds_at_least = max(self.seconds_at_least, seconds)
            return self._stopped() or timeout(self._agent)
        failed = answer is None or isinstance(answer, Failed)
        # Without this, a turn could exceed a limit and answer between the warden's samples.
        busy = sandbox.has_worked(time.monotonic() - started)
        sandbox.catch_up()
        if self._request.has_limits and (failed or busy):
            sandbox.audit(failed)
            while sandbox.auditing and not sandbox.ended:
                await self._wakeup.wait(math.inf)
            await self._checkpoint()
        if failed or sandbox.cause or sandbox.protocol_error:
            return self.find_breakdown()
        return self._stopped() or self._disk_shortage(sandbox.folder)

    def _disk_shortage(self, folder: str) -> Breakdown | None:
        allowance, exchange = self._agent.disk * 2**20, self._exchange
        # The warden made the folder before the sandbox started, which is no write of the agent's.
        since = max(self._called_at - shortages.CLOCK_STEP_SECONDS, self._started_at)
        return shortages.disk_shortage(folder, allowance, exchange, since)

    def _machine_shortage(self) -> Breakdown | None:
        """Return the shortage on this machine that made the agent raise or die, if any."""
        sandbox = self.sandbox
        assert sandbox is not None
        if sandbox.cause or sandbox.protocol_error:
            return None
        if sandbox.ended:  # Its folder has gone with it, so ask about the disk that held that.
            return self._disk_shortage(sandbox.root)
        return self._disk_shortage(sandbox.folder) or shortages.descriptor_shortage(self._exchange)

    async def _relay_debugger_command(self) -> bool:
        """Send the next command to an agent that is paused in the debugger.

        Returns False if no person gave the command.
        """
        sandbox, exchange, debugger = self.sandbox, self._exchange, self._request.debugger
        assert sandbox is not None and debugger is not None
        sandbox.drain_logs()
        exchange.emit("paused")
        while exchange.log.events:
            await self._checkpoint()
        command = None if exchange.is_replaying else await debugger.next_command()
        exchange.paused = False
        sandbox.send("command", "continue" if command is None else command)
        return command is not None

    def _stopped(self) -> Breakdown | None:
        """Return why the gateway or a service has ended the conversation, if either has."""
        stopped = None if self._observation is None else self._observation.stopped()
        return stopped or (None if self._world is None else self._world.find_breakdown())

    def find_breakdown(self) -> Breakdown | None:
        """Return what has gone wrong, in the latest call or since it, or None if nothing has."""
        sandbox, exchange = self.sandbox, self._exchange
        assert sandbox is not None
        if stopped := self._stopped():
            return stopped  # This is the cause, whatever the agent has done since.
        has_failed = isinstance(exchange.answer, Failed)
        if (has_failed or sandbox.ended) and (shortage := self._machine_shortage()):
            return shortage
        if isinstance(exchange.answer, Failed) and not sandbox.cause:
            breakdown = diagnosis.raised(self._request, exchange.answer.error, sandbox, exchange)
            if self._observation and (unreached := self._observation.traffic.findings.unreached):
                return breakdown.with_hint(self._request.mask(unreached[1]))
            return breakdown
        if sandbox.is_silent:
            return diagnosis.death(self._agent, sandbox)
        return None

    async def finish(self) -> None:
        """Ask the guest to exit, and wait briefly so that the agent's exit handlers can run."""
        assert self.sandbox is not None
        self.sandbox.send("end")
        deadline = time.monotonic() + _EXIT_GRACE_SECONDS
        while not self.sandbox.ended and await self._wakeup.wait(deadline):
            pass

    def kill(self) -> None:
        if self.sandbox is not None:
            self.sandbox.kill()

    async def kill_and_wait(self) -> None:
        """Kill the sandbox, wait until it is gone, and detach it from the gateway."""
        if self.sandbox is not None:
            await self.sandbox.kill_and_wait()
            if self._observation is not None:
                self._observation.detach()

    def take_logs(self) -> str:
        if self._world is not None:
            self._world.drain_logs()
        if self.sandbox is not None:
            self.sandbox.drain_logs()
        return self._exchange.take_logs()

    def _on_denial(self, action: denials.Action, target: bytes, cause: str) -> None:
        exchange, text = self._exchange, target.decode(errors="replace")
        if cause == "copied":
            exchange.withdraw_denial(action, text)
        elif exchange.is_new_denial(action, text):
            step = denials.step_for(self._agent, action, text, cause, exchange.lookup)
            if step is not None:
                exchange.on_denial(step)
