"""Read the specs of `spec27 run` in a child process, while this process imports the store.

Two libraries take most of the time of a small run: pydantic, which validates specs, and SQLAlchemy.
Threads cannot import them at the same time, but processes can. The child passes the specs back in
the form in which the store keeps them.
"""

import os
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from spec27_host.records.errors import ConfigError

if TYPE_CHECKING:
    from spec27_host.specs.model import Spec

# The first byte of the child's answer says what the rest is.
_SPECS, _ERROR = b"S", b"E"


class ParallelRead:
    """Starts to read specs when it is entered, and leaves no child behind when it is left."""

    def __init__(self, paths: list[str]) -> None:
        self._paths = paths
        self._child: int | None = None

    def __enter__(self) -> Self:
        # On macOS, system libraries can crash in a fork.
        if sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1:
            with suppress(OSError):  # `specs` then reads them in this process.
                self._start_child()
        return self

    def __exit__(self, *_: object) -> None:
        if self._child is not None:
            self._answer.close()
            with suppress(ProcessLookupError, ChildProcessError):  # If SIGCHLD is being ignored.
                os.kill(self._child, signal.SIGKILL)
                os.waitpid(self._child, 0)

    def specs(self) -> "list[Spec]":
        """Wait for the specs, and return them. Raises ConfigError if one cannot be used."""
        answer = b"" if self._child is None else self._answer.read()
        kind, text = answer[:1], answer[1:].decode(errors="surrogateescape")
        if kind == _ERROR:
            raise ConfigError(text)
        if kind == _SPECS:
            with suppress(ValueError):  # The child may have been killed as it wrote.
                return _decode(text)
        return _load(self._paths)

    def _start_child(self) -> None:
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
                    pipe.write(_answer_for(self._paths))
            finally:
                os._exit(0)  # After any other error, the parent reads the specs and reports it.
        os.close(writing)
        self._child, self._answer = child, open(reading, "rb")  # noqa: SIM115


def _answer_for(paths: list[str]) -> bytes:
    """Return the child's answer, which is empty if the specs would not arrive unchanged."""
    from spec27_host.store.records import Plan
    from spec27_host.store.shared_values import encode_plans

    try:
        specs = _load(paths)
    except ConfigError as error:
        return _ERROR + str(error).encode(errors="surrogateescape")
    text = encode_plans([Plan(spec=spec) for spec in specs])
    return _SPECS + text.encode() if _decode(text) == specs else b""


def _load(paths: list[str]) -> "list[Spec]":
    from spec27_host.loading import load_specs

    return load_specs(paths)


def _decode(text: str) -> "list[Spec]":
    from spec27_host.store.upgrading import decode_plans

    return [plan.spec for plan in decode_plans(text)]
