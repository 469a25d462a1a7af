"""The host's end of one sandbox: three pipes, and what the warden says about the process."""

import errno
import fcntl
import os
import signal
import sys
import termios
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import anyio
import msgspec

from spec27._frames import FrameReader, frame
from spec27_host.runtime.sessions import protocol
from spec27_host.runtime.sessions.exchange import Exchange
from spec27_host.runtime.sessions.warden import Warden
from spec27_host.runtime.watch import DescriptorWatcher, Wakeup
from spec27_host.warden import usage

_CHUNK_BYTES = 65536
_FULL_PIPE_BYTES = 56 * 1024  # Of 64 KB, since its pages need not be filled to their ends.
_LARGEST_PIPE_BYTES = 2**20
_KILL_TIMEOUT_SECONDS = 10.0
_BRIEF_WORK_SECONDS = 0.002
_BRIEF_WAIT_SECONDS = 0.02

_encode = msgspec.msgpack.Encoder().encode


class Sandbox:
    """Asks the warden for one sandbox, writes messages to it, and reads its frames and logs.

    The frames and logs go to `exchange`. `wakeup` is notified of all that needs acting on.
    """

    def __init__(
        self,
        warden: Warden,
        recipe: bytes,
        frame_limit: int,
        wakeup: Wakeup,
        exchange: Exchange,
        on_denial: Callable[..., None],
    ) -> None:
        self.pid = 0
        self.folder = ""
        self.root = warden.root
        self.learns = False
        """Whether the warden wants to know what this sandbox imports, for its template."""
        self.promises: list[str] = []
        """The security promises that the sandbox keeps. Empty if it is not confined."""
        self.channel: int | None = None
        """The descriptor that links the sandbox to the gateway. Its taker sets this to None."""
        self.auditing = False
        self.protocol_error: ValueError | None = None
        """What was wrong with the bytes that the sandbox sent, if anything was."""
        self.ended = False
        """True once its processes, pipes and folder are gone."""
        self.status: int | None = None
        self.cause: list[Any] | None = None
        """Why the sandbox ended, unless it ended by itself. `diagnosis.death` lists the causes."""
        self.kept_scratch: str | None = None

        self._warden = warden
        self._wakeup = wakeup
        self._exchange = exchange
        self._on_denial = on_denial
        self._reader = FrameReader(frame_limit)
        self._unsent = memoryview(b"")
        self._killed = False
        self._clock = 0
        self._pipes: list[int] = []
        self._requests = self._frames = self._logs = -1
        self._watchers: dict[int, DescriptorWatcher] = {}
        self._number = warden.open(self, recipe)

    @property
    def is_silent(self) -> bool:
        """Whether no more frames will come, since the sandbox has ended or broken the protocol."""
        return self.ended or self.protocol_error is not None

    def on_warden_message(self, name: str, *details: Any) -> None:
        """Handle a message from the warden about this sandbox."""
        if name == "started":
            self._on_start(*details)
        elif name == "audited":
            self.auditing = False
        elif name == "denied":
            self.drain()  # What the guest reported before the denial comes first.
            self._on_denial(*details)
        elif name == "ended":
            self.status, cause, kept = details
            self.cause = self.cause or cause
            is_unexplained = self.status == -signal.SIGKILL and not (self.cause or self._killed)
            if is_unexplained and self._warden.out_of_memory_kills.explain_one():
                self.cause = ["os_error", errno.ENOMEM, ""]
            self.kept_scratch = kept and os.fsdecode(kept)
            self.drain()
            for descriptor in self._pipes:
                self._unwatch(descriptor)
                os.close(descriptor)
            if self.channel is not None:
                os.close(self.channel)
                self.channel = None
            self.ended = True
        self._wakeup.notify()

    def _on_start(
        self, pipes: list[int], pid: int, folder: bytes, learns: bool, promises: list[str]
    ) -> None:
        if not pipes:
            self.cause = ["os_error", errno.EMFILE, ""]
            self.kill()
            return
        self.pid, self.folder, self.learns = pid, os.fsdecode(folder), learns
        self.promises = promises
        self._clock = usage.processor_time([pid])
        self._requests, self._frames, self._logs = self._pipes = pipes[:3]
        self.channel = pipes[3] if len(pipes) > 3 else None
        for descriptor in self._pipes:
            os.set_blocking(descriptor, False)
        self._watchers[self._frames] = DescriptorWatcher(self._frames, self._read_frames)
        self._watchers[self._logs] = DescriptorWatcher(self._logs, self._read_logs)

    def has_worked(self, waited: float) -> bool:
        """Whether the sandbox has run enough to exceed a limit since this was last true.

        `waited` is how long the latest call took, in seconds. A busy host is slow to read even an
        idle agent's reply, so a short wait is judged by the agent's own processor time.
        """
        if waited < _BRIEF_WORK_SECONDS:
            return False
        clock = usage.processor_time([self.pid])
        if 0 <= clock - self._clock < _BRIEF_WORK_SECONDS * 1e9 and waited < _BRIEF_WAIT_SECONDS:
            return False
        self._clock = clock
        return True

    def blocked_on(self) -> Literal["message", "logs", "frames"] | None:
        """Return the pipe on which the guest may be waiting for the host to write or to read."""

        def is_full(pipe: int) -> bool:
            unread = (
                fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)) if pipe in self._watchers else b""
            )
            return int.from_bytes(unread, sys.byteorder) > _FULL_PIPE_BYTES

        if self._unsent:
            return "message"
        if is_full(self._logs):
            return "logs"
        return "frames" if is_full(self._frames) else None

    def catch_up(self) -> None:
        """Handle the warden's waiting messages. It reports a denial before the agent can go on."""
        if self.promises:
            self._warden.catch_up()

    def audit(self, has_failed: bool) -> None:
        """Have the warden measure the sandbox at once.

        `auditing` becomes false if the sandbox is within its limits. Otherwise the sandbox ends.
        """
        self.auditing = True
        self.tell_warden("audit", has_failed)

    def send(self, *message: object) -> None:
        """Send the guest a message without blocking. What does not fit follows as it reads."""
        if not self.ended:
            self._unsent = memoryview(self._unsent.tobytes() + frame(_encode(message)))
            self._write()

    def tell_warden(self, name: str, *details: object) -> None:
        if not self.ended:
            self._warden.send([name, self._number, *details])

    def kill(self) -> None:
        if not self._killed:
            self._killed = True
            self.tell_warden("kill")

    async def kill_and_wait(self) -> None:
        """Kill the sandbox, and wait until it has ended.

        If the wait is cut short, `on_warden_message` still closes the pipes.
        """
        if self.ended:
            return
        self.kill()
        deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
        with anyio.CancelScope(shield=True):
            while not self.ended and await self._wakeup.wait(deadline):
                pass

    def drain(self) -> None:
        """Take in what has been written so far, but no more than a pipe can hold."""
        for _ in range(_LARGEST_PIPE_BYTES // _CHUNK_BYTES):
            if not self._read_frames():
                break
        self.drain_logs()

    def drain_logs(self) -> None:
        for _ in range(_LARGEST_PIPE_BYTES // _CHUNK_BYTES):
            if not self._read_logs():
                break

    def _write(self) -> None:
        try:
            with suppress(BlockingIOError):
                self._unsent = self._unsent[os.write(self._requests, self._unsent) :]
        except BrokenPipeError:
            self._unsent = memoryview(b"")  # Its exit, or the deadline, will end the turn.
        if not self._unsent:
            self._unwatch(self._requests)
        elif self._requests not in self._watchers:
            self._watchers[self._requests] = DescriptorWatcher(
                self._requests, self._write, writable=True
            )

    def _read(self, descriptor: int) -> bytes:
        if descriptor not in self._watchers:
            return b""
        try:
            data = os.read(descriptor, _CHUNK_BYTES)
        except BlockingIOError:
            return b""
        if not data:
            self._unwatch(descriptor)
        return data

    def _read_frames(self) -> bool:
        if data := self._read(self._frames):
            self._reader.feed(data)
            try:
                for body in iter(self._reader.next, None):
                    self._exchange.on_frame(protocol.decode(body))
            except ValueError as error:
                self.protocol_error = error
                self._unwatch(self._frames)
                self.kill()
            exchange = self._exchange
            has_news = exchange.answer or exchange.log.events or exchange.paused or exchange.learned
            if self.protocol_error or has_news:
                self._wakeup.notify()
        return bool(data)

    def _read_logs(self) -> bool:
        if data := self._read(self._logs):
            self._exchange.on_log(data)
            if self._exchange.log.events:
                self._wakeup.notify()
        return bool(data)

    def _unwatch(self, descriptor: int) -> None:
        if watch := self._watchers.pop(descriptor, None):
            watch.stop()
