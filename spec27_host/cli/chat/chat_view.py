"""Show a conversation as it happens. Replies go to stdout, and everything else to stderr."""

import sys
import threading
import time
from typing import TextIO

from spec27_host.cli import output
from spec27_host.records.events import Event
from spec27_host.records.transcript import WORLD_ERROR, AnyStep, DeniedStep, Transcript, Turn
from spec27_host.reports.text import (
    counted,
    denial_text,
    duration,
    short,
    state_notes,
    step_notes,
    turn_notes,
)

_SPINNER_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_SPINNER_TICK_SECONDS = 0.1


class ChatView:
    """Prints a conversation's events to the terminal.

    With `echo`, the user's messages are printed too, for when nobody typed them at this terminal.
    """

    def __init__(self, stream: TextIO, *, echo: bool) -> None:
        self.original: Turn | None = None
        """The stored turn that is being played again. The new reply is compared with its reply."""
        self._stream = stream
        self._echo = echo
        self._lock = threading.Lock()
        self._open_line: TextIO | None = None
        self._speaking = False
        self._streamed = False
        self._spinner: threading.Event | None = None
        self._spinner_shown = False
        self._shown_hints: set[str] = set()

    def on_event(self, event: Event) -> None:
        if event.type == "turn_started":
            self._streamed = False
            if self._echo:
                self._say("you", event.text + "\n")
            self.start_spinner("thinking")
        elif event.type == "log":
            self._write(sys.stderr, event.text, "dim")
            if event.text.startswith("[spec27] "):  # A refused connection's hint.
                self._shown_hints.add(event.text.removeprefix("[spec27] ").strip())
        elif event.type == "piece":
            self._streamed = True
            self._say("agent", event.text)
        elif event.type == "progress":
            self._aside(f"progress: {event.text}")
        elif event.type in ("retry", "restart"):
            self._streamed = False
            self._aside(f"{event.type} after {event.text}")
        elif event.type == "paused":
            self.stop_spinner()
        elif event.turn is not None:
            self._show_finished_turn(event.turn)

    def show_past(self, transcript: Transcript, differing_requests: int) -> None:
        """Print the earlier turns of a branch, and say where their replay differed."""
        for turn in transcript.turns:
            said = (f"you> {short(turn.user, 500)}", f"agent> {short(turn.reply or '', 500)}")
            for line in said:
                self._write(sys.stderr, line.replace("\n", "\n    ") + "\n", "dim")
            if turn.diverged:
                self._aside(f"turn {turn.index} differs from the original, in its reply or actions")
                for note in step_notes(turn.steps):
                    self._aside(note)
        if differing_requests:
            self._aside(
                f"{counted(differing_requests, 'earlier request')} differed from the stored ones, "
                "and got the stored answers in their recorded order. If you have edited nothing, "
                "the agent may need --repeatable"
            )

    def _show_finished_turn(self, turn: Turn) -> None:
        if turn.reply is not None:
            if not self._streamed:
                self._say("agent", turn.reply)
            took = duration(turn.seconds)
            remark = took if turn.reply else f"empty reply, {took}"
            self._write(self._stream, f"  ({remark})\n", "dim", speech=True)
        for note in turn_notes(turn, live=True):
            self._aside(note, self._stream)
        if self.original and (self.original.index, self.original.user) == (turn.index, turn.user):
            self._aside(_compare_replies(self.original.reply, turn.reply))
        self.stop_spinner()
        self._show_denials(turn.steps)

    def _show_denials(self, steps: list[AnyStep]) -> None:
        for step in (step for step in steps if isinstance(step, DeniedStep)):
            is_explained = step.hint in self._shown_hints
            hint = "" if is_explained else f"    {' '.join(step.hint.splitlines())}\n"
            self._shown_hints.add(step.hint)
            denial = " ".join(denial_text(step).splitlines())
            self._write(sys.stderr, f"  [denied: {denial}]\n{hint}", "yellow")

    def _aside(self, text: str, stream: TextIO | None = None) -> None:
        """Print a dim remark in brackets, on a line of its own."""
        with self._lock:
            self._end_line()
        self._write(stream or sys.stderr, f"  [{short(' '.join(text.split()), 500)}]\n", "dim")

    def show_end(self, transcript: Transcript) -> None:
        """Print what is known only at the end: the last steps, state changes and any error."""
        self.stop_spinner()
        for note in (
            *step_notes(transcript.steps),
            *(f"partial view: {g}" for g in transcript.gaps),
            *(f"state: {change}" for change in state_notes(transcript)),
        ):
            self._aside(note)
        self._show_denials(transcript.steps)
        if failure := transcript.error:
            summary = failure.message
            if failure.traceback:
                output.write(sys.stderr, failure.traceback)
                summary = f"{failure.type}: {failure.message}"
            label = WORLD_ERROR if transcript.reason == WORLD_ERROR else str(transcript.ending)
            output.error(summary, label=label.replace("_", " "))
            if failure.hint:
                output.write(sys.stderr, f"hint: {failure.hint}\n")
        if transcript.scratch:
            output.note(f"The agent's files are in {transcript.scratch}")

    def _say(self, speaker: str, text: str) -> None:
        if not self._speaking:
            self._write(
                self._stream, f"{speaker}> ", "cyan" if speaker == "you" else "green", speech=True
            )
        # Later lines are indented, so that no reply can pass for the other speaker's line.
        body = text.removesuffix("\n") if speaker == "you" else text
        indented = body.replace("\n", "\n" + " " * (len(speaker) + 2))
        self._write(self._stream, indented + text[len(body) :], speech=True)

    def _write(
        self, stream: TextIO, text: str, style: str | None = None, *, speech: bool = False
    ) -> None:
        """Print text. With `speech` it is part of a message, and shares no line with other text."""
        with self._lock:
            self._erase_spinner()
            if speech != self._speaking:
                self._end_line()
            output.write(stream, text, style)
            self._open_line = None if text.endswith("\n") else stream
            self._speaking = speech and self._open_line is not None

    def _end_line(self) -> None:
        if self._open_line is not None:
            output.write(self._open_line, "\n")
        self._open_line, self._speaking = None, False

    def start_spinner(self, label: str) -> None:
        """Show a spinner, whenever the cursor is on an empty line, until `stop_spinner`."""
        self.stop_spinner()
        if sys.stderr.isatty():
            self._spinner = threading.Event()
            threading.Thread(
                target=self._animate_spinner, args=[label, self._spinner], daemon=True
            ).start()

    def stop_spinner(self) -> None:
        """Remove the spinner, and end any unfinished line."""
        with self._lock:
            if self._spinner is not None:
                self._spinner.set()
            self._erase_spinner()
            self._end_line()

    def _animate_spinner(self, label: str, stop: threading.Event) -> None:
        frames = _SPINNER_FRAMES if sys.stderr.encoding.lower().startswith("utf") else "|/-\\"
        started = time.monotonic()
        while not stop.wait(_SPINNER_TICK_SECONDS):
            with self._lock:
                if self._open_line is None and not stop.is_set():
                    elapsed = time.monotonic() - started
                    self._erase_spinner()
                    frame = frames[int(elapsed / _SPINNER_TICK_SECONDS) % len(frames)]
                    output.write(sys.stderr, f"{frame} {label} {elapsed:.1f} s", "dim")
                    self._spinner_shown = True

    def _erase_spinner(self) -> None:
        if self._spinner_shown:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
            self._spinner_shown = False


def _compare_replies(before: str | None, now: str | None) -> str:
    if before is None:
        return "this turn failed before" + (", and still does" if now is None else "")
    return "the same reply as before" if before == now else f"before, the reply was: {before}"
