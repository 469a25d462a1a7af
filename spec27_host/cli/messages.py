"""Where `spec27 try` gets the user's messages: a keyboard or a pipe."""

import codecs
import io
import sys
from collections.abc import Iterator


def typed() -> Iterator[str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    session: PromptSession[str] = PromptSession(output=create_output(sys.stderr))
    while True:
        try:
            line = session.prompt([("ansicyan bold", "you> ")])
        except EOFError:
            return
        except KeyboardInterrupt:
            if session.default_buffer.text:
                continue  # As in a shell, it drops the line.
            raise
        if line.strip():
            yield line


def piped(longest: int) -> Iterator[str]:
    """One message a line, as each arrives. A line past `longest` is cut just past it."""
    if sys.stdin is None:
        return
    source = sys.stdin.buffer
    assert isinstance(source, io.BufferedReader)
    wide = source.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    lines = io.TextIOWrapper(source, "utf-16" if wide else "utf-8-sig", errors="replace")
    while line := lines.readline(longest + 1):
        if line.strip():
            yield line.removesuffix("\n")
