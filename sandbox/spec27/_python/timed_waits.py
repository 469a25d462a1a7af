"""Let a thread's sleeps and timed waits be seen from another thread, and be ended early."""

from __future__ import annotations

import math
import threading
import time
from functools import partial, update_wrapper, wraps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

WAITS_FOR_OTHERS = ("/threading.py", "/queue.py", "/asyncio/queues.py", "/asyncio/locks.py")
_real_sleep, _real_wait = time.sleep, threading.Event.wait
_woken: set[int] = set()


def install() -> None:
    """Call this before the agent loads."""
    # Like the real function, and unlike one written in Python, a partial is no method in a class.
    time.sleep = update_wrapper(partial(_sleep), _real_sleep)
    threading.Event.wait = _wait  # type: ignore[method-assign]


def _sleep(seconds: float, /) -> None:
    is_plain = type(seconds) in (int, float) and 0 < seconds < threading.TIMEOUT_MAX
    if is_plain and threading.get_ident() != threading.main_thread().ident:
        _wait(threading.Event(), seconds)
    else:
        _real_sleep(seconds)


@wraps(_real_wait)
def _wait(self: threading.Event, timeout: float | None = None) -> bool:
    is_set = _real_wait(self, timeout)
    if _woken and (thread := threading.get_ident()) in _woken:
        _woken.discard(thread)
        return self.is_set()
    return is_set


def seconds_of(top: FrameType) -> float:
    """Return how long a thread with this top frame has asked to wait, or 0 if it is not waiting."""
    if not top.f_code.co_filename.endswith(WAITS_FOR_OTHERS):
        return 0
    timeout = top.f_locals.get("timeout")
    return timeout if isinstance(timeout, int | float) and timeout > 0 else math.inf


def is_on_a_queue(top: FrameType) -> bool:
    return top.f_back is not None and top.f_back.f_code.co_filename.endswith("/queue.py")


def can_be_ended(top: FrameType) -> bool:
    """Whether a waiting thread is in a sleep, in a `Timer` or in an `Event`'s wait."""
    caller = top.f_back and top.f_back.f_back
    return caller is not None and caller.f_globals is globals()


def end(thread: int, top: FrameType) -> None:
    """End a wait that `can_be_ended`, as if its time were up."""
    condition, waiter = top.f_locals["self"], top.f_locals.get("waiter")
    with condition:
        if waiter in condition._waiters:  # noqa: SLF001
            _woken.add(thread)
            condition._waiters.remove(waiter)  # noqa: SLF001
            waiter.release()  # type: ignore[union-attr]
