"""Where `spec27 try` gets the user's lines: its flags, a keyboard or a pipe."""

import codecs
import io
import sys
from collections.abc import Awaitable, Callable, Iterator

from spec27_host.cli import output
from spec27_host.threads import in_daemon_thread

_LONGEST_COMMAND = 2**16

NextLine = Callable[[], Awaitable[str | None]]
"""Gives None when there are no more. Raises Interrupted at Ctrl-C."""


class Interrupted(Exception):
    """Ctrl-C was typed at an empty prompt."""


def given(script: list[str]) -> NextLine:
    lines = iter(script)

    async def next_line() -> str | None:
        return next(lines, None)

    return next_line


def typed(prompt: str = "you> ", first: str = "") -> NextLine:
    """`first` is text that the first line starts out with."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    session: PromptSession[str] = PromptSession(output=create_output(sys.stderr))

    async def next_line() -> str | None:
        nonlocal first
        line = ""
        while not line.strip():
            default, first = first, ""
            try:
                line = await session.prompt_async(
                    [("ansicyan bold", prompt)], default=default, handle_sigint=False
                )
            except EOFError:
                return None
            except KeyboardInterrupt:
                if not session.default_buffer.text:  # Otherwise, as in a shell, it drops the line.
                    raise Interrupted from None
        return line

    return next_line


def piped(longest: int) -> NextLine:
    """One message a line, as each arrives. A line past `longest` is cut just past it."""
    lines = _piped_lines(longest)
    return lambda: in_daemon_thread(lambda: next(lines, None))


def _piped_lines(longest: int) -> Iterator[str]:
    if sys.stdin is None:
        return
    # Not through sys.stdin, whose lock a daemon thread must not hold at the exit.
    source = io.BufferedReader(io.FileIO(0, closefd=False))
    wide = source.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    lines = io.TextIOWrapper(source, "utf-16" if wide else "utf-8-sig", errors="replace")
    while line := lines.readline(longest + 1):
        if line.strip():
            yield line.removesuffix("\n")


def for_the_debugger(piped_messages: NextLine | None) -> NextLine:
    """pdb's commands: from the keyboard, or else from the pipe, which may hold the messages too."""
    is_typed = sys.stdin is not None and sys.stdin.isatty()
    lines = piped_messages

    async def next_command() -> str | None:
        nonlocal lines
        lines = lines or (typed("(Pdb) ") if is_typed else piped(_LONGEST_COMMAND))
        try:
            command = await lines()
        except Interrupted:
            return "quit"
        if not is_typed and command is not None:
            output.note(f"(Pdb) {command}")
        return command

    return next_command
