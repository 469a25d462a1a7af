"""Find the work that an author's code has left for later: timers, threads and asyncio's tasks."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from traceback import walk_stack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

# The files of the guest's own task, and of a pool's threads while they wait for work.
_IDLE = ("/spec27/_python/", "/threading.py", "/queue.py", "/concurrent/futures/", "/anyio/")

jobs: set[int] = set()
"""The processes that the author's code has started, other than those that it gives input to."""


def pending_work(is_theirs: Callable[[str], bool], loop: Any = None) -> set[object]:
    """Return each thread, task and timer that runs, or will run, code from one of their files.

    A library's own tasks and threads, such as an MCP session or a pool, may last for ever.
    """
    found: set[object] = set(_threads(is_theirs)) if "threading" in sys.modules else set()
    if loop is not None:
        import asyncio

        for task in asyncio.all_tasks(loop):
            code = getattr(task.get_coro(), "cr_code", None)
            if code is not None and is_theirs(code.co_filename):
                found.add(task)
        for handle in list(getattr(loop, "_scheduled", ())):
            if not handle.cancelled() and _is_from(handle._callback, is_theirs):  # noqa: SLF001
                found.add(handle)
    return found


def has_work_left() -> bool:
    """Whether this process may yet act unasked: in a timer, a thread, a task or a child."""
    with suppress(ChildProcessError, AttributeError):  # macOS has no waitid before Python 3.13.
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return bool(pending_work(lambda file: not any(map(file.count, _IDLE)), running_loop()))


def running_loop() -> Any:
    """Return the event loop that is running in this thread, or None."""
    asyncio = sys.modules.get("asyncio")
    return asyncio and asyncio._get_running_loop()  # noqa: SLF001


def _threads(is_theirs: Callable[[str], bool]) -> Iterator[object]:
    import threading

    tops = sys._current_frames()  # noqa: SLF001
    for thread in threading.enumerate():
        if thread is threading.current_thread() or thread.ident not in tops:
            continue
        if isinstance(thread, threading.Timer) and not thread.finished.is_set():
            if _is_from(thread.function, is_theirs):
                yield thread
        elif any(
            is_theirs(frame.f_code.co_filename) for frame, _ in walk_stack(tops[thread.ident])
        ):
            yield thread


def _is_from(callback: Any, is_theirs: Callable[[str], bool]) -> bool:
    """Whether a callback is their function, or a method of plain data, as `orders.clear` is."""
    callback = getattr(callback, "func", callback)
    callback = getattr(callback, "__wrapped__", callback)
    if (code := getattr(callback, "__code__", None)) is not None:
        return is_theirs(code.co_filename)
    return isinstance(getattr(callback, "__self__", None), (dict, list, set))
