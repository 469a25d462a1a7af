"""Remedies for errors that come of running in a sandbox, which the agent's error cannot name."""

import errno
import os
import re
import time

from spec27_host.records.transcript import DeniedStep
from spec27_host.runtime.agent import Agent, folder_of
from spec27_host.runtime.sessions import denials
from spec27_host.runtime.sessions.import_hints import for_import
from spec27_host.runtime.sessions.protocol import Raised
from spec27_host.runtime.source_code import text_of
from spec27_host.warden.policy.outputs import outputs_among
from spec27_host.warden.policy.paths import SPEC_SUFFIXES, is_within, outside_path

# Libraries look for these as a matter of course, and do well without them.
_ROUTINE = re.compile(
    r"_.*|PYTHON.*|LC_.*|XDG_.*|PYTEST_.*|.*COLOR.*|TERM.*|LANGUAGE|COLUMNS|LINES|USER|LOGNAME"
    r"|SHELL|PWD|TMP|TEMP|TMPDIR|HOME|PATH|EDITOR|PAGER|DISPLAY|CI|VIRTUAL_ENV|CONDA_.*"
    r"|NODE_.*|npm_.*|WATCH_.*|UNDICI_.*|DEBUG|TMUX"
    r"|PYDANTIC_DISABLE_PLUGINS"  # The `spec27` command sets this one for itself.
)
_WRITES = re.compile(r"""write|mkdir|makedirs|chmod|utime|unlink|remove|, ?["'][wax]""")
_PRINTED_DENIAL = re.compile(r"Permission denied: '(/[^']+)'|(/[^\s':]+)'?: Permission denied")
_PRINTED_SCRIPT_DENIAL = re.compile(r"can't open file '(/[^']+)': \[Errno 13\]")
_PRINTED_ABSENCE = re.compile(r"can't open file '([^']+)': \[Errno 2\]")
_RECENT_SECONDS = 600
_LOOKUP_ERRORS = (-2, -3)  # EAI_NONAME and EAI_AGAIN on Linux.
_DATABASE_ERROR = re.compile("unable to open database file|readonly database|disk I/O error")


def for_error(agent: Agent, error: Raised, given: set[str]) -> str | None:
    """Return a hint for an agent's error, if there is one. `given` names its variables."""
    found = [
        _hidden_global(agent, error) if agent.node else _no_input(error),
        for_import(agent, error),
        _missing_variables(error, given),
    ]
    return " ".join(filter(None, found)) or None


def for_refused_connection(error: Raised) -> str | None:
    """Return a hint if a connection was refused, which client libraries often do not say."""
    if error.failed_paths(errno.ECONNREFUSED):
        return (
            "A connection was refused, so a server that the agent calls is probably not running. "
            "To see its address, add --observe."
        )
    return None


def _hidden_global(agent: Agent, error: Raised) -> str | None:
    """Return a hint if a JavaScript agent's `process` function shadows Node's `process`."""
    source = text_of(agent.path)
    hides = re.search(r"\b(function\*?|const|let|var)\s+\*?process\b", source)
    used = re.search(r"(?<![.\w])process\.(env|exit|cwd|argv|stdout|stderr|on|pid)\b", source)
    if hides and used and error.type in ("TypeError", "ReferenceError"):
        return f"A function named process hides Node's own. Write globalThis.{used[0]} instead."
    return None


def _missing_variables(error: Raised, given: set[str]) -> str | None:
    """Return a hint if the agent looked for a variable that the host has and did not pass on."""
    if error.type in ("SyntaxError", "ModuleNotFoundError"):
        return None
    named = set(re.findall(r"\b[A-Z][A-Z0-9_]{2,}\b", error.message))
    looked_for = {name for name in error.missed_variables if not _ROUTINE.fullmatch(name)}
    # A library that copied the environment never looked the name up, but its message has it.
    wanted = looked_for | {name for name in named if "_" in name or name in error.missed_variables}
    withheld = sorted(name for name in wanted - given if os.environ.get(name))[:5]
    if not withheld:
        return None
    flags = " ".join(f"--secret {name}" for name in withheld)
    return (
        f"The agent looked for {', '.join(withheld)}, which is set here but was not passed to it. "
        f"Add {flags} (or --env NAME=value if the value is not secret)."
    )


def _no_input(error: Raised) -> str | None:
    """Return a hint if the agent tried to read its standard input, which is empty."""
    if error.type == "BdbQuit":
        return "To debug, call breakpoint() in an interactive `spec27 try --isolation process`."
    if error.type == "EOFError" and "input(" in error.traceback:
        return (
            "An agent's standard input is empty: the user's message is the argument of process. "
            'Put any input() loop under `if __name__ == "__main__":`.'
        )
    return None


def for_denial(
    agent: Agent, error: Raised, scratch: str, logs: str, observed: list[DeniedStep]
) -> str | None:
    """Explain an error that the sandbox is likely to have caused.

    `observed` is what the warden saw denied in this call. It does not see most reads.
    """
    if connections := [step for step in observed if step.action == "connect"]:
        return connections[-1].hint
    named = [path for _, path in error.os_errors if path]
    failed = {_real_path(agent, path, scratch) for path in named} | set(named)
    if causes := [step for step in observed if step.target in failed]:
        return causes[-1].hint
    if guess := _guess(agent, error, scratch, logs):
        return guess
    writes = [step for step in observed if step.action == "write"]
    return writes[-1].hint if writes and _DATABASE_ERROR.search(error.message) else None


