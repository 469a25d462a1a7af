"""Run a function that may block for ever, without keeping the process alive."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

import anyio
import anyio.from_thread
import anyio.lowlevel

T = TypeVar("T")


async def in_daemon_thread(function: Callable[[], T]) -> T:
    """Call a blocking function in a daemon thread, and return its result.

    If the caller is cancelled, the thread is abandoned. anyio's own threads are not used, because
    the interpreter waits for them when it exits.
    """
    future: Future[T] = Future()
    done, loop = anyio.Event(), anyio.lowlevel.current_token()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
        with suppress(RuntimeError):  # The event loop has finished.
            anyio.from_thread.run_sync(done.set, token=loop)

    threading.Thread(target=run, daemon=True).start()
    await done.wait()
    return future.result()
