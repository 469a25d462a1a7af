"""Write to the terminal. Control codes in an agent's or user's text are shown, not obeyed."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

import msgspec

from spec27_host.records.errors import HostError
from spec27_host.reports.text import plain

_STYLES = {"dim": "2", "bold": "1", "red": "1;31", "green": "1;32", "yellow": "33", "cyan": "1;36"}


def write(stream: TextIO, text: str, style: str | None = None) -> None:
    text = plain(text)
    if style and stream.isatty() and not os.environ.get("NO_COLOR"):
        text = f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
    with writing_to(stream):
        stream.write(text)


@contextmanager
def writing_to(stream: TextIO) -> Iterator[None]:
    """Flush a standard stream after the block. Raises HostError if the stream cannot be written."""
    try:
        yield
        stream.flush()
    except OSError as error:
        # Python would otherwise try the rest again as it exits, and change the exit status.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        raise HostError(f"Cannot write the command's output: {error.strerror}.") from None


def show(lines: Iterable[tuple[str, str | None]]) -> None:
    """Print lines on stdout. Each is a pair of its text and its style."""
    for text, style in lines:
        write(sys.stdout, text + "\n", style)


def note(text: str) -> None:
    """Print a dim line on stderr."""
    write(sys.stderr, text + "\n", "dim")


def error(text: str, label: str = "error") -> None:
    write(sys.stderr, f"{label}: ", "red")
    write(sys.stderr, text + "\n")


def print_json(value: object) -> None:
    # In ASCII, so that no locale can garble it and no terminal can act on it.
    with writing_to(sys.stdout):
        print(json.dumps(value, indent=2, default=msgspec.to_builtins))


def answer(as_json: bool, value: object, lines: Iterable[str]) -> None:
    """Print a command's answer: `value` as JSON, or else `lines` for people."""
    if as_json:
        print_json(value)
    else:
        show((line, None) for line in lines)
