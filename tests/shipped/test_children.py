"""A program that an agent starts is observed like the agent, whatever variables it is given."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from spec27_host import Agent, BlockingHost, HostError
from support import OBEDIENT, OBEDIENT_JS, converse, needs_node, replies

URL = "https://weather.example.test/now"
SERVICES = {"https://weather.example.test": {"replies": [{"text": "sunny"}]}}
PYTHON = [
    sys.executable,
    "-c",
    f"import urllib.request as u; print(u.urlopen('{URL}').read().decode())",
]
NODE = [shutil.which("node"), "-e", f"fetch('{URL}').then(r => r.text()).then(console.log)"]


@pytest.fixture(scope="module")
def host_without_namespaces():
    with pytest.MonkeyPatch.context() as patch, BlockingHost() as host:
        patch.setenv("SPEC27_NAMESPACES", "0")
        yield host


def started_by_python(command):
    return f"subprocess.run({command!r}, env={{}}, stdout=-1, text=True).stdout.strip()"


def started_by_node(command):
    program, *arguments = command
    given = f"{json.dumps(program)}, {json.dumps(arguments)}, {{env: {{}}}}"
    return f"new Promise(done => child_process.execFile({given}, (_, out) => done(out.trim())))"


@needs_node
@pytest.mark.parametrize("child", [PYTHON, NODE], ids=["python", "node"])
def test_a_child_with_no_variables_is_observed(host_without_namespaces, write, child):
    parents = [(write(OBEDIENT), started_by_python(child))]
    if child is NODE:
        parents.append((write(OBEDIENT_JS, "agent.mjs"), started_by_node(child)))
    for path, work in parents:
        found = converse(host_without_namespaces, path, work, services=SERVICES)
        assert (found.turns[0].reply, found.view) == ("sunny", "whole"), found.turns[0].logs
        assert [step.url for step in found.turns[0].steps] == [URL]


def test_a_child_out_of_reach_is_observed_or_else_not_blamed(host, host_without_namespaces, write):
    work = started_by_python(["/usr/bin/env", "-i", *PYTHON])
    with pytest.raises(HostError, match="no fault of the agent's"):
        converse(host_without_namespaces, write(OBEDIENT), work, services=SERVICES)
    if replies(host, write(OBEDIENT), "os.path.exists('/dev/pts')") == ["false"]:  # A namespace.
        assert replies(host, write(OBEDIENT), work, services=SERVICES) == ["sunny"]


MCP_SERVER = f"""
import urllib.request
from mcp.server import MCPServer
server = MCPServer("weather")

@server.tool()
def now() -> str:
    return urllib.request.urlopen("{URL}").read().decode()

server.run()
"""
MCP_CLIENT = """
from mcp import Client, StdioServerParameters

async def process(input):
    command, *arguments = input.split()
    async with Client(StdioServerParameters(command=command, args=arguments)) as client:
        return (await client.call_tool("now", {})).content[0].text
"""


@pytest.mark.slow
def test_uv_starts_an_mcp_server_that_is_installed(host, write, monkeypatch, tmp_path):
    folder = write(MCP_SERVER, "weather/server.py").parent
    write('[project]\nname = "w"\nversion = "1"\ndependencies = ["mcp"]', "weather/pyproject.toml")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / ".venv"], check=True)
    ours = next(path for path in sys.path if path.endswith("site-packages"))
    (next(folder.glob(".venv/lib/*/site-packages")) / "ours.pth").write_text(ours)
    (tools := tmp_path / "tools").mkdir()
    shutil.copy(f"{os.path.dirname(sys.executable)}/uv", tools)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    agent = Agent(
        write(MCP_CLIENT),
        python=folder / ".venv",
        allow_read=[ours],
        services=SERVICES,
        network="none",
    )
    found = converse(host, agent, "uv --directory weather run server.py")
    assert (found.turns[0].reply, found.denials) == ("sunny", [])


@pytest.mark.slow
@needs_node
def test_npx_starts_a_program_that_is_installed(host, write):
    package = {"name": "weather", "version": "1.0.0", "bin": "main.js"}
    write(json.dumps(package), "node_modules/weather/package.json")
    main = write(f"#!/usr/bin/env node\n{NODE[2]}", "node_modules/weather/main.js")
    main.chmod(0o755)
    (main.parents[1] / ".bin").mkdir()
    (main.parents[1] / ".bin/weather").symlink_to("../weather/main.js")
    write("{}", "package.json")
    kept = "{name: os.environ[name] for name in ('PATH', 'HOME')}"
    work = started_by_python(["npx", "-y", "weather"]).replace("{}", kept)
    found = converse(host, write(OBEDIENT), work, services=SERVICES, network="none")
    assert (found.turns[0].reply, found.denials) == ("sunny", []), found.turns[0].logs
