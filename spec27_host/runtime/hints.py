"""Remedies for errors that come of running in a sandbox, which the agent's error cannot name."""

import errno
import os
import re
import shlex
import shutil
import time

from spec27_host.runtime.agent import Agent, folder_of, interpreter_of
from spec27_host.runtime.environment import base_environment
from spec27_host.runtime.import_hints import for_import, hidden_module, source_of
from spec27_host.runtime.protocol import Lookup, Raised
from spec27_host.warden.policy.paths import SPEC_SUFFIXES, is_within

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
_RECENT = 600
_UV_CACHE = re.compile(r".*/archive-v\d+(?=/)")


def for_error(agent: Agent, error: Raised, given: set[str]) -> str | None:
    found = [
        _hidden_global(agent, error) if agent.node else _no_input(error),
        for_import(agent, error),
        _missing_variables(error, given),
    ]
    return " ".join(filter(None, found)) or None


def _hidden_global(agent: Agent, error: Raised) -> str | None:
    source = source_of(agent)
    hides = re.search(r"\b(function\*?|const|let|var)\s+\*?process\b", source)
    used = re.search(r"(?<![.\w])process\.(env|exit|cwd|argv|stdout|stderr|on|pid)\b", source)
    if hides and used and error.type in ("TypeError", "ReferenceError"):
        return f"A function named process hides Node's own. Write globalThis.{used[0]} instead."
    return None


def _missing_variables(error: Raised, given: set[str]) -> str | None:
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
        f"Add {flags} (or --env NAME=value for what is no secret)."
    )


def _no_input(error: Raised) -> str | None:
    if error.type == "BdbQuit":
        return "To debug, call breakpoint() in an interactive `spec27 try --isolation process`."
    if error.type == "EOFError" and "input(" in error.traceback:
        return (
            "An agent's standard input is empty: the user's message is the argument of process. "
            'Put any input() loop under `if __name__ == "__main__":`.'
        )
    return None


def for_refusal(address: str, port: int, lookup: Lookup | None) -> str:
    if not address:
        return "The sandbox refused to listen on a port. That needs --network open."
    target = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
    if lookup is not None and lookup.host != address:
        named = f"{lookup.host}:{lookup.port if lookup.port.isdigit() else 'PORT'}"
        if port == 53:
            return f"The sandbox refused to look up {lookup.host}. Add --allow-host {named}."
        if lookup.port == str(port):
            return (
                f"The sandbox refused a connection to {named} ({target}). Add --allow-host {named}."
            )
    return f"The sandbox refused a connection to {target}. Add --allow-host {target}."


def for_denial(agent: Agent, error: Raised, scratch: str, logs: str) -> str | None:
    """Explain an error that the sandbox is likely to have caused."""
    if any(number == errno.EXDEV for number, _ in error.os_errors):
        return "In the sandbox, this rename crosses file systems. Use shutil.move."
    absent = [path for number, path in error.os_errors if number == errno.ENOENT]
    for path in [*absent, *_PRINTED_ABSENCE.findall(logs)[-1:]]:
        if explanation := _absent_path(agent, error, path, scratch):
            return explanation
    denied = (errno.EACCES, errno.EPERM, errno.EROFS)
    paths = [path for number, path in error.os_errors if number in denied]
    line = error.message if agent.node else _last_line(error.traceback)
    if paths and ("SemLock" in line or "shm_open" in line or "/dev/shm" in paths[0]):
        return (
            "The sandbox withholds /dev/shm, which multiprocessing needs, because without user "
            "namespaces all conversations would share it. Use threads, or accept that with "
            "--allow-write /dev/shm."
        )
    for path in filter(None, paths):
        if explanation := _denied_path(agent, path, scratch, line):
            return explanation
    if paths and re.search(r"connect|socket|sendto|listen", line):
        if agent.network == "open":
            return (
                "The sandbox refuses the machine's Unix sockets. Use TCP, or --isolation process."
            )
        return (
            "The sandbox allows only TCP, to the hosts that --allow-host names, and none of the "
            "machine's Unix sockets. --network open allows the whole network."
        )
    if paths:
        return "The sandbox may have refused this. To find out, try --isolation process."
    if re.search("unable to open database file|readonly database", error.message):
        return (
            "The sandbox lets an agent write only to relative paths and its temporary folder. "
            "Use one of those, or --allow-write the database's folder."
        )
    # A child process can only print what it was refused.
    if script := _PRINTED_SCRIPT_DENIAL.search(logs):
        return _denied_path(agent, os.path.dirname(script[1]), scratch, "")
    if printed := _PRINTED_DENIAL.search(logs):
        return _denied_path(agent, printed[1] or printed[2], scratch, "")
    unresolved = any(number in (-2, -3) for number, _ in error.os_errors)
    if unresolved and agent.network != "open":
        return "The sandbox limits the network. Name the host with --allow-host HOST:PORT."
    return None


