"""Say where a fixture or a service is stuck, when it has not finished in time."""

from __future__ import annotations

import sys
import threading
import traceback

from spec27._python.failures import is_authors_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType
    from typing import Any

    Report = Callable[[dict[str, object]], object]

_MAX_STACKS = 5


class Deadline:
    """A timer that calls `report` with a timeout failure, unless it is cancelled in time.

    The timer starts at once. `what` is the subject of the sentence "… did not finish".
    """

    def __init__(self, what: str, seconds: float, report: Report) -> None:
        self.what = what
        self._seconds = seconds
        self._report = report
        self._timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), self.expire)
        self._timer.daemon = True
        self._timer.start()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def cancel(self) -> None:
        self._timer.cancel()

    def wait(self) -> None:
        """Block until the deadline has been cancelled or has expired."""
        self._timer.finished.wait()

    def expire(self) -> None:
        message = f"{self.what} did not finish within {self._seconds:g} s."
        self._report({"type": "TimeoutError", "message": message, "traceback": _stacks()})


def _stacks() -> str:
    """Format the stacks of the threads and tasks that are in the author's code.

    Each stack is shown from its first frame in that code.
    """
    tops = sys._current_frames().values()  # noqa: SLF001
    threads = [list(traceback.walk_stack(top))[::-1] for top in tops]
    texts = []
    for frames in [*threads, *(list(_awaited(task.get_coro())) for task in _tasks())]:
        own = [
            n for n, (frame, _) in enumerate(frames) if is_authors_file(frame.f_code.co_filename)
        ]
        if own:
            lines = traceback.StackSummary.extract(iter(frames[own[0] :])).format()
            texts.append("Stuck at (most recent call last):\n" + "".join(lines))
    return "".join(list(dict.fromkeys(texts))[:_MAX_STACKS])


def _tasks() -> list[Any]:
    if "asyncio" not in sys.modules:
        return []
    import asyncio
    import gc

    loops = [item for item in gc.get_objects() if issubclass(type(item), asyncio.BaseEventLoop)]
    return [task for loop in loops for task in asyncio.all_tasks(loop)]


def _awaited(coroutine: Any) -> Iterator[tuple[FrameType, int]]:
    """Yield the frame and line of a coroutine, and of each coroutine that it is awaiting."""
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame, frame.f_lineno
        coroutine = coroutine.cr_await
