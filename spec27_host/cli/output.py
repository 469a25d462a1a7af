"""Write to the terminal. Whatever an agent or user wrote is shown, never obeyed."""

import json
import os
import re
import sys
from typing import TextIO

# Controls other than tab and newline, and the marks that reorder text on the screen.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_STYLES = {"dim": "2", "bold": "1", "red": "1;31", "green": "1;32", "cyan": "1;36"}


def plain(text: str) -> str:
    text = text.replace("\r\n", "\n")
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def write(stream: TextIO, text: str, style: str | None = None) -> None:
    text = plain(text)
    if style and stream.isatty() and not os.environ.get("NO_COLOR"):
        text = f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
    stream.write(text)
    stream.flush()


def note(text: str) -> None:
    write(sys.stderr, text + "\n", "dim")


def error(text: str, label: str = "error") -> None:
    write(sys.stderr, f"{label}: ", "red")
    write(sys.stderr, text + "\n")


def print_json(value: object) -> None:
    # In ASCII, so that no locale can garble it and no terminal can act on it.
    print(json.dumps(value, indent=2).replace("\x7f", "\\u007f"), flush=True)
