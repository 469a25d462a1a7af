"""Tell the person at a run's terminal that a conversation waits, and take what they type."""

import os
import select
import shlex
import sys
import termios
import threading
import time

from spec27_host.cli import output
from spec27_host.records.errors import Spec27Error
from spec27_host.records.progress import Progress, Waiting
from spec27_host.records.results import Result, Wait
from spec27_host.reports.conversation import speech_lines
from spec27_host.store import waits
from spec27_host.store.place import Place
from spec27_host.store.store import Store


class Takeover:
    """Shows the conversations that wait for a person, and submits what is typed for them.

    A typed line answers the conversation that was shown last, and no other.
    """

    def __init__(self, store: Store, place: Place) -> None:
        self._store = store
        self._store_flag = f" --store {shlex.quote(place.name)}" if place.is_chosen else ""
        self._queue: list[tuple[Result, Wait]] = []
        self._lock = threading.Lock()
        self._can_type = sys.stdin is not None and sys.stdin.isatty()
        if self._can_type:
            threading.Thread(target=self._listen, daemon=True).start()

    async def observe(self, _: str, progress: Progress) -> None:
        if isinstance(progress, Waiting):
            with self._lock:
                self._queue.append(progress)
                if len(self._queue) == 1 or not self._can_type:
                    self._show(*progress)

    def _show(self, result: Result, wait: Wait) -> None:
        by_typing = " by typing here, or" if self._can_type else ""
        lines = [
            (f"\n{result.case} ({result.agent}) waits for a person, in {wait.phase_id}.", "yellow"),
            *speech_lines(result.turns[-6:]),
            *([(f"  Your part: {wait.prompt_hint}", None)] if wait.prompt_hint else []),
            (
                f"Answer within {wait.timeout:g} s{by_typing} "
                "on the page or through the API of `spec27 serve`, or with:\n"
                f"  spec27 turn submit {result.id} --turn {wait.turn_index}{self._store_flag} "
                "--message TEXT",
                None,
            ),
        ]
        for text, style in lines:
            output.write(sys.stderr, text + "\n", style)

    def _listen(self) -> None:
        while True:
            # Not through sys.stdin, whose lock a daemon thread must not hold at the exit.
            is_ready = select.select([0], [], [], 0.2)[0]
            if not _is_in_foreground():  # A read from the background would suspend the run.
                time.sleep(0.2)
                continue
            typed = os.read(0, 65536) if is_ready else None
            if typed == b"":
                self._can_type = False
                return
            with self._lock:
                self._handle_line((typed or b"").decode(errors="replace").strip())

    def _handle_line(self, line: str) -> None:
        """Submit a typed line, and show the next waiting conversation once this one is done.

        `line` is empty if nothing has been typed.
        """
        if not self._queue:
            if line:
                output.note("No conversation is waiting, so that was not sent.")
            return
        result, wait = self._queue[0]
        try:
            if line:
                waits.submit(self._store, result.id, line, wait.turn_index)
            elif wait.outcome == "waiting":
                return
            else:
                termios.tcflush(0, termios.TCIFLUSH)  # A half-typed line was meant for that turn.
                output.note("\nThat turn is over, so anything that was typed for it is dropped.")
        except Spec27Error as error:
            output.note(f"That was not sent. {error}")
        self._queue = [entry for entry in self._queue[1:] if entry[1].outcome == "waiting"]
        if self._queue:
            self._show(*self._queue[0])


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return True  # Standard input is not the controlling terminal, so it has no job control.
