"""Tell what the author's threads are doing at the end of a conversation."""

from __future__ import annotations

import math
import sys
import threading
from functools import partial
from traceback import walk_stack

from spec27._python import lasting_loops, timed_waits
from spec27._python.background import pending_work
from spec27._python.failures import is_authors_file
from spec27._python.patience import HORIZON_SECONDS, patience

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType
    from typing import Any

_from_the_load: dict[Any, object] = {}
"""Each thread that began as the agent loaded, with its place then, or None once it has waited."""


def note_lasting() -> None:
    for thread, top in _tops().items():
        _from_the_load[thread] = None if timed_waits.seconds_of(top) else _place_of(top)
        lasting_loops.note_timer(_callback_of(thread))


def statuses() -> list[bytes]:
    return [_status_of(thread, top) for thread, top in _tops().items()]


def later_work() -> Iterator[tuple[float, Callable[[], object]]]:
    """Yield, for each wait that is to end early, its length and what ends it."""
    for thread, top in _tops().items():
        if _status_of(thread, top) == b"later":
            yield timed_waits.seconds_of(top), partial(timed_waits.end, thread.ident, top)


def _status_of(thread: Any, top: FrameType) -> bytes:
    wait, is_old = timed_waits.seconds_of(top), thread in _from_the_load
    is_a_worker = timed_waits.is_on_a_queue(top)
    if wait == math.inf:
        return b""
    if lasting_loops.is_lasting(callback := _callback_of(thread)):
        return lasting_loops.status_of_timer(thread.interval, callback)
    if wait and is_old and not is_a_worker:
        _from_the_load[thread] = None
        return lasting_loops.status_of_frames(wait, (frame for frame, _ in walk_stack(top)))
    if wait > HORIZON_SECONDS:
        return b"" if is_old else b"later" if timed_waits.can_be_ended(top) else b"stuck"
    if wait:
        is_busy = not is_a_worker or patience.watches_lasting_work
    elif (first_place := _from_the_load.get(thread)) is not None:
        # One that has not moved since the load is blocked, as a server is in `accept`.
        is_busy = _place_of(top) != first_place and patience.watches_lasting_work
    else:
        is_busy = True
    return b"running" if is_busy else b""


def _callback_of(thread: Any) -> Any:
    return thread.function if isinstance(thread, threading.Timer) else None


def _tops() -> dict[Any, FrameType]:
    """Return the top frame of each thread of the author's.

    The main thread is left out. In a command, it runs the author's code for as long as it lives.
    """
    threads: set[Any] = pending_work(is_authors_file) - {threading.main_thread()}
    tops = sys._current_frames()  # noqa: SLF001
    return {each: tops[each.ident] for each in threads if each.ident in tops}


def _place_of(top: FrameType) -> object:
    places = ((frame.f_code, line) for frame, line in walk_stack(top))
    return next((place for place in places if is_authors_file(place[0].co_filename)), ())
