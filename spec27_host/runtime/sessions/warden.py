"""The host's side of its warden: start it, talk to it, and cope with its death."""

import logging
import math
import os
import select
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any, Protocol

import anyio
from msgspec import msgpack

from spec27._link import Link
from spec27_host.log import logger
from spec27_host.records.errors import HostError
from spec27_host.runtime.sessions.oom import OutOfMemoryKills
from spec27_host.runtime.watch import DescriptorWatcher, Wakeup
from spec27_host.warden import processes, scratch
from spec27_host.warden.start import WardenProcess

_EXIT_TIMEOUT_SECONDS = 30.0
_SEND_SECONDS = 0.2
_MAX_READS_AT_ONCE = 64  # Another conversation may be keeping the warden talking.


class Client(Protocol):
    """What the warden's messages about one sandbox are passed to. `Sandbox` implements it."""

    pid: int

    def on_warden_message(self, name: str, *details: Any) -> None: ...


class Warden:
    """The connection to a warden process, which routes each message to its sandbox."""

    def __init__(self, started: WardenProcess) -> None:
        self.alive = True
        self._clients: dict[int, Client] = {}
        self._numbers = count()
        self._wakeup = Wakeup()
        self.trusts: set[str] = set()
        """The names of the sets of certificates that the warden has been sent."""
        self._warned: set[str] = set()
        self._unfit = ""
        self._machine: list[dict[str, str]] = []
        self.root = started.root
        self.out_of_memory_kills = OutOfMemoryKills()
        self._process = started.process
        self._link = Link(started.socket.detach(), blocking=False, takes_descriptors=True)
        self._link.encode, self._link.decode = msgpack.encode, msgpack.decode
        self._reading = DescriptorWatcher(self._link.fd, self._read)
        self._unread = select.poll()
        self._unread.register(self._link.fd, select.POLLIN)
        self._writing: DescriptorWatcher | None = None

    def open(self, client: Client, recipe: bytes) -> int:
        """Ask for a sandbox, and return the number by which messages refer to it."""
        number = next(self._numbers)
        self._clients[number] = client
        self.send(["open", number, recipe])
        return number

    async def describe_machine(self) -> list[dict[str, str]]:
        """Return the machine's mechanisms, and the promises it cannot keep with what each needs."""
        self.send(["describe", 0])
        while not self._machine:
            if not self.alive:
                raise HostError(self._unfit or "The host's helper process died as it started.")
            await self._wakeup.wait(math.inf)
        return self._machine

    def send(self, message: Sequence[object]) -> None:
        if self.alive and not self._link.send(message) and self._writing is None:
            self._writing = DescriptorWatcher(self._link.fd, self._flush, writable=True)

    def send_the_rest(self) -> None:
        """Wait briefly for all messages to be sent, before work that keeps the event loop busy."""
        writable = select.poll()
        writable.register(self._link.fd, select.POLLOUT)
        deadline = time.monotonic() + _SEND_SECONDS
        while self._writing is not None and (left := deadline - time.monotonic()) > 0:
            writable.poll(left * 1000)
            self._flush()

    def _flush(self) -> None:
        if self._link.flush() and self._writing is not None:
            self._writing.stop()
            self._writing = None

    def catch_up(self) -> None:
        """Handle the messages that have arrived, without waiting for the event loop."""
        for _ in range(_MAX_READS_AT_ONCE):
            if not (self.alive and self._unread.poll(0)):
                return
            self._read()

    def _read(self) -> None:
        try:
            messages = self._link.receive() if self.alive else []
        except (EOFError, ValueError):
            self._on_exit()
            return
        for name, subject, *details in messages:
            if name == "unfit":
                self._unfit = subject
            elif name == "machine":
                self._machine = [subject, *details]
                self._wakeup.notify()
            elif name in ("notice", "detail"):
                self._log_once(logging.WARNING if name == "notice" else logging.INFO, subject)
            elif name == "ended":
                self._clients.pop(subject).on_warden_message(name, *details)
            elif name == "started":
                self._clients[subject].on_warden_message(
                    name, self._link.take_descriptors(), *details
                )
            else:
                self._clients[subject].on_warden_message(name, *details)

    def _log_once(self, level: int, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            logger.log(level, "%s", text)

    def _on_exit(self) -> None:
        self.alive = False
        self._reading.stop()
        if self._writing is not None:
            self._writing.stop()
        self._link.close()
        self._process.kill()  # The socket closes as it exits, so this wait is over at once.
        if self._process.wait() != 0 and os.path.exists(self.root):
            self._clean_up_after_death()
        cause = ["unfit", self._unfit] if self._unfit else ["warden_died"]
        while self._clients:
            self._clients.popitem()[1].on_warden_message("ended", None, cause, None)
        self._wakeup.notify()

    def _clean_up_after_death(self) -> None:
        """Kill the sandboxes and remove the scratch folders that a dead warden has left."""
        import psutil

        pids = [client.pid for client in self._clients.values() if client.pid]
        for head in pids.copy():
            with suppress(psutil.Error):
                pids += [child.pid for child in psutil.Process(head).children(recursive=True)]
        for pid in pids:
            processes.kill(pid)  # With its group, whose orphans are nobody's children by now.
        if not scratch.remove(self.root, quick=True):
            threading.Thread(target=scratch.remove, args=[self.root]).start()

    async def aclose(self) -> None:
        if self.alive:
            self._link.finish()
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        with anyio.CancelScope(shield=True):
            while self.alive:
                if not await self._wakeup.wait(deadline):
                    self._process.kill()
                    deadline = math.inf
