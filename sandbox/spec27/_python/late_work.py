"""Find the work that an agent's turns have left running, which the host waits for at the end.

A refund that a thread makes just after the last reply must not escape the checks. A *status* says
that the author's work is `running` or due soon, is due `later`, or is due later and `stuck` because
it cannot be run early. Otherwise it lists what may act at any time, parted by null bytes:
`scheduled` for a library's jobs, and `loop SECONDS SUFFIX SOURCE` for each lasting loop. It is
empty if all is over.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from spec27._python import late_tasks, late_threads
from spec27._python.background import jobs
from spec27._python.patience import patience

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

# These keep the author's jobs in lists of their own, and run them by their own clock.
_SCHEDULERS = ("aiocron", "aioschedule", "apscheduler", "rocketry", "sched", "schedule", "timeloop")
elsewhere: list[Callable[[str], bytes]] = []
"""An adapter's own `answer`, for an agent that works in other processes."""
_lasting_workers: set[object] = set()


def note_lasting_work() -> None:
    """Note what the agent has started while loading, which may run for as long as it does."""
    jobs.clear()
    _lasting_workers.update(_workers())
    late_threads.note_lasting()


def answer(question: str) -> bytes:
    """Answer the host's "late work" or "bring forward" with a status."""
    patience.begin()
    if question == "bring forward":
        _bring_forward()
    own = [*late_threads.statuses(), *late_tasks.statuses(), b"running" * _has_a_busy_process()]
    own.append(b"scheduled" * any(name in sys.modules for name in _SCHEDULERS))
    return most_pressing([*own, *(ask(question) for ask in elsewhere)])


def _bring_forward() -> None:
    if work := [*late_threads.later_work(), *late_tasks.later_work()]:
        from spec27._python import clock

        clock.put_forward(max(seconds for seconds, _ in work))
    for _, run in work:
        run()


def most_pressing(statuses: Iterable[bytes]) -> bytes:
    given = {each for status in statuses for each in status.split(b"\0") if each}
    pressing = (each for each in (b"running", b"stuck", b"later") if each in given)
    return next(pressing, b"\0".join(sorted(given)))


def _has_a_busy_process() -> bool:
    for pid in jobs.copy():
        with suppress(ChildProcessError, AttributeError):  # macOS has no waitid before Python 3.13.
            if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
                return True
    return bool(_workers() - _lasting_workers)


def _workers() -> set[object]:
    """Return the processes of `multiprocessing` that are no pool's."""
    module: Any = sys.modules.get("multiprocessing")
    running = module.active_children() if hasattr(module, "active_children") else ()
    return {each for each in running if type(each).__name__ == "Process"}
