"""A host's event loop in a thread of its own, for code without `await`.

anyio's blocking portal would do much the same, but adds about a third to the cost of a turn.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from spec27_host.records.errors import HostError, Spec27Error
from spec27_host.runtime.sessions.local_host import LocalHost

T = TypeVar("T")


class LoopThread:
    """Runs a host's coroutines for any thread. `close` closes the host too."""

    def __init__(self, host: LocalHost) -> None:
        self.is_closed = False
        self.host = host
        self._loop = asyncio.new_event_loop()
        self._guard = threading.Lock()
        # A daemon, so that a forgotten `close` cannot hang the exit. The warden then cleans up.
        self._thread = threading.Thread(target=self._serve, name="spec27-host", daemon=True)
        self._thread.start()

    def call(self, function: Callable[..., Coroutine[Any, Any, T]], *arguments: object) -> T:
        """Call an async function in the loop's thread, and wait for its result."""
        self._refuse_own_thread()
        with self._guard:
            if self.is_closed:
                raise HostError("This host is closed. Use it inside its `with` block.")
            future = asyncio.run_coroutine_threadsafe(function(*arguments), self._loop)
        try:
            return future.result()
        except Spec27Error as error:
            __tracebackhide__ = True
            raise error.with_traceback(None) from None  # The loop's frames tell the caller nothing.
        finally:
            future.cancel()  # On Ctrl-C, the call must not go on unseen.

    def close(self) -> None:
        self._refuse_own_thread()
        with self._guard:
            if not self.is_closed:
                self.is_closed = True
                self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _serve(self) -> None:
        loop = self._loop
        loop.run_forever()
        loop.run_until_complete(self.host.aclose())
        # Calls from other threads must get their errors before the loop stops.
        while tasks := asyncio.all_tasks(loop):
            loop.run_until_complete(asyncio.wait(tasks))
        loop.close()

    def _refuse_own_thread(self) -> None:
        if threading.current_thread() is self._thread:
            raise HostError("on_event cannot call the host: it would wait for itself.")
