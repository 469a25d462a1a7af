"""The warden's event loop. Importing asyncio would double the time that it takes to start."""

from __future__ import annotations

import heapq
import os
import selectors
import signal
import time
from _thread import start_new_thread
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from spec27._link import Link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, TypeVar

    T = TypeVar("T")

_RETRY_SEND_SECONDS = 0.002


class Loop:
    """Runs callbacks for ready descriptors, timers, signals and finished threads, one at a time."""

    def __init__(self) -> None:
        self.running = True
        self._selector = selectors.DefaultSelector()
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()
        self._ready: deque[Callable[[], object]] = deque()
        woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        self.watch(woken, lambda: os.read(woken, 4096))
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)

    def watch(self, fd: int, callback: Callable[[], object]) -> None:
        self._selector.register(fd, selectors.EVENT_READ, callback)

    def unwatch(self, fd: int) -> None:
        self._selector.unregister(fd)

    def later(self, seconds: float, callback: Callable[[], object]) -> None:
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), callback))

    def on_signal(self, number: int, callback: Callable[[], object]) -> None:
        signal.signal(number, lambda *_: self._ready.append(callback))

    def in_thread(self, work: Callable[[], T], then: Callable[[T], object]) -> None:
        """Run `work` in a thread, then pass its result to `then` in the loop.

        `work` must not raise.
        """

        def run_with_no_signals() -> None:
            # A signal that interrupted a `connect` made for an agent would make that call fail.
            signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGCHLD, signal.SIGTERM))
            run()

        def run() -> None:
            result = work()
            self._ready.append(lambda: then(result))
            with suppress(BlockingIOError):  # A full pipe will wake the loop anyway.
                os.write(self._wake, b"\0")

        try:
            start_new_thread(run_with_no_signals, ())
        except RuntimeError:
            run()  # Out of threads: being slow beats leaving the work undone.

    def run(self) -> None:
        while self.running:
            timeout = min(self._timers[0][0] - time.monotonic(), 3600) if self._timers else None
            for key, _ in self._selector.select(0 if self._ready else timeout):
                # An earlier callback may have closed this descriptor, and its number been reused.
                if self._selector.get_map().get(key.fd) is key:
                    key.data()
            while self._ready:
                self._ready.popleft()()
            now = time.monotonic()
            while self._timers and self._timers[0][0] <= now:
                heapq.heappop(self._timers)[2]()


class Peer:
    """A connection to another process, served by the loop.

    Each message `[name, *arguments]` goes to `on_message`. `on_end` is called if the other process
    closes the connection or sends something malformed.
    """

    def __init__(
        self,
        loop: Loop,
        link: Link,
        on_message: Callable[[list[Any]], object],
        on_end: Callable[[], object],
    ) -> None:
        self.link = link
        self.is_open = True
        self._loop = loop
        self._on_message = on_message
        self._on_end = on_end
        self.backed_up = False
        """Whether messages are queued because the other process is not reading them."""
        loop.watch(link.fd, self.read)

    def read(self) -> bool:
        """Handle the messages that have arrived, and return whether there were any."""
        try:
            messages = self.link.receive() if self.is_open else []
        except (EOFError, ValueError):
            self.close()
            self._on_end()
            return False
        for message in messages:
            self._on_message(message)
        return bool(messages)

    def send(self, message: Sequence[object], descriptors: Sequence[int] = ()) -> None:
        if self.is_open and not self.link.send(message, descriptors) and not self.backed_up:
            self._flush()

    def _flush(self) -> None:
        self.backed_up = self.is_open and not self.link.flush()
        if self.backed_up:
            self._loop.later(_RETRY_SEND_SECONDS, self._flush)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.unwatch(self.link.fd)
            self.link.close()
