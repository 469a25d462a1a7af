"""Find the work that an agent's turns have left running, which the host waits for at the end.

A refund that a thread makes just after the last reply must not escape the checks.
"""

from __future__ import annotations

import math
import os
import sys
import time
from contextlib import suppress

from spec27._python.background import jobs, pending_work, running_loop
from spec27._python.failures import is_authors_file
from spec27._python.loop_timers import keep_timers_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

HORIZON_SECONDS = 5  # What is due later, such as the expiry of a session, is brought forward.
_ROUND_SLACK_SECONDS = 0.1
_WAITS_FOR_OTHERS = ("/threading.py", "/queue.py", "/asyncio/queues.py", "/asyncio/locks.py")

elsewhere: list[Callable[[str], bytes]] = []
"""An adapter's own `answer`, for an agent that works in other processes."""
_lasting: set[object] = set()
_from_the_load: set[object] = set()
_tasks: set[Any] = set()
_first_asked = 0.0


def note_lasting_work() -> None:
    """Leave out what the agent has started while loading, which may run for as long as it does."""
    jobs.clear()
    _from_the_load.update(_workers(), threads := _threads())
    _lasting.update(thread for thread, wait in threads.items() if not wait)


def leave_out_the_main_thread() -> None:
    """In a command's process, that thread runs the author's code for as long as it lives."""
    if threading := sys.modules.get("threading"):
        _lasting.add(threading.main_thread())
        _from_the_load.add(threading.main_thread())


def watch(loop: Any) -> None:
    """Keep the tasks that the author's code starts. A library's own may last for ever."""
    create_task = loop.create_task
    _lasting.update(pending_work(is_authors_file, loop) - pending_work(is_authors_file))
    _lasting.update(sys.modules["asyncio"].all_tasks(loop))

    def create_and_keep(*arguments: Any, **keywords: Any) -> Any:
        task, caller = create_task(*arguments, **keywords), sys._getframe(1)
        while "/asyncio/" in caller.f_code.co_filename and caller.f_back is not None:
            caller = caller.f_back
        if is_authors_file(caller.f_code.co_filename):
            _tasks.add(task)
            task.add_done_callback(_tasks.discard)
        return task

    loop.create_task = create_and_keep
    if not hasattr(loop, "_scheduled"):
        keep_timers_of(loop)


def answer(question: str) -> bytes:
    """Answer the host's "late work" or "bring forward" with a status, as `_status` gives one."""
    if question == "bring forward":
        _bring_forward()
    return most_pressing([_status(), *(ask(question) for ask in elsewhere)])


def most_pressing(statuses: Iterable[bytes]) -> bytes:
    given = set(statuses)
    return next((each for each in (b"running", b"stuck", b"later") if each in given), b"")


def _status() -> bytes:
    """Say whether the author's work is `running` or due soon, is due `later`, or is over.

    It is `stuck` if it is due later and `_bring_forward` cannot start it.
    """
    _keep_tasks_in_the_authors_code()
    if _has_a_busy_thread() or _has_a_busy_task() or _has_a_busy_process():
        return b"running"
    if not (threads := _distant_threads()) and not _distant_handles():
        return b""
    return b"later" if all(hasattr(each, "interval") for each in threads) else b"stuck"


def _bring_forward() -> None:
    """Fire the timers, and end the sleeps, that are due later."""
    for timer in _distant_threads():
        if hasattr(timer, "interval"):
            timer.cancel()
            sys.modules["threading"].Timer(0, timer.function, timer.args, timer.kwargs).start()
    for handle in _distant_handles():
        running_loop().call_soon(handle._callback, *handle._args, context=handle._context)  # noqa: SLF001
        handle.cancel()


def _keep_tasks_in_the_authors_code() -> None:
    """Keep a library's task that is running the author's code, as a web app's background one is."""
    if (loop := running_loop()) is not None:
        for task in sys.modules["asyncio"].all_tasks(loop) - _lasting - _tasks:
            if any(map(is_authors_file, _files_of(task))):
                _tasks.add(task)
                task.add_done_callback(_tasks.discard)


