"""Find the work that a command has left running after its last reply."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress

from spec27._children.questions import Questions
from spec27._python import late_work
from spec27._python.patience import HORIZON_SECONDS

_GRACE_SECONDS = 1.0  # For the timers of a command's libraries, which its answers leave out.
# These start or serve another program, and have no work of their own.
_HELPERS = ("sh", "bash", "dash", "uv", "uvx", "make", "esbuild")


class CommandWork:
    """Asks the processes that can answer. Any other gets the whole wait, unless it `is_idle`."""

    def __init__(self) -> None:
        self.is_idle: Callable[[], bool] = lambda: False
        """Whether the program is known to do nothing until its next message."""
        self.questions = Questions()
        self._replied_at = 0.0
        self._has_asked = False
        self._from_the_load: set[int] = set()
        late_work.elsewhere.append(self._status)

    def note_load(self) -> None:
        self._from_the_load = processes_of_the_command()
        self.questions.note_load(set(filter(_is_at_large, self._from_the_load)))

    def note_reply(self) -> None:
        self._replied_at = time.monotonic()

    def _status(self, question: str) -> bytes:
        waited = time.monotonic() - self._replied_at
        is_early = waited < _GRACE_SECONDS and question != "bring forward" and not self.is_idle()
        if is_early and self._has_asked:  # The first question starts each process's own patience.
            return b"running"
        processes = set(filter(_is_at_large, processes_of_the_command()))
        answers, self._has_asked = self.questions.ask(question, processes), True
        if is_early:
            return b"running"
        silent = processes - answers.keys()
        if not silent or self.is_idle():
            return late_work.most_pressing(answers.values())
        if waited < HORIZON_SECONDS or silent - self._from_the_load:
            return b"running"
        unknown = b"partly unasked" if answers else b"unasked"
        return late_work.most_pressing([*answers.values(), unknown])


def processes_of_the_command() -> set[int]:
    """Return the ids of the sandbox's other processes. A machine with no /proc shows none."""
    found, group = set(), os.getpgrp()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ())):
        with suppress(OSError):
            if os.getpgid(pid) == group and pid != os.getpid():
                found.add(pid)
    return found


def _is_at_large(pid: int) -> bool:
    """Whether a process still runs, and may have work of its own."""
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe")) not in _HELPERS
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
