"""Helpers that are not fixtures."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from spec27._confine import seccomp
from spec27_host import Agent, AgentError
from spec27_host.warden.policy import syscall_numbers

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "spec27_host"]

ECHO = "def process(input):\n    return input\n"
COUNTER = """
turns = 0

def process(input):
    global turns
    turns += 1
    return f"{turns}: {input}"
"""
# Runs each message as Python, and answers with its last expression.
OBEDIENT = """
import ast, json, os, signal, socket, subprocess, sys, time

def process(input):
    body = ast.parse(input).body
    last = body.pop() if isinstance(body[-1], ast.Expr) else None
    exec(compile(ast.Module(body, []), "<message>", "exec"), globals())
    return last and eval(compile(ast.Expression(last.value), "<message>", "eval"), globals())
"""


def converse(host, agent, *messages, **options):
    """The transcript of a whole conversation, however it ends."""
    agent = agent if isinstance(agent, Agent) else Agent(agent, **options)
    try:
        with host.conversation(agent) as chat:
            for message in messages or ["hi"]:
                chat.send(message)
    except AgentError as error:
        return error.transcript
    return chat.transcript


def replies(host, agent, *messages, **options):
    transcript = converse(host, agent, *messages, **options)
    assert transcript.error is None, (transcript.error, transcript.logs)
    return [turn.reply for turn in transcript.turns]


def spec27(*arguments, input=b"", env=None, cwd=None):
    """Run the command. Its output is decoded, and never holds a traceback of ours."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=input.encode() if isinstance(input, str) else input,
        capture_output=True,
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=150,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "spec27_host/" not in done.stderr, done.stderr
    return done


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def reserved_port():
    """A port that the kernel gives to nobody else, and on which a server can still listen."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


OBEDIENT_JS = """
import fs from "node:fs";
import net from "node:net";
import child_process from "node:child_process";
export default (input) => eval(input);
"""
_node = subprocess.getoutput("node --version") if shutil.which("node") else ""
needs_node = pytest.mark.skipif(_node < "v20", reason="Node.js 20 is not installed")


def verdicts(run):
    return [conversation["verdict"] for conversation in run["conversations"]]


def reasons(run):
    """For each conversation, the reasons of its checks that did not pass."""
    return [
        " ".join(check["reason"] for check in conversation["checks"] if not check["passed"])
        for conversation in run["conversations"]
    ]


def as_json(*arguments, status=0, **options):
    """Run the command with --json, check its exit status, and return what it printed."""
    done = spec27(*arguments, "--json", **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


WITHOUT = """
import os, struct, sys
from spec27._confine import libc, seccomp
number, error = map(int, sys.argv[1:3])
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50000 | error), (6, 0, 0, 0x7FFF0000)]
libc.prctl(38, 1)
seccomp.install(b"".join(struct.pack("HBBI", *step) for step in steps), False)
os.execv(sys.executable, [sys.executable, "-m", "spec27_host", *sys.argv[3:]])
"""
CALLS = syscall_numbers.numbers() | {"landlock": 444, "pidfd_open": 434}
CALLS["seccomp"] = seccomp._SECCOMP[os.uname().machine]


def without(call, error, *arguments):
    """Run the command on a machine that lacks a system call, made by a real filter."""
    command = [sys.executable, "-c", WITHOUT, str(CALLS[call]), str(error), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def with_mounts(script, **options):
    """Run a shell script whose mounts nothing else sees."""
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    command = ["unshare", *user, "--mount", "sh", "-c", script]
    return subprocess.run(command, capture_output=True, text=True, timeout=150, **options)
