"""Call a function whenever a descriptor is ready, on asyncio or trio.

With callbacks in place of tasks, nothing is tied to the task that opened a conversation, and
cleaning up needs no `await` that a cancellation could interrupt.
"""

import asyncio
from collections.abc import Callable

import anyio


class Watch:
    """Call `stop` before closing the descriptor."""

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


class Bell:
    """Lets callbacks wake the tasks that wait for them."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def ring(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None

    async def wait(self, deadline: float) -> bool:
        """False if the deadline came first."""
        if self._event is None:
            self._event = anyio.Event()
        with anyio.CancelScope(deadline=deadline):
            await self._event.wait()
            return True
        return False