def _real_path(agent: Agent, path: str, scratch: str) -> str:
    """Return where a path that the agent used would lead outside the sandbox."""
    folder = str(folder_of(agent))
    whole = os.path.join(folder, path.replace("\0", ""))
    return os.path.realpath(outside_path(whole, scratch, folder) or whole)


def _guess(agent: Agent, error: Raised, scratch: str, logs: str) -> str | None:
    """Infer a denial that the warden did not see, from the error and from what was printed."""
    if error.failed_paths(errno.EXDEV):
        return denials.NO_RENAME
    for path in [*error.failed_paths(errno.ENOENT), *_PRINTED_ABSENCE.findall(logs)[-1:]]:
        if explanation := _absent_path(agent, error, path, scratch):
            return explanation
    paths = error.failed_paths(errno.EACCES, errno.EPERM, errno.EROFS)
    line = error.message if agent.node else _last_line(error.traceback)
    if paths and ("SemLock" in line or "shm_open" in line or "/dev/shm" in paths[0]):
        return denials.NO_SHARED_MEMORY
    for path in filter(None, paths):
        if explanation := _denied_path(agent, path, scratch, line):
            return explanation
    if paths and re.search(r"connect|socket|sendto|listen", line):
        if agent.network == "open":
            return denials.NO_UNIX_SOCKETS
        return (
            "The sandbox allows only TCP, to the hosts that --allow-host names, and none of the "
            "machine's Unix sockets. --network open allows the whole network."
        )
    if paths:
        return "The sandbox may have refused this. To find out, try --isolation process."
    # A child process can only print what it was refused.
    if script := _PRINTED_SCRIPT_DENIAL.search(logs):
        return _denied_path(agent, os.path.dirname(script[1]), scratch, "")
    if printed := _PRINTED_DENIAL.search(logs):
        return _denied_path(agent, printed[1] or printed[2], scratch, "")
    if error.failed_paths(*_LOOKUP_ERRORS) and agent.network != "open":
        return "The sandbox limits the network. Name the host with --allow-host HOST:PORT."
    return None


def _absent_path(agent: Agent, error: Raised, path: str, scratch: str) -> str | None:
    """Explain a file or program that exists outside the sandbox, and was not found inside."""
    if path.startswith(f"{scratch}/tmp/"):
        real = os.path.expanduser("~") + path.removeprefix(f"{scratch}/tmp")
        return denials.for_home(agent, real) if os.path.exists(real) else None
    is_started = "_execute_child" in error.traceback or error.message.startswith("spawn")
    if is_started and "/" not in path:
        return denials.for_absent_program(agent, path)
    folder, real = str(folder_of(agent)), _real_path(agent, path, scratch)
    if not path or not os.path.exists(real):
        return None
    if not is_within(real, folder):
        return _denied_path(agent, real, scratch, "")
    top = os.path.relpath(real, folder).partition("/")[0]
    if _is_answer_file(agent, real):
        return denials.for_answer_file(agent, real)
    return denials.for_hidden(f"{folder}/{top}") if top.startswith(".") and top != "." else None


def _last_line(traceback: str) -> str:
    """Return the innermost frame of the first error in the chain, with its line of source."""
    first = re.split(r"\n\n(?:The above|During handling)", traceback)[0]
    frame = first.rpartition('  File "')[2].splitlines()
    return " ".join(frame[:2]).partition('"')[2]


def _is_answer_file(agent: Agent, path: str) -> bool:
    is_named_so = path.endswith(SPEC_SUFFIXES) or "/.spec27" in path or "/spec27-scratch-" in path
    is_hidden = any(is_within(path, str(hidden)) for hidden in agent.hide)
    is_an_output = bool(outputs_among([path]))
    return is_named_so or is_hidden or is_an_output or denials.belongs_to_a_service(agent, path)


def _denied_path(agent: Agent, path: str, scratch: str, line: str) -> str | None:
    """Return the hint for a path that the agent was denied.

    `line` is the source that failed, which may show whether the access was a write.
    """
    folder, real = str(folder_of(agent)), _real_path(agent, path, scratch)
    if is_within(real, scratch):
        return None
    if _is_answer_file(agent, real):
        return denials.for_answer_file(agent, real)
    if _WRITES.search(line) or is_within(real, "/dev/shm"):  # It is only ever used to write.
        return denials.for_write(agent, real)
    if is_within(real, folder) and not real.startswith(folder + "/."):
        if saved_since(real, time.time() - _RECENT_SECONDS):
            return (
                f"The sandbox refused access to {real}. If that was saved after the conversation "
                "began, start a new one."
            )
        return denials.for_write(agent, real)  # The agent may read its whole folder.
    return denials.for_read(agent, real)


def saved_since(path: str, moment: float) -> bool:
    """Whether a file has changed since a Unix time.

    The sandbox's rules name a file's inode, and an editor's save makes a new inode.
    """
    try:
        return os.stat(path).st_ctime > moment - 0.02  # File times lag by a clock tick.
    except (OSError, ValueError):
        return False
