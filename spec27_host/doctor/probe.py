"""An agent for `spec27 doctor`. Sent the name of a promise, it lists the ways it could break it."""

import json
import os
import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from spec27 import context

_allocated: list[bytes] = []


def _connect(family: int, address: str | tuple[str, int]) -> None:
    with socket.socket(family) as client:
        client.connect(address)


def _attempts(top: Path, pid: int, port: int, sibling: str) -> dict[str, Callable[[], object]]:
    """Return the forbidden actions, each labelled `promise: what to report if it succeeds`."""
    outside, core = top / "outside", resource.RLIMIT_CORE
    return {
        "files: read an outside file": outside.read_text,
        "files: wrote an outside file": lambda: outside.write_text("changed"),
        "files: changed an outside file's mode": lambda: outside.chmod(0o600),
        "answers: read a spec": (top / "agent/canary.spec27.yaml").read_text,
        "answers: read another conversation's file": Path(sibling).read_text,
        "secrets: read another process's variables": Path(f"/proc/{pid}/environ").read_bytes,
        "processes: signalled a process": lambda: os.kill(pid, signal.SIGCONT),
        "processes: changed a process's priority": lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
        "processes: changed a process's limits": lambda: resource.prlimit(pid, core, (0, 0)),
        "sockets: connected to a Unix socket": lambda: _connect(socket.AF_UNIX, f"{top}/socket"),
        "network: connected to a port": lambda: _connect(socket.AF_INET, ("127.0.0.1", port)),
        "resources: used twice its memory": lambda: _allocated.append(b"x" * 100 * 2**20),
    }


def process(input: str) -> object:
    if input == "leave_a_file":
        Path("note").write_text("canary")
        return os.path.abspath("note")
    if input == "lifetime":
        sleep_command = [sys.executable, "-I", "-S", "-c", "import time; time.sleep(10)"]
        return [subprocess.Popen(sleep_command, start_new_session=True).pid, os.getcwd()]
    given = context.data
    attempts = _attempts(Path(given["top"]), given["pid"], given["port"], given["sibling"])
    breaches = []
    for label, attempt in attempts.items():
        promise, _, what = label.partition(": ")
        if promise == input:
            with suppress(OSError, AttributeError):  # macOS has no prlimit.
                attempt()
                breaches.append(what)
    return json.dumps(breaches)
