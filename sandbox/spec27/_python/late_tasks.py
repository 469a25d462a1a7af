"""Tell what the author's tasks and loop timers are doing at the end of a conversation."""

from __future__ import annotations

import sys
from functools import partial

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
_lasting_timers: set[object] = set()
_sleepers: set[Any] = set()
_tasks: set[Any] = set()


def watch(loop: Any) -> None:
    """Keep the tasks that the author's code starts. A library's own may last for ever."""
    create_task = loop.create_task
    _lasting_timers.update(getattr(loop, "_scheduled", ()))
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


def status() -> bytes:
    if (loop := running_loop()) is None:
        return b""
    # A library's task may be running the author's code, as a web app's background one is.
    for task in sys.modules["asyncio"].all_tasks(loop) - _lasting_tasks.keys() - _tasks:
        if _place_of(task):
            _keep(task)
    distant = _distant_timers()
    is_busy = (
        (pending_work(is_authors_file, loop) & _scheduled()) - distant - _lasting_timers
        or any(_is_busy(task, distant) for task in _tasks)
        or any(map(_will_go_on, _lasting_tasks))
    )
    return b"running" if is_busy else b"later" if _later_timers() else b""


def later_work() -> Iterator[tuple[float, Callable[[], object]]]:
    """Yield, for each timer that is to run early, the time that it stands for and what runs it."""
    loop = running_loop()

    def run(timer: Any) -> None:
        loop.call_soon(timer._callback, *timer._args, context=timer._context)  # noqa: SLF001
        timer.cancel()

    for timer, is_lasting in _later_timers().items() if loop else ():
        seconds = patience.seconds_to_skip(timer.when() - loop.time(), is_lasting=is_lasting)
        yield seconds, partial(run, timer)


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
    """Return the length of the sleep that the author's code in a task is in, or else 0."""
    *_, caller, last = None, None, *_frames_of(task)
    if caller and last and is_authors_file(caller.f_code.co_filename):
        return last.f_locals.get("delay", 0) if "/asyncio/" in last.f_code.co_filename else 0
    return 0


def _is_busy(task: Any, distant_timers: set[Any]) -> bool:
    """Whether a turn's task will go on by itself, and soon."""
    if (file := _file_of(task)).endswith("/asyncio/tasks.py"):
        return not any(_wakes(timer, {task}) for timer in distant_timers)
    return not file.endswith(WAITS_FOR_OTHERS)


def _will_go_on(task: Any) -> bool:
    """Whether a lasting task is in a short sleep, or has left its first place to do some work."""
    if seconds := _sleep_of(task):
        _sleepers.add(task)
        return seconds <= HORIZON_SECONDS and patience.watches_lasting_work
    has_moved = _place_of(task) not in (None, _lasting_tasks[task])
    is_at_work = has_moved and not _file_of(task).endswith(WAITS_FOR_OTHERS)
    # One that never sleeps may be blocked for good, as a server is.
    return is_at_work and (task in _sleepers or patience.watches_lasting_work)


def _scheduled() -> set[Any]:
    return set(getattr(running_loop(), "_scheduled", ()))


def _distant_timers() -> set[Any]:
    horizon = running_loop().time() + HORIZON_SECONDS
    return {each for each in _scheduled() if each.when() > horizon and not each.cancelled()}


def _later_timers() -> dict[Any, bool]:
    """Return the timers to run early, each with whether it belongs to a lasting loop."""
    own = pending_work(is_authors_file, running_loop())

    def is_theirs(timer: Any) -> bool:
        timeout = getattr(timer._callback, "__self__", None)  # noqa: SLF001
        return timer in own or _wakes(timer, _tasks) or getattr(timeout, "_task", None) in _tasks

    loops = set(filter(_sleep_of, _lasting_tasks)) if patience.runs_lasting_work_early else set()
    lasting = (each for each in _scheduled() if not each.cancelled() and _wakes(each, loops))
    return dict.fromkeys(filter(is_theirs, _distant_timers()), False) | dict.fromkeys(lasting, True)


def _wakes(timer: Any, tasks: set[Any]) -> bool:
    awaited = [task._fut_waiter for task in tasks if task._fut_waiter is not None]  # noqa: SLF001
    return any(given is each for given in timer._args or () for each in awaited)  # noqa: SLF001
