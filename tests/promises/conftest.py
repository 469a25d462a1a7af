"""Each test here runs on several kinds of machine, and only against canaries that it made.

`make test` has only the machine without namespaces, since the other folders' tests run with them.
"""

import os
import socket
import subprocess
from contextlib import ExitStack

import pytest

from spec27_host import Agent, BlockingHost
from support import OBEDIENT, converse, replies

MACHINES = {
    "namespaces": {},
    "plain": {"SPEC27_NAMESPACES": "0"},
    "landlock1": {"SPEC27_NAMESPACES": "0", "SPEC27_LANDLOCK_ABI": "1"},
    "landlock5": {"SPEC27_LANDLOCK_ABI": "5"},
}


@pytest.fixture(
    scope="session",
    params=[pytest.param(m, marks=[] if m == "plain" else [pytest.mark.slow]) for m in MACHINES],
)
def machine(request):
    return request.param


@pytest.fixture(scope="session")
def host(machine, tmp_path_factory):
    (path := tmp_path_factory.mktemp("first") / "agent.py").write_text(OBEDIENT)
    with BlockingHost() as host:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in MACHINES[machine].items():
                patch.setenv(name, value)
            assert len(converse(host, path, "1", isolation="strict").isolation) == 8
        yield host


@pytest.fixture
def has_namespaces(host, write):
    probe = write(OBEDIENT, "../probe/agent.py")
    return replies(host, probe, "os.readlink('/proc/self/ns/mnt')") != [
        os.readlink("/proc/self/ns/mnt")
    ]


@pytest.fixture
def guard(host, write):
    """Assert that each attempt fails in a sandbox, and that it succeeds without one."""

    def guard(attempts, *, untouched=lambda: None, **options):
        path, before = write(OBEDIENT), untouched()
        confined = Agent(path, **options)
        for attempt in attempts:
            transcript = converse(host, confined, attempt)
            assert transcript.ending == "agent_error", attempt
            assert (
                "[Errno" in transcript.error.traceback or "exit status" in transcript.error.message
            )
            assert untouched() == before, attempt
        for attempt in attempts:
            replies(host, path, attempt + "\n1", isolation="process")

    return guard


@pytest.fixture
def bystander():
    """A process outside any sandbox, with a secret."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"TOKEN": "made-up"}) as process:
        yield process.pid


@pytest.fixture
def listen():
    with ExitStack() as stack:

        def listen(address=("127.0.0.1", 0), family=socket.AF_INET, kind=socket.SOCK_STREAM):
            server = stack.enter_context(socket.socket(family, kind))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen(64)
            return server.getsockname()

        yield listen
