"""Where `spec27 try` gets the user's lines: its flags, a keyboard or a pipe."""

import io
import sys
from collections.abc import Awaitable, Callable, Iterator

from spec27_host.cli import output
from spec27_host.textfile import as_text
from spec27_host.threads import in_daemon_thread

_MAX_COMMAND_CHARACTERS = 2**16

NextLine = Callable[[], Awaitable[str | None]]
"""Returns the next line, or None when there are no more. Raises Interrupted at Ctrl-C."""


class Interrupted(Exception):
    """Ctrl-C was typed at an empty prompt."""


def from_script(script: list[str]) -> NextLine:
    lines = iter(script)

    async def next_line() -> str | None:
        return next(lines, None)

    return next_line


def from_keyboard(prompt: str = "you> ", first: str = "") -> NextLine:
    """Read lines at a prompt. The first line is filled in with `first`, for the user to edit."""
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


def from_pipe(max_characters: int) -> NextLine:
    """Read one message from each line of standard input, as it arrives.

    A line that exceeds `max_characters` is cut one character later, so that it is still too long to
    be sent.
    """
    lines = _piped_lines(max_characters)
    return lambda: in_daemon_thread(lambda: next(lines, None))


def _piped_lines(max_characters: int) -> Iterator[str]:
    if sys.stdin is None:
        return
    # Not through sys.stdin, whose lock a daemon thread must not hold at the exit.
    lines = as_text(io.BufferedReader(io.FileIO(0, closefd=False)), errors="replace")
    while line := lines.readline(max_characters + 1):
        if line.strip():
            yield line.removesuffix("\n")


def for_the_debugger(piped_messages: NextLine | None) -> NextLine:
    """Read pdb's commands from the keyboard, or else from the pipe.

    If the messages come from that pipe too, pass their reader as `piped_messages`.
    """
    is_typed = sys.stdin is not None and sys.stdin.isatty()
    lines = piped_messages

    async def next_command() -> str | None:
        nonlocal lines
        lines = lines or (
            from_keyboard("(Pdb) ") if is_typed else from_pipe(_MAX_COMMAND_CHARACTERS)
        )
        try:
            command = await lines()
        except Interrupted:
            return "quit"
        if not is_typed and command is not None:
            output.note(f"(Pdb) {command}")
        return command

    return next_command
