"""Find the work that an agent's turns have left running, which the host waits for at the end.

A refund that a thread makes just after the last reply must not escape the checks.
"""

from __future__ import annotations

import math
import os
import sys
import time
from contextlib import suppress
from importlib import import_module

from spec27._python.background import jobs, pending_work, running_loop
from spec27._python.failures import is_authors_file
from spec27._python.loop_timers import keep_timers_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

HORIZON_SECONDS = 5  # What is due later, such as the expiry of a session, is brought forward.
_ROUNDS = 20  # A lasting loop is watched for this many, since it may do one job in each.
_WAITS_FOR_OTHERS = ("/threading.py", "/queue.py", "/asyncio/queues.py", "/asyncio/locks.py")

elsewhere: list[Callable[[str], bytes]] = []
"""An adapter's own `answer`, for an agent that works in other processes."""
_lasting: set[object] = set()
_from_the_load: set[object] = set()
_tasks: set[Any] = set()
_first_asked = 0.0
_main_thread: object = None


def note_lasting_work() -> None:
    """Leave out what the agent has started while loading, which may run for as long as it does."""
    jobs.clear()
    _from_the_load.update(_workers(), threads := _threads())
    _lasting.update(thread for thread, wait in threads.items() if not wait)


def leave_out_the_main_thread() -> None:
    """In a command's process, that thread runs the author's code for as long as it lives."""
    global _main_thread
    if threading := sys.modules.get("threading"):
        _main_thread = threading.main_thread()
        _lasting.add(_main_thread)
        _from_the_load.add(_main_thread)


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
    global _first_asked
    _first_asked = _first_asked or time.monotonic()
    if question == "bring forward":
        _bring_forward()
    return most_pressing([_status(), *(ask(question) for ask in elsewhere)])


def most_pressing(statuses: Iterable[bytes]) -> bytes:
    given = {b"", *statuses}
    return next((each for each in (b"running", b"stuck", b"later") if each in given), max(given))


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


def _coroutines_of(task: Any) -> Iterator[Any]:
    """Yield each coroutine that a task is in, with the innermost last."""
    coroutine = task.get_coro()
    while hasattr(coroutine, "cr_code"):
        yield coroutine
        coroutine = coroutine.cr_await


def _files_of(task: Any) -> list[str]:
    return [each.cr_code.co_filename for each in _coroutines_of(task)]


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
    if any(_is_busy(task, asleep) for task in _tasks):
        return True
    return any(_is_watched(_sleep_in(task)) for task in _lasting if hasattr(task, "get_coro"))


def _sleep_in(task: Any) -> float:
    """Return the length of the sleep that the author's code in a task is in, or else infinity."""
    *_, caller, last = None, None, *_coroutines_of(task)
    if caller and last and last.cr_frame and is_authors_file(caller.cr_code.co_filename):
        return last.cr_frame.f_locals.get("delay", math.inf)  # As `asyncio.sleep` names it.
    return math.inf


def _is_busy(task: Any, asleep: list[Any]) -> bool:
    """Whether a task will go on by itself. `asleep` has the futures of long sleeps."""
    file = ["", *_files_of(task)][-1]
    if file.endswith("/asyncio/tasks.py"):
        return not any(each is task._fut_waiter for each in asleep)  # noqa: SLF001
    return not file.endswith(_WAITS_FOR_OTHERS)


def _threads() -> dict[Any, float]:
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
    """Whether a thread works, is in a short wait, or is a lasting one that is still watched."""
    tops = sys._current_frames()  # noqa: SLF001
    for thread, wait in _threads().items():
        if wait > HORIZON_SECONDS or (top := tops.get(thread.ident or 0)) is None:
            continue
        if wait:
            is_on_a_queue = top.f_back is not None and "/queue.py" in top.f_back.f_code.co_filename
            is_busy = not (is_on_a_queue or thread in _from_the_load) or _is_watched(wait)
        else:
            is_in_a_loop = thread is not _main_thread and is_authors_file(top.f_code.co_filename)
            is_busy = thread not in _lasting or (is_in_a_loop and _is_watched(_sleep_of(top)))
        if is_busy:
            return True
    return False


def _sleep_of(frame: Any) -> float:
    """Return how long a frame has asked to sleep, if its line says. It may do any other work."""
    line = import_module("linecache").getline(frame.f_code.co_filename, frame.f_lineno)
    found = import_module("re").search(r"\bsleep\(([\d.]+)\)", line)
    return float(found[1]) if found else HORIZON_SECONDS


def _is_watched(round_seconds: float) -> bool:
    """Whether the end of the conversation still waits for a lasting loop with such rounds."""
    waited = time.monotonic() - _first_asked
    return round_seconds <= HORIZON_SECONDS and waited < min(
        _ROUNDS * round_seconds, HORIZON_SECONDS
    )
