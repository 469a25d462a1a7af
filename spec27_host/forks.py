"""Use more than one processor for work in Python, by doing some of it in forks of this process.

A fork has its input already, and answers through a pipe. If it fails, the caller does the work.
"""

import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Generic, Self, TypeVar

T = TypeVar("T")
_MAX_FORKS = 4
_BATCH_BYTES = 2**21
_DONE = b"\n"


def processors() -> int:
    """Return how many processors forks can use. On macOS, system libraries can crash in one."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1


class Fork(Generic[T]):
    """Begins some work on `given` in a fork, and leaves no process behind once it is closed."""

    def __init__(self, work: Callable[[T], bytes] | None, given: T) -> None:
        self.given = given
        self._child: int | None = None
        if work is not None and processors() > 1:
            with suppress(OSError):
                self._start(partial(work, given))

    def _start(self, work: Callable[[], bytes]) -> None:
        reading, writing = os.pipe()
        try:
            child = os.fork()
        except OSError:
            os.close(reading)
            os.close(writing)
            raise
        if child == 0:
            try:
                os.close(reading)
                with open(writing, "wb") as pipe:
                    pipe.write((answer := work()) + _DONE + b"%d" % len(answer))
            finally:
                os._exit(0)  # After an error the caller does the work, and so meets it too.
        os.close(writing)
        self._child, self._pipe = child, open(reading, "rb")  # noqa: SIM115

    def answer(self) -> bytes | None:
        """Wait for what the work returns. None if there was no fork, or it did not finish."""
        answer, _, size = (b"" if self._child is None else self._pipe.read()).rpartition(_DONE)
        return answer if size == b"%d" % len(answer) else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._child is not None:
            self._pipe.close()
            with suppress(ProcessLookupError, ChildProcessError):  # If SIGCHLD is being ignored.
                os.kill(self._child, signal.SIGKILL)
                os.waitpid(self._child, 0)
            self._child = None


def in_batches(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Group items so that each batch is worth a fork, after which this process copies its pages."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        if (size := size + size_of(item)) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield from filter(None, [batch])


def answers_to(
    batches: Iterable[T], work: Callable[[T], bytes] | None
) -> Generator[tuple[T, bytes | None], None, None]:
    """Yield each batch in order, with a fork's answer or else None. Close this when done.

    With no `work`, or once a fork has failed, nothing is forked.
    """
    forks: deque[Fork[T]] = deque()

    def oldest() -> tuple[T, bytes | None]:
        nonlocal work
        with forks.popleft() as fork:
            answer = fork.answer()
        work = None if answer is None else work
        return fork.given, answer

    try:
        for batch in batches:
            forks.append(Fork(work, batch))
            while len(forks) > (min(processors(), _MAX_FORKS) if work else 0):
                yield oldest()
        while forks:
            yield oldest()
    finally:
        for fork in forks:
            fork.__exit__()
