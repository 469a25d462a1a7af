"""Call a function whenever a descriptor is ready, on asyncio or trio.

With callbacks in place of tasks, nothing is tied to the task that opened a conversation, and
cleaning up needs no `await` that a cancellation could interrupt.
"""

import asyncio
import math
import time
from collections.abc import Callable

import anyio


class DescriptorWatcher:
    """Calls `callback` whenever a descriptor is readable, or writable if `writable` is true.

    Call `stop` before closing the descriptor.
    """

    def __init__(self, fd: int, callback: Callable[[], object], *, writable: bool = False) -> None:
        self._stop: Callable[[], object] | None
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            self._stop = _watch_on_trio(fd, callback, writable)
        else:
            (loop.add_writer if writable else loop.add_reader)(fd, callback)
            self._stop = lambda: (loop.remove_writer if writable else loop.remove_reader)(fd)

    def stop(self) -> None:
        if self._stop is not None:
            self._stop()
            self._stop = None


def _watch_on_trio(fd: int, callback: Callable[[], object], writable: bool) -> Callable[[], None]:
    import trio

    scope = trio.CancelScope()
    wait = trio.lowlevel.wait_writable if writable else trio.lowlevel.wait_readable

    async def serve() -> None:
        with scope:
            while not scope.cancel_called:
                await wait(fd)
                if not scope.cancel_called:
                    callback()

    trio.lowlevel.spawn_system_task(serve)
    return scope.cancel


class Wakeup:
    """Lets callbacks wake the tasks that wait for them. Deadlines are `time.monotonic` values."""

    def __init__(self) -> None:
        self._waiters: list[Callable[[], object]] = []

    def notify(self) -> None:
        for wake in self._waiters:
            wake()

    async def wait(self, deadline: float) -> bool:
        """Wait for `notify`. Returns False if the deadline came first."""
        delay = deadline - time.monotonic()
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return await self._wait_on_trio(delay)
        # A bare future costs a third of an anyio event in a cancel scope, at every turn.
        future: asyncio.Future[bool] = loop.create_future()

        def settle(notified: bool = True) -> None:
            if not future.done():
                future.set_result(notified)

        timer = loop.call_later(delay, settle, False) if delay < math.inf else None
        self._waiters.append(settle)
        try:
            return await future
        finally:
            self._waiters.remove(settle)
            if timer is not None:
                timer.cancel()

    async def _wait_on_trio(self, delay: float) -> bool:
        event = anyio.Event()
        self._waiters.append(event.set)
        try:
            with anyio.move_on_after(max(delay, 0)):
                await event.wait()
        finally:
            self._waiters.remove(event.set)
        return event.is_set()


class Stopwatch:
    """Adds up the time of its `with` blocks, which may overlap."""

    def __init__(self) -> None:
        self._blocks = 0
        self._earlier = self._began = 0.0

    @property
    def seconds(self) -> float:
        return self._earlier + (time.monotonic() - self._began if self._blocks else 0)

    def __enter__(self) -> None:
        self._earlier, self._began = self.seconds, time.monotonic()
        self._blocks += 1

    def __exit__(self, *_: object) -> None:
        self._earlier, self._began = self.seconds, time.monotonic()
        self._blocks -= 1
