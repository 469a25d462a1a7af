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
from spec27_host.runtime import protocol
from spec27_host.runtime.warden import Warden
from spec27_host.runtime.watch import Wakeup, Watch
from spec27_host.warden import usage

_CHUNK = 65536
_FULL_PIPE = 56 * 1024  # Of 64 KB, since its pages need not be filled to their ends.
_LARGEST_PIPE = 2**20
_KILL_TIMEOUT_SECONDS = 10.0
_BRIEF_WORK = 0.002
_BRIEF_WAIT = 0.02

_encode = msgspec.msgpack.Encoder().encode


class Sandbox:
    """`on_frame` may raise ValueError to reject a frame. Every change notifies `wakeup`."""

    def __init__(
        self,
        warden: Warden,
        recipe: bytes,
        frame_limit: int,
        wakeup: Wakeup,
        on_frame: Callable[[protocol.Frame], None],
        on_log: Callable[[bytes], None],
        on_denial: Callable[..., None],
    ) -> None:
        self.pid = 0
        self.folder = ""
        self.root = warden.root
        self.learns = False
        self.promises: list[str] = []
        self.channel: int | None = None
        """On which the warden hands over its connections. Whoever takes it sets this to None."""
        self.auditing = False
        self.fault: ValueError | None = None
        """What was wrong with the bytes that it sent."""
        self.ended = False
        """True once its processes, pipes and folder are gone."""
        self.status: int | None = None
        self.cause: list[Any] | None = None
        self.kept_scratch: str | None = None

        self._warden = warden
        self._wakeup = wakeup
        self._on_frame = on_frame
        self._on_log = on_log
        self._on_denial = on_denial
        self._reader = FrameReader(frame_limit)
        self._unsent = memoryview(b"")
        self._killed = False
        self._clock = 0
        self._pipes: list[int] = []
        self._requests = self._frames = self._logs = -1
        self._watches: dict[int, Watch] = {}
        self._number = warden.open(self, recipe)

    def hear(self, name: str, *details: Any) -> None:
        if name == "started":
            self._on_start(*details)
        elif name == "audited":
            self.auditing = False
        elif name == "denied":
            self.drain()  # What it reported before this comes first.
            self._on_denial(*details)
        elif name == "ended":
            self.status, cause, kept = details
            self.cause = self.cause or cause
            by_another = self.status == -signal.SIGKILL and not (self.cause or self._killed)
            if by_another and self._warden.out_of_memory_kills.explain_one():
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
        self.channel = pipes[3] if pipes[3:] else None
        for descriptor in self._pipes:
            os.set_blocking(descriptor, False)
        self._watches[self._frames] = Watch(self._frames, self._read_frames)
        self._watches[self._logs] = Watch(self._logs, self._read_logs)

    def has_worked(self, waited: float) -> bool:
        """Whether it could have passed a limit since this was last true.

        A busy host is slow to hear even an idle agent, so a short wait is judged by the agent's
        own processor time.
        """
        if waited < _BRIEF_WORK:
            return False
        clock = usage.processor_time([self.pid])
        if 0 <= clock - self._clock < _BRIEF_WORK * 1e9 and waited < _BRIEF_WAIT:
            return False
        self._clock = clock
        return True

    def blocked_on(self) -> Literal["message", "logs", "frames"] | None:
        """The pipe that the host has left unfilled or full, so that it may be waiting."""

        def is_full(pipe: int) -> bool:
            unread = fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)) if pipe in self._watches else b""
            return int.from_bytes(unread, sys.byteorder) > _FULL_PIPE

        if self._unsent:
            return "message"
        return "logs" if is_full(self._logs) else "frames" if is_full(self._frames) else None

    def catch_up(self) -> None:
        """Take in what the warden has said. It tells of a denial before the agent can go on."""
        if self.promises:
            self._warden.catch_up()

    def audit(self, has_failed: bool) -> None:
        """Have the warden measure it now. `auditing` stays true unless it is within its limits."""
        self.auditing = True
        self.tell_warden("audit", has_failed)

    def send(self, *message: object) -> None:
        """Never blocks: what the pipe has no room for follows as the guest reads."""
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

    async def gone(self) -> None:
        """Kill it and wait. Were the wait interrupted, `hear` would still close the pipes."""
        if self.ended:
            return
        self.kill()
        deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
        with anyio.CancelScope(shield=True):
            while not self.ended and await self._wakeup.wait(deadline):
                pass

    def drain(self) -> None:
        """Take in what has been written so far, but no more than a pipe can hold."""
        for _ in range(_LARGEST_PIPE // _CHUNK):
            if not self._read_frames():
                break
        self.drain_logs()

    def drain_logs(self) -> None:
        for _ in range(_LARGEST_PIPE // _CHUNK):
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
        elif self._requests not in self._watches:
            self._watches[self._requests] = Watch(self._requests, self._write, writable=True)

    def _read(self, descriptor: int) -> bytes:
        if descriptor not in self._watches:
            return b""
        try:
            data = os.read(descriptor, _CHUNK)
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
                    self._on_frame(protocol.decode(body))
            except ValueError as fault:
                self.fault = fault
                self._unwatch(self._frames)
                self.kill()
                self._wakeup.notify()
        return bool(data)

    def _read_logs(self) -> bool:
        if data := self._read(self._logs):
            self._on_log(data)
        return bool(data)

    def _unwatch(self, descriptor: int) -> None:
        if watch := self._watches.pop(descriptor, None):
            watch.stop()
