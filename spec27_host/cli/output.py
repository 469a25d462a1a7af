"""Write to the terminal. Control codes in an agent's or user's text are shown, not obeyed."""

import json
import os
import sys
from collections.abc import Iterable
from typing import TextIO

from spec27_host.reports.text import plain

_STYLES = {"dim": "2", "bold": "1", "red": "1;31", "green": "1;32", "yellow": "33", "cyan": "1;36"}


def write(stream: TextIO, text: str, style: str | None = None) -> None:
    text = plain(text)
    if style and stream.isatty() and not os.environ.get("NO_COLOR"):
        text = f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
    stream.write(text)
    stream.flush()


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
    print(json.dumps(value, indent=2), flush=True)
