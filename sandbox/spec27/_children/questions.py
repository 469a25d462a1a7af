"""Ask a command's Python and Node processes about their late work, and answer as one of them.

Each such process has a file in a shared folder, named for its id. The adapter writes a numbered
question beside those, and sends a signal that any other program ignores. Each process then writes
the number and its answer to its own file. `answers.cjs` is the same for Node.
"""

from __future__ import annotations

import _thread
import builtins
import gc
import os
import signal
import sys
import time
from contextlib import suppress
from functools import wraps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

VARIABLE = "SPEC27_QUESTIONS"
_PATIENCE_SECONDS, _PATIENCE_FOR_THE_LOAD_SECONDS = 1.0, 5.0


class Questions:
    """The adapter's side."""

    def __init__(self) -> None:
        self.folder = os.path.join(os.environ["TMPDIR"], ".spec27-questions")
        os.mkdir(self.folder)
        self._number = 0

    def answerers_among(self, processes: Collection[int]) -> set[int]:
        return {pid for pid in processes if os.path.exists(f"{self.folder}/{pid}")}

    def note_load(self, processes: Collection[int]) -> None:
        """Tell the processes that the work which they have now is lasting."""
        self.ask("loaded", processes, _PATIENCE_FOR_THE_LOAD_SECONDS)
        self.ask("late work", ())  # One that answered later would take a turn's work for lasting.

    def ask(
        self, question: str, processes: Collection[int], patience: float = _PATIENCE_SECONDS
    ) -> dict[int, bytes]:
        """Return the answer of each process that has a file. One that is too slow is `running`."""
        self._number += 1
        _write(f"{self.folder}/question", f"{self._number} {question}".encode())
        asked = self.answerers_among(processes)
        for pid in asked:
            with suppress(OSError):
                os.kill(pid, signal.SIGURG)
        answers: dict[int, bytes] = {}
        deadline = time.monotonic() + patience
        while asked - answers.keys() and time.monotonic() < deadline:
            time.sleep(0.001)
            for pid in asked - answers.keys():
                number, _, answer = _read(f"{self.folder}/{pid}").partition(b" ")
                if number == b"%d" % self._number:
                    answers[pid] = answer
        return dict.fromkeys(asked, b"running") | answers


def answer_in(folder: str) -> None:
    """Answer the adapter from now on, in this process and in its forks.

    A thread waits for the signal. A handler would interrupt the program's own calls, and a
    `connect` that the warden has not yet seen would then be lost.
    """

    def begin() -> None:
        _thread.start_new_thread(keep_answering, ())
        with suppress(OSError):
            _write(f"{folder}/{os.getpid()}", b"")

    def keep_answering() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They are the program's.
        loop = None
        while signal.sigwait([signal.SIGURG]):
            loop = loop if loop is not None and loop.is_running() else _a_running_loop()
            with suppress(RuntimeError):  # The loop has just closed, and the adapter asks again.
                is_idle = loop is None or loop in blocked_loops
                answer() if is_idle else loop.call_soon_threadsafe(answer)

    def answer() -> None:
        number, _, question = _read(f"{folder}/question").partition(b" ")
        if question == b"loaded":
            late_work.note_lasting_work()
            if (loop := running_loop()) is not None:
                late_tasks.watch(loop)
        status = b"" if question == b"loaded" else late_work.answer(question.decode())
        with suppress(OSError):
            _write(f"{folder}/{os.getpid()}", b"%b %b" % (number, status))

    @wraps(read_a_line := builtins.input)
    def input(*prompt: object) -> str:
        """A loop that waits here can neither answer nor run its timers."""
        blocked_loops.append(loop := running_loop())
        try:
            return read_a_line(*prompt)
        finally:
            blocked_loops.remove(loop)

    from spec27._python import late_tasks, late_work
    from spec27._python.background import running_loop

    blocked_loops: list[object] = []
    vars(builtins)["input"] = input
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
    os.register_at_fork(after_in_child=begin)
    begin()


def _a_running_loop() -> Any:
    if (kind := getattr(sys.modules.get("asyncio"), "AbstractEventLoop", None)) is None:
        return None
    loops = (each for each in gc.get_objects() if kind in type(each).__mro__)
    return next((loop for loop in loops if loop.is_running()), None)


def _write(path: str, data: bytes) -> None:
    with open(f"{path}.new", "wb") as file:
        file.write(data)
    os.replace(f"{path}.new", path)


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""
