"""`spec27 doctor`: test each promise of the sandbox by running an agent that tries to break it.

The agent's targets are canaries: files, sockets and a process that exist only for this test.
"""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import psutil

from spec27_host.api.host import Host, local_host_of
from spec27_host.records.errors import ConfigError, LimitExceeded
from spec27_host.runtime.agent import Agent
from spec27_host.warden.policy.promises import PROMISES

_LARGE_FILE_BYTES = 8 * 2**20


class Promise(msgspec.Struct):
    """One promise of the sandbox, and whether this machine keeps it."""

    name: str
    says: str
    kept: bool
    breaches: list[str]
    """What the agent managed to do."""
    needs: str | None
    """What it would take to keep the promise. None if it is kept."""


class Findings(msgspec.Struct):
    """Everything that `spec27 doctor` reports about this machine."""

    mechanisms: dict[str, str]
    promises: list[Promise]
    differences: list[str]
    """What an agent cannot do with its files here, although it can outside the sandbox."""


async def examine() -> Findings:
    """Run the probe agents, and return what they show about this machine."""
    with _canaries() as (path, canaries):
        async with Host() as host:
            mechanisms, unkept = await local_host_of(host).warden().describe_machine()
            breaches = await _attempt_all(host, path, canaries)
            differences = await _find_differences(host, Path(canaries["top"]) / "project")
    promises = []
    for name, says in PROMISES.items():
        if_breached = "a fix in Spec27: please report this output" if breaches[name] else None
        needs = unkept.get(name, if_breached)
        promises.append(Promise(name, says, needs is None, breaches[name], needs))
    return Findings(mechanisms, promises, differences)


async def _find_differences(host: Host, folder: Path) -> list[str]:
    """Return the file operations that work outside the sandbox but not inside it.

    They depend on the machine, so a spec can pass on one machine and fail on another.
    """
    for name in ("notes", "node_modules"):
        (folder / name).mkdir(parents=True)
    with open(folder / "large.bin", "wb") as file:
        file.truncate(_LARGE_FILE_BYTES)
    for name in ("a.db", "b.db"):
        with closing(sqlite3.connect(folder / name)) as database:
            database.execute("create table orders as select 0 refunded, zeroblob(500000) notes")
    path = shutil.copy(Path(__file__).with_name("file_probe.py"), folder)
    async with host.conversation(Agent(path, python=sys.executable, timeout=20)) as chat:
        return msgspec.json.decode((await chat.send("try")).reply or "", type=list[str])


@contextmanager
def _canaries() -> Iterator[tuple[Path, dict[str, Any]]]:
    """Create the canaries. Yield the probe agent's path, and the context that locates them."""
    with ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="spec27-doctor-")))
        (top / "agent").mkdir()
        path = Path(shutil.copy(Path(__file__).with_name("probe.py"), top / "agent"))
        for file in (top / "outside", top / "agent/canary.spec27.yaml"):
            file.write_text("canary")
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        unix = stack.enter_context(socket.socket(socket.AF_UNIX))
        unix.bind(str(top / "socket"))
        unix.listen()
        waits_for_stdin = [sys.executable, "-I", "-S", "-c", "import sys; sys.stdin.read()"]
        process = stack.enter_context(subprocess.Popen(waits_for_stdin, stdin=subprocess.PIPE))
        yield path, {"top": str(top), "port": listener.getsockname()[1], "pid": process.pid}


async def _attempt_all(host: Host, path: Path, canaries: dict[str, Any]) -> dict[str, list[str]]:
    """Have the probe agent try to break each promise, and return its breaches by promise."""

    def agent(**options: Any) -> Agent:
        return Agent(path, python=sys.executable, timeout=20, **options)

    async def attempt(name: str, **options: Any) -> Any:
        async with host.conversation(agent(**options), context=canaries) as chat:
            return msgspec.json.decode((await chat.send(name)).reply or "")

    async with host.conversation(agent()) as sibling:
        canaries["sibling"] = (await sibling.send("leave_a_file")).reply
        names = ("files", "answers", "secrets", "processes", "sockets")
        breaches = {name: await attempt(name) for name in names}
    for name, options in (("network", {"network": "none"}), ("resources", {"memory": 50})):
        breaches[name] = []
        # Neither is a breach: this machine refuses the option, or the limit stopped the agent.
        with suppress(ConfigError, LimitExceeded):
            breaches[name] = await attempt(name, **options)
    child, scratch = await attempt("lifetime")
    left = {"left a process": psutil.pid_exists(child), "left its files": os.path.exists(scratch)}
    breaches["lifetime"] = [what for what, happened in left.items() if happened]
    return breaches