def _absent_path(agent: Agent, error: Raised, path: str, scratch: str) -> str | None:
    """Explain a file or program that exists outside the sandbox, and was not found inside."""
    if path.removeprefix(f"{scratch}/files/").startswith("../"):
        return (
            "In the sandbox, a relative path cannot climb out of the agent's folder. "
            "Build the path from __file__, and name its folder with --allow-read."
        )
    home = os.path.expanduser("~")
    real = home + path.removeprefix(f"{scratch}/tmp")
    if path.startswith(f"{scratch}/tmp/") and os.path.exists(real):
        real = os.path.realpath(real)
        is_allowed = any(is_within(real, str(place)) for place in agent.allow_read)
        read = "" if is_allowed else f" --allow-read {shlex.quote(real)}"
        return (
            "In the sandbox, HOME is an empty folder of the conversation's own. "
            f"To use {real}, add: --env HOME={shlex.quote(home)}{read}"
        )
    is_started = "_execute_child" in error.traceback or error.message.startswith("spawn")
    if is_started and path and "/" not in path and (program := shutil.which(path)):
        usual = agent.env.get("PATH") or base_environment(interpreter_of(agent))["PATH"]
        return (
            f"The sandbox has its own PATH, which does not lead to {program}. Add: "
            f"--env PATH={shlex.quote(f'{usual}:{os.path.dirname(program)}')} "
            f"--allow-read {shlex.quote(os.path.realpath(program))}"
        )
    return None


def _last_line(traceback: str) -> str:
    """The innermost frame of the first error in the chain, with its source."""
    first = re.split(r"\n\n(?:The above|During handling)", traceback)[0]
    frame = first.rpartition('  File "')[2].splitlines()
    return " ".join(frame[:2]).partition('"')[2]


def _denied_path(agent: Agent, path: str, scratch: str, line: str) -> str | None:
    folder = str(folder_of(agent))
    whole = os.path.normpath(os.path.join(folder, path.replace("\0", "")))
    if is_within(whole, folder):
        whole = os.path.realpath(whole)
    if is_within(whole, scratch):
        return None
    is_answer = whole.endswith(SPEC_SUFFIXES) or "/.spec27" in whole or "/spec27-scratch-" in whole
    if is_answer or any(is_within(whole, str(hidden)) for hidden in agent.hide):
        if whole.endswith(".py"):
            return hidden_module(whole)
        return f"The sandbox keeps {whole} from the agent: it holds answers or others' work."
    if "/site-packages/" in path and (cache := _UV_CACHE.match(os.path.realpath(whole))):
        return (
            "This environment's packages are links into uv's cache. To let the agent read them, "
            f"add: --allow-read {shlex.quote(cache[0])}"
        )
    if is_within(whole, "/proc"):
        return (
            f"The sandbox keeps {whole} from the agent. --allow-read /proc opens it, "
            "and with it every process's command line."
        )
    parent = shlex.quote(os.path.dirname(whole))
    write = f"--allow-write {parent}"
    read = f"--allow-read {shlex.quote(whole)}"
    if any(is_within(whole, str(place)) for place in agent.allow_write):
        return (
            f"The sandbox cannot open all of {parent}, if it also holds specs or results. "
            "Give the agent a folder of its own, with --allow-write."
        )
    readable = is_within(whole, folder) and not whole.startswith(folder + "/.")
    if readable and saved_since(whole, time.time() - _RECENT) and not _WRITES.search(line):
        return (
            f"The sandbox refused access to {whole}. If that was saved after the conversation "
            f"began, start a new one. To write there, use a relative path, or add {write}."
        )
    if readable or _WRITES.search(line):
        relative = "" if not os.path.isabs(path) else "use a relative path, or "
        return f"The sandbox refused access to {whole}. To write there, {relative}add {write}."
    return f"The sandbox refused access to {whole}. Add {read} to read it, or {write} to write."


def saved_since(path: str, moment: float) -> bool:
    """The sandbox's rules name a file's inode, and an editor's save makes a new one."""
    try:
        return os.stat(path).st_ctime > moment - 0.02  # File times lag by a clock tick.
    except (OSError, ValueError):
        return False
