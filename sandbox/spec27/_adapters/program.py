"""Start an agent's command, pass on what it prints, and describe its end."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress
from typing import Any

from spec27 import _channel
from spec27._adapters.command_work import CommandWork
from spec27._children import questions

_MAX_QUOTED_BYTES = 3000
_STACK_LINE = re.compile(rb"^ +at .*\n", re.M)  # These would crowd out the error's own words.
_MARGIN_SECONDS = 0.3  # Before the host's deadline, to say what the program was doing.


class ProgramError(Exception):
    """The command has exited, or is not ready in time."""

    hides_traceback = True

    def __init__(self, message: str, exit_status: int | None = None) -> None:
        super().__init__(message)
        self.exit_status = exit_status


class Program:
    """A running command. A stream that is not given goes to `log_pipe`, which `drain` reads."""

    def __init__(self, settings: dict[str, Any], env: dict[str, str], **streams: int) -> None:
        self.ready_by = deadline_for(_channel.settings["load_timeout"])
        self.log_pipe, output = os.pipe()
        os.set_blocking(self.log_pipe, False)
        self.is_log_open = True
        self._printed = b""
        self._lock = threading.Lock()
        env = env | _channel.share_clock()
        self.work = CommandWork()
        if _channel.settings["awaits_late_work"]:
            env[questions.VARIABLE] = self.work.questions.folder
        given: dict[str, Any] = {"stdout": output, "stderr": output, **streams}
        try:
            self._process = subprocess.Popen(settings["command"], env=env | os.environ, **given)
        except OSError as error:
            raise ProgramError(
                f"Cannot start {settings['command'][0]}: {error.strerror}. Check the command, "
                "which runs in the agent's root."
            ) from error
        finally:
            os.close(output)
        self.pid = self._process.pid

    def read_log(self) -> bytes:
        """Return what has come through the pipe since the last call."""
        data = b""
        with suppress(BlockingIOError):
            while len(data) < 2**20 and self.is_log_open:
                data += (more := os.read(self.log_pipe, 65536))
                self.is_log_open = bool(more)
        return data

    def drain(self) -> None:
        with self._lock:
            self.log(self.read_log())

    def log(self, data: bytes) -> None:
        """Add to the conversation's logs, and keep the end for an error to quote."""
        self._printed = _STACK_LINE.sub(b"", self._printed + data)[-_MAX_QUOTED_BYTES:]
        while data:
            data = data[os.write(2, data) :]

    def has_exited(self, within: float = 0) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(within)
        return self._process.returncode is not None

    def error(self, problem: str = "") -> ProgramError:
        """Return the error for a program that has exited, or else for this `problem`."""
        self.drain()
        if (status := self._process.returncode) is not None:
            problem = f"exited with status {status}."
            if status < 0:
                problem, status = f"was killed: {signal.strsignal(-status)}.", 128 - status
        printed = self._printed
        if len(printed) == _MAX_QUOTED_BYTES:  # Half of a secret would not be masked.
            printed = printed.partition(b"\n")[2]
        text = printed.decode(errors="replace").strip()
        quoted = f"It printed:\n{text}" if text else "It printed nothing."
        return ProgramError(f"The command {problem} {quoted}", status)


def deadline_for(seconds: float) -> float:
    """Return the moment just before the host ends a call that may take this long."""
    return time.monotonic() + max(seconds - _MARGIN_SECONDS, 0.7 * seconds)