def _files_of(task: Any) -> Iterator[str]:
    """Yield the file of each coroutine that a task is in, with the innermost last."""
    coroutine = task.get_coro()
    while hasattr(coroutine, "cr_code"):
        yield coroutine.cr_code.co_filename
        coroutine = coroutine.cr_await


def _has_a_busy_process() -> bool:
    for pid in jobs.copy():
        with suppress(ChildProcessError, AttributeError):  # macOS has no waitid before Python 3.13.
            if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
                return True
    return bool(_workers() - _from_the_load)


def _workers() -> set[object]:
    """Return the processes of `multiprocessing` that are no pool's."""
    module: Any = sys.modules.get("multiprocessing")
    running = module.active_children() if hasattr(module, "active_children") else ()
    return {each for each in running if type(each).__name__ == "Process"}


def _distant_threads() -> list[Any]:
    later = (each for each, wait in _threads().items() if HORIZON_SECONDS < wait < math.inf)
    return [each for each in later if each not in _from_the_load]


def _all_distant_handles() -> set[Any]:
    horizon, handles = running_loop().time() + HORIZON_SECONDS, _scheduled()
    return {each for each in handles if each.when() > horizon and not each.cancelled()}


def _scheduled() -> set[Any]:
    return set(getattr(running_loop(), "_scheduled", ()))


def _distant_handles() -> list[Any]:
    """Return the loop's timers that a turn has set, or that would wake a task of a turn's."""
    if (loop := running_loop()) is None:
        return []
    own = pending_work(is_authors_file, loop) - _lasting
    awaited = [task._fut_waiter for task in _tasks if task._fut_waiter is not None]  # noqa: SLF001

    def is_theirs(handle: Any) -> bool:
        timeout = getattr(handle._callback, "__self__", None)  # noqa: SLF001
        wakes = any(given is each for given in handle._args or () for each in awaited)  # noqa: SLF001
        return handle in own or wakes or getattr(timeout, "_task", None) in _tasks

    return list(filter(is_theirs, _all_distant_handles()))


def _has_a_busy_task() -> bool:
    if (loop := running_loop()) is None:
        return False
    distant = _all_distant_handles()
    if (pending_work(is_authors_file, loop) & _scheduled()) - distant - _lasting:
        return True
    asleep = [argument for each in distant for argument in each._args or ()]  # noqa: SLF001
    return any(_is_busy(task, asleep) for task in _tasks)


def _is_busy(task: Any, asleep: list[Any]) -> bool:
    """Whether a task will go on by itself. `asleep` has the futures of long sleeps."""
    file = ["", *_files_of(task)][-1]
    if file.endswith("/asyncio/tasks.py"):
        return not any(each is task._fut_waiter for each in asleep)  # noqa: SLF001
    return not file.endswith(_WAITS_FOR_OTHERS)


def _threads() -> dict[object, float]:
    """Return each thread of the author's, with how long it has asked to wait, which may be 0."""
    threads: set[Any] = pending_work(is_authors_file)
    tops = sys._current_frames()  # noqa: SLF001
    return {each: _wait_of(tops[each.ident]) for each in threads if each.ident in tops}


def _wait_of(top: Any) -> float:
    if not top.f_code.co_filename.endswith(_WAITS_FOR_OTHERS):
        return 0
    timeout = top.f_locals.get("timeout")
    return timeout if isinstance(timeout, int | float) and timeout > 0 else math.inf


def _has_a_busy_thread() -> bool:
    """Whether a thread works, or is in a short wait. One that waits in a loop gets one round."""
    global _first_asked
    _first_asked = _first_asked or time.monotonic()
    waited = time.monotonic() - _first_asked - _ROUND_SLACK_SECONDS
    return any(
        waited < wait <= HORIZON_SECONDS if wait else thread not in _lasting
        for thread, wait in _threads().items()
    )
