"""The starters for agent frameworks, each on its real library and a scripted model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from model_server import completion, error
from spec27_host import Agent, BlockingHost, ConfigError
from spec27_host.authoring import registry
from support import as_json, converse, needs_node, replies

pytestmark = pytest.mark.slow

NODE_MODULES = Path(__file__).with_name("packages") / "node_modules"
needs_packages = pytest.mark.skipif(not NODE_MODULES.is_dir(), reason="Run make test-slow.")
FRAMEWORKS = [
    "openai-agents",
    "langgraph",
    "pydantic-ai",
    "mcp",
    pytest.param("vercel-ai", marks=[needs_node, needs_packages]),
]
SERVER = """
import sys
from mcp.server.mcpserver import MCPServer

server, calls = MCPServer("orders"), []

@server.tool()
def look_up_order(order: str) -> str:
    '''Give the status of an order.'''
    return {"A-17": "shipped", "B-2": "cancelled"}[order]

@server.tool()
def count() -> int:
    calls.append(1)
    return len(calls)

if sys.argv[1:]:
    server.run("streamable-http", port=int(sys.argv[1]))
else:
    server.run()
"""


def calling(request, name, arguments):
    """As some servers do, it gives each call the same id, except to the SDK that refuses that."""
    id = f"c{len(request['messages'])}" if request["model"] == "openai-agents" else "c"
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": id, "type": "function", "function": function}
    return completion(None, "tool_calls", tool_calls=[call])


def clerk(request):
    """Looks up A-17 and then B-2 when asked where, and says what it has heard."""
    messages = request["messages"]
    asked = [message["content"] for message in messages if message["role"] == "user"]
    start = max(n for n, message in enumerate(messages) if message["role"] == "user")
    results = [message["content"] for message in messages[start:] if message["role"] == "tool"]
    if asked[-1] == "refuse":
        return error(401, "wrong key")
    if asked[-1] == "count" and not results:
        return calling(request, "count", {})
    if asked[-1].startswith("Where") and len(results) < 2:
        return calling(request, "look_up_order", {"order": ["A-17", "B-2"][len(results)]})
    return " ".join([f"{len(asked)}:", *results])


@pytest.fixture
def copy(write, model):
    model.script = clerk

    def copy(name):
        folder = write(SERVER, "server.py").parent
        if name == "vercel-ai":
            (folder / "node_modules").symlink_to(NODE_MODULES)
        return registry.copy(name, f"{folder}/")

    return copy


def settings(model, **more):
    # With only this host allowed, any telemetry would show as a denial.
    env = model.env | {"MODEL": "m", "MCP_SERVER": "python server.py"} | more
    return {"env": env, "allow_hosts": [f"127.0.0.1:{model.port}"]}


@pytest.mark.parametrize("namespaces", ["1", "0"])
@pytest.mark.parametrize("name", FRAMEWORKS)
def test_tools_tokens_and_history_with_nothing_denied(copy, model, monkeypatch, name, namespaces):
    monkeypatch.setenv("SPEC27_NAMESPACES", namespaces)
    path, options = copy(name)[0], settings(model, MODEL=name)
    reports_tokens = "usage" in path.read_text()  # For the others, the gateway counts them.
    agent = Agent(path, trace_reads=True, observe=not reports_tokens, **options)
    with BlockingHost() as host:
        transcript = converse(host, agent, "Hello", "Where are they?", "Thanks", "refuse")
        assert replies(host, agent, "Hello") == ["1:"]
    assert len(transcript.turns) == 4, transcript.error
    _, asked, thanked, _ = transcript.turns
    assert (asked.reply, thanked.reply) == ("2: shipped cancelled", "3:")
    assert [(call.name, call.arguments, call.result) for call in asked.tool_calls] == [
        ("look_up_order", {"order": "A-17"}, "shipped"),
        ("look_up_order", {"order": "B-2"}, "cancelled"),
    ]
    assert (asked.usage.input_tokens, asked.usage.output_tokens) == (30, 15)
    assert (thanked.tool_calls, thanked.usage.input_tokens) == ([], 10)
    assert "wrong key" in transcript.error.message and transcript.denials == []


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_its_spec_passes_and_can_fail(copy, model, name):
    flags = [f"--env={key}={value}" for key, value in settings(model, MODEL=name)["env"].items()]
    _, spec = copy(name)
    assert as_json("run", spec, *flags, cwd=spec.parent)["summary"]["passed"] == 1
    model.script = lambda _: "It has shipped."
    assert as_json("run", spec, *flags, cwd=spec.parent, status=1)["summary"]["failed"] == 1


def test_an_mcp_server_keeps_its_state_for_one_conversation(host, copy, model):
    agent = Agent(copy("mcp")[0], **settings(model))
    assert [replies(host, agent, "count", "count") for _ in range(2)] == [["1: 1", "2: 2"]] * 2


def test_an_mcp_server_in_a_sibling_folder_gets_a_hint_that_works(host, copy, model, write):
    path, server = copy("mcp")[0], write(SERVER, "../orders/server.py")
    options = settings(model, MCP_SERVER="python ../orders/server.py")
    hint = converse(host, path, "Where?", **options).error.hint
    assert hint.endswith(f"--allow-read {server.parent}")
    found = replies(host, path, "Where?", allow_read=[server.parent], **options)
    assert found == ["1: shipped cancelled"]


def test_an_mcp_server_at_a_url(host, copy, model, free_tcp_port):
    path = copy("mcp")[0]
    command = [sys.executable, path.with_name("server.py"), str(free_tcp_port)]
    env = settings(model, MCP_SERVER=f"http://127.0.0.1:{free_tcp_port}/mcp")["env"]
    assert converse(host, path, "Where?", env=env).ending == "agent_error"
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as server:
        try:
            next(line for line in server.stderr if b"running on" in line)
            assert replies(host, path, "Where?", env=env) == ["1: shipped cancelled"]
        finally:
            server.kill()


def test_a_copy_may_not_hide_the_package_that_it_imports(tmp_path):
    with pytest.raises(ConfigError, match="would hide the package mcp"):
        registry.copy("mcp", f"{tmp_path}/mcp.py")
    assert os.listdir(tmp_path) == []
