"""Talk to a command that chats on its standard streams.

Its input and output are a terminal, since most programs hold back what they print to a pipe.
"""

from __future__ import annotations

import os
import re
import select
import termios
import time
import tty
from contextlib import suppress
from typing import Any

from spec27 import _channel
from spec27._adapters.command_work import processes_of_the_command
from spec27._adapters.program import Program, deadline_for
from spec27._link import Link

_WAITING_MARK = b"\x1b]spec27;waiting\x07"  # `_children/idle.cjs` prints this.
_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[()].|.)")
_LIKE_A_PROMPT = re.compile(r"[>:?$#\u00bb\u203a\u276f\u279c]$")
_VARIABLES = {"TERM": "dumb", "NO_COLOR": "1", "COLUMNS": "1000", "LINES": "1000"}
_POLL_SECONDS = 0.005
# How long a program must be silent before its turn is over, if there is some doubt or much.
_BRIEFLY, _FOR_A_WHILE, _FOR_LONG = 0.1, 0.5, 2.0


class Terminal:
    """Starts the command, and waits until it is ready for the first message."""

    def __init__(self, settings: dict[str, Any]) -> None:
        assert _channel.descriptor is not None
        link = Link(_channel.descriptor, blocking=True, takes_descriptors=True)
        link.receive()
        self._master, stdin, stdout, self._probe = link.take_descriptors()
        link.close()
        tty.setraw(stdin)  # No echo, no limit on a line's length, and no special characters.
        mode = termios.tcgetattr(stdin)
        mode[tty.LFLAG] |= termios.ISIG  # So that a line editor's raw mode is not the same as ours.
        termios.tcsetattr(stdin, termios.TCSANOW, mode)
        os.set_blocking(self._master, False)
        self._plain_mode = termios.tcgetattr(stdin)
        env = _VARIABLES | {"SPEC27_TERMINAL": "1"}
        self._program = Program(settings, env, stdin=stdin, stdout=stdout)
        self._prompt = (settings["prompt"] or "").strip()
        self._output = bytearray()
        self._last_error_line = b""
        """The unfinished line of its standard error, where Python's `input` puts its prompt."""
        self._unsent = b""
        self._has_said_that_it_waits = self._was_seen_waiting = self._reads_ahead = False
        self._program.work.is_idle = self._is_idle
        self._wait_until_ready()
        self._program.work.note_load()

    def _wait_until_ready(self) -> None:
        if not self._wait(self._program.ready_by, is_starting=True):
            self._program.log(bytes(self._output) + self._last_error_line)
            wanted = f"print its prompt, {self._prompt}," if self._prompt else "wait for input"
            raise self._program.error(
                f"did not {wanted} in time. Give the text that it prints before each message as "
                "`prompt`, or the `url` that it serves, or raise --load-timeout."
            )
        self._prompt = self._prompt or next(filter(None, self._last_lines()), "")
        if greeting := self._take_output():
            self._program.log(f"{greeting}\n".encode())

    def send(self, input: str) -> str:
        # A line break would end the message, and a line editor takes other controls for keys.
        line = re.sub(r"\r\n|[\x00-\x1f\x7f]", " ", input)
        self._read()
        earlier = self._take_output()
        is_echoed = termios.tcgetattr(self._probe) != self._plain_mode  # By its own line editor.
        self._unsent, self._has_said_that_it_waits = f"{line}\n".encode(errors="replace"), False
        if not self._wait(deadline_for(_channel.settings["timeout"])):
            self._program.log(bytes(self._output))  # The host is about to end the turn.
            self._wait(float("inf"))
        self._program.work.note_reply()
        reply = self._take_output()
        if is_echoed and reply.startswith(f"{line.strip()}\n"):
            reply = reply.partition("\n")[2].strip()
        return f"{earlier}\n{reply}" if earlier else reply

    def _wait(self, deadline: float, *, is_starting: bool = False) -> bool:
        """Wait for a turn's end, or return False at the deadline. Raises if the program exits."""
        program, quiet_since, waiting_since = self._program, time.monotonic(), None
        while (now := time.monotonic()) < deadline:
            watched = [self._master, *[program.log_pipe] * program.is_log_open]
            select.select(watched, [self._master] * bool(self._unsent), [], _POLL_SECONDS)
            with suppress(BlockingIOError):
                self._unsent = self._unsent[os.write(self._master, self._unsent) :]
            has_exited, is_waiting = program.has_exited(), self._is_waiting()
            if self._read() or self._unsent:
                # If it prints long after it began to read, one thread reads while another works.
                self._reads_ahead |= waiting_since is not None and now - waiting_since > _BRIEFLY
                quiet_since = time.monotonic()
            if has_exited:
                program.log(bytes(self._output) + self._last_error_line)
                raise program.error()
            waiting_since = (waiting_since or now) if is_waiting else None
            self._was_seen_waiting |= is_waiting
            if time.monotonic() - quiet_since >= self._silence_needed(is_waiting, is_starting):
                return True
        return False

    def _silence_needed(self, is_waiting: bool, is_starting: bool) -> float:
        """Return how long the program must have been silent, as things stand, to have finished."""
        if self._unsent:
            return float("inf")
        lines = self._last_lines()
        if self._prompt and any(line.endswith(self._prompt) for line in lines):
            return 0 if is_waiting else _FOR_LONG if self._was_seen_waiting else _BRIEFLY
        if not is_waiting:
            is_asking = is_starting and not self._prompt and any(map(_LIKE_A_PROMPT.search, lines))
            return _FOR_LONG if is_asking else float("inf")
        if is_starting:
            return 0 if any(lines) and not self._prompt else _BRIEFLY
        has_output = bool(self._output.strip() or any(lines))
        if self._has_said_that_it_waits or self._has_one_thread():
            return 0 if has_output and not self._prompt else _FOR_A_WHILE
        if not has_output:
            return float("inf")
        return _FOR_LONG if self._prompt or self._reads_ahead else _FOR_A_WHILE

    def _is_waiting(self) -> bool:
        """Whether the program has read all of its input, and is blocked on more."""
        if self._has_said_that_it_waits:
            return True
        if self._unsent or select.select([self._probe], [], [], 0)[0]:
            return False
        try:  # Linux lets one reader of a terminal wait at a time, and turns any other away.
            os.read(self._probe, 0)
        except BlockingIOError:
            return True
        return False

    def _is_idle(self) -> bool:
        return self._has_said_that_it_waits or (self._is_waiting() and self._has_one_thread())

    def _has_one_thread(self) -> bool:
        """Whether the command has just one thread in all, which cannot both read and work."""
        processes = processes_of_the_command()
        threads = -len(self._program.work.questions.answerers_among(processes))  # Those are ours.
        for pid in processes:
            with suppress(OSError):
                threads += os.stat(f"/proc/{pid}/task").st_nlink - 2
        return threads == 1

    def _read(self) -> bool:
        """Collect what the program has printed, and return whether there was anything."""
        data = b""
        with suppress(BlockingIOError):
            while len(data) < 2**20:
                data += os.read(self._master, 65536)
        self._output += data
        if _WAITING_MARK in self._output[-len(data) - len(_WAITING_MARK) :]:
            self._output = self._output.replace(_WAITING_MARK, b"")
            self._has_said_that_it_waits = True
        errors = self._program.read_log()
        lines, end, self._last_error_line = (self._last_error_line + errors).rpartition(b"\n")
        self._program.log(lines + end)
        return bool(data or (errors and self._last_error_line))

    def _last_lines(self) -> list[str]:
        """Return the unfinished line of each stream, or a last line that is only the prompt."""
        *whole, unfinished = _as_shown(self._output[-4096:]).split("\n")
        if not unfinished and whole[-1:] == [self._prompt]:
            unfinished = self._prompt
        return [unfinished.strip(), _as_shown(self._last_error_line[-4096:]).strip()]

    def _take_output(self) -> str:
        """Return and clear the output, without the prompt at its end."""
        question = _as_shown(self._last_error_line).strip()
        text = _as_shown(self._output).strip()
        if not (self._prompt and question.endswith(self._prompt)):
            text = f"{text}\n{question}".strip().removesuffix(self._prompt)
        self._output.clear()
        self._last_error_line = b""
        return text.strip()


def _as_shown(data: bytes | bytearray) -> str:
    """Return what a terminal would end up showing. A carriage return starts a line over."""
    lines = _ESCAPE.sub("", data.decode(errors="replace")).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2].rstrip() for line in lines)
