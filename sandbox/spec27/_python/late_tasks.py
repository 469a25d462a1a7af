"""Tell what the author's tasks and loop timers are doing at the end of a conversation."""

from __future__ import annotations

import sys
from functools import partial
from itertools import pairwise

from spec27._python import lasting_loops
from spec27._python.background import pending_work, running_loop
from spec27._python.failures import KIT, is_authors_file
from spec27._python.loop_timers import keep_timers_of
from spec27._python.patience import HORIZON_SECONDS, patience
from spec27._python.timed_waits import WAITS_FOR_OTHERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_lasting_tasks: dict[Any, object] = {}
"""Each task that began as the agent loaded, with its place then."""
_sleepers: set[Any] = set()
_tasks: set[Any] = set()


def watch(loop: Any) -> None:
    """Keep the tasks that the author's code starts. A library's own may last for ever."""
    create_task = loop.create_task
    for timer in getattr(loop, "_scheduled", ()):
        lasting_loops.note_timer(timer._callback)  # noqa: SLF001
    _lasting_tasks.update({t: _place_of(t) for t in sys.modules["asyncio"].all_tasks(loop)})

    def create_and_keep(*arguments: Any, **keywords: Any) -> Any:
        task, caller = create_task(*arguments, **keywords), sys._getframe(1)
        while "/asyncio/" in caller.f_code.co_filename and caller.f_back is not None:
            caller = caller.f_back
        if is_authors_file(caller.f_code.co_filename):
            _keep(task)
        return task

    loop.create_task = create_and_keep
    if not hasattr(loop, "_scheduled"):
        keep_timers_of(loop)


def statuses() -> Iterator[bytes]:
    if (loop := running_loop()) is None:
        return
    # A library's task may be running the author's code, as a web app's background one is.
    for task in sys.modules["asyncio"].all_tasks(loop) - _lasting_tasks.keys() - _tasks:
        if _place_of(task):
            _keep(task)
    distant = _distant_timers()
    for timer in _scheduled().intersection(pending_work(is_authors_file, loop)):
        if lasting_loops.is_lasting(callback := timer._callback):  # noqa: SLF001
            yield lasting_loops.status_of_timer(timer.when() - loop.time(), callback)
        elif timer not in distant:
            yield b"running"
    yield from map(_status_of_a_lasting, _lasting_tasks)
    yield b"running" * any(_is_busy(task, distant) for task in _tasks)
    yield b"later" * bool(_later_timers())


def later_work() -> Iterator[tuple[float, Callable[[], object]]]:
    """Yield, for each timer that is to run early, the time until it is due and what runs it."""
    loop = running_loop()

    def run(timer: Any) -> None:
        loop.call_soon(timer._callback, *timer._args, context=timer._context)  # noqa: SLF001
        timer.cancel()

    for timer in _later_timers() if loop else ():
        yield timer.when() - loop.time(), partial(run, timer)


def _keep(task: Any) -> None:
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)


def _frames_of(task: Any) -> list[Any]:
    """Return the frames of a task's coroutines other than ours, with the innermost last."""
    coroutine, frames = task.get_coro(), []
    while getattr(coroutine, "cr_frame", None) is not None:
        frames += [coroutine.cr_frame] * (not coroutine.cr_code.co_filename.startswith(KIT))
        coroutine = coroutine.cr_await
    return frames


def _place_of(task: Any) -> object:
    """Return where a task is in the author's code, or None if it is not in that."""
    own = (f for f in reversed(_frames_of(task)) if is_authors_file(f.f_code.co_filename))
    return next(((frame.f_code, frame.f_lineno) for frame in own), None)


def _file_of(task: Any) -> str:
    return next((frame.f_code.co_filename for frame in reversed(_frames_of(task))), "")


def _sleep_of(task: Any) -> float:
    """Return the length of the sleep or timed wait that the author's code in a task is in, or 0."""
    for caller, called in reversed(list(pairwise(_frames_of(task)))):
        if is_authors_file(caller.f_code.co_filename):
            given = called.f_locals
            seconds = given.get("delay", given.get("timeout"))
            is_a_wait = called.f_code.co_name in ("sleep", "wait_for", "wait")
            return seconds if is_a_wait and isinstance(seconds, int | float) else 0
    return 0


def _is_busy(task: Any, distant_timers: set[Any]) -> bool:
    """Whether a turn's task will go on by itself, and soon."""
    if (file := _file_of(task)).endswith("/asyncio/tasks.py"):
        return not any(_wakes(timer, {task}) for timer in distant_timers)
    return not file.endswith(WAITS_FOR_OTHERS)


def _status_of_a_lasting(task: Any) -> bytes:
    if 0 < (seconds := _sleep_of(task)) < float("inf"):
        _sleepers.add(task)
        return lasting_loops.status_of_frames(seconds, _frames_of(task))
    has_moved = _place_of(task) not in (None, _lasting_tasks[task])
    is_at_work = has_moved and not _file_of(task).endswith(WAITS_FOR_OTHERS)
    # One that never sleeps may be blocked for good, as a server is.
    return b"running" * (is_at_work and (task in _sleepers or patience.watches_lasting_work))


def _scheduled() -> set[Any]:
    return set(getattr(running_loop(), "_scheduled", ()))


def _distant_timers() -> set[Any]:
    horizon = running_loop().time() + HORIZON_SECONDS
    return {each for each in _scheduled() if each.when() > horizon and not each.cancelled()}


def _later_timers() -> list[Any]:
    """Return the later timers that a turn has set, or that would wake a task of a turn's."""
    own = pending_work(is_authors_file, running_loop())

    def is_a_turns(timer: Any) -> bool:
        callback = timer._callback  # noqa: SLF001
        if timer in own:
            return not lasting_loops.is_lasting(callback)
        timeout = getattr(callback, "__self__", None)
        return _wakes(timer, _tasks) or getattr(timeout, "_task", None) in _tasks

    return list(filter(is_a_turns, _distant_timers()))


def _wakes(timer: Any, tasks: set[Any]) -> bool:
    awaited = [task._fut_waiter for task in tasks if task._fut_waiter is not None]  # noqa: SLF001
    return any(given is each for given in timer._args or () for each in awaited)  # noqa: SLF001
