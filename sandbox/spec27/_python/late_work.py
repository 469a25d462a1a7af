"""Find the work that an agent's turns have left running, which the host waits for at the end.

A refund that a thread makes just after the last reply must not escape the checks.
"""

from __future__ import annotations

import math
import sys
import time

from spec27._python.background import pending_work, running_loop
from spec27._python.failures import is_authors_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_HORIZON_SECONDS = 5  # What is due later, such as the expiry of a session, is not waited for.
_ROUND_SLACK_SECONDS = 0.1
_WAITS_FOR_OTHERS = ("/threading.py", "/queue.py", "/asyncio/queues.py", "/asyncio/locks.py")

probes: list[Callable[[], bool]] = []
"""An adapter's own ways to tell that its agent may be at work."""
_lasting: set[object] = set()
_tasks: set[Any] = set()
_first_asked = 0.0


def note_lasting_work() -> None:
    """Leave out what the agent has started while loading, which may run for as long as it does."""
    _lasting.update(thread for thread, wait in _threads().items() if not wait)


def watch(loop: Any) -> None:
    """Keep the tasks that the author's code starts. A library's own may last for ever."""
    create_task = loop.create_task
    _lasting.update(pending_work(is_authors_file, loop) - pending_work(is_authors_file))

    def create_and_keep(*arguments: Any, **keywords: Any) -> Any:
        task, caller = create_task(*arguments, **keywords), sys._getframe(1)
        while "/asyncio/" in caller.f_code.co_filename and caller.f_back is not None:
            caller = caller.f_back
        if is_authors_file(caller.f_code.co_filename):
            _tasks.add(task)
            task.add_done_callback(_tasks.discard)
        return task

    loop.create_task = create_and_keep


def exists() -> bool:
    """Whether a thread, a task or a timer of the author's is at work, or is due soon."""
    if any(probe() for probe in probes) or _has_a_busy_thread():
        return True
    if (loop := running_loop()) is None:
        return False
    horizon = loop.time() + _HORIZON_SECONDS
    timers = set(getattr(loop, "_scheduled", ()))
    distant = {each for each in timers if each.when() > horizon}
    if (pending_work(is_authors_file, loop) & timers) - distant - _lasting:
        return True
    asleep = [argument for each in distant for argument in each._args or ()]  # noqa: SLF001
    return any(_is_busy(task, asleep) for task in _tasks)


def _is_busy(task: Any, asleep: list[Any]) -> bool:
    """Whether a task will go on by itself. `asleep` has the futures of long sleeps."""
    innermost = task.get_coro()
    while hasattr(getattr(innermost, "cr_await", None), "cr_code"):
        innermost = innermost.cr_await
    file = innermost.cr_code.co_filename if hasattr(innermost, "cr_code") else ""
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
        waited < wait <= _HORIZON_SECONDS if wait else thread not in _lasting
        for thread, wait in _threads().items()
    )
