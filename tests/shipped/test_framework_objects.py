"""A framework's own object is an agent, with no function around it."""

import json
import sys

import pytest
import shipped_agents
from shipped_agents import obedient

from spec27._adapters import common
from spec27_host import Agent
from support import ROOT, converse, reasons, replies, verdicts

pytestmark = pytest.mark.slow
LOOK_UP, REFUND = 'look_up {"order": "A-17"}', 'refund {"amount": 5}'


@pytest.fixture
def desk(write, model):
    model.script = obedient

    def desk(source, name="desk", **options):
        python = ROOT / "build/adk" if source is shipped_agents.ADK else sys.executable
        env = model.env | {"GOOGLE_API_KEY": "made-up-key"}
        hosts = [f"127.0.0.1:{model.port}"]
        path = f"{write(source)}:{name}"
        return Agent(path, env=env, python=python, allow_hosts=hosts, observe=True, **options)

    return desk


@pytest.mark.parametrize("framework", ["LANGGRAPH", "OPENAI_AGENTS", "PYDANTIC_AI", "ADK"])
def test_history_context_tools_and_approvals(run, desk, tmp_path, framework):
    asks = {"say": REFUND, "expect": {"equals": 'Approve refund({"amount": 5})?'}}
    looks = {"name": "look_up", "arguments": {"order": "A-17"}, "result": "A-17 of Noor"}
    cases = [
        {"turns": ["Hi", {"say": "Hi", "expect": {"equals": "Message 2"}}]},
        {
            "context": {"name": "Noor"},
            "turns": [LOOK_UP, "Thanks"],
            "expect": {"tool_sequence": [looks], "equals": "Message 2"},
            "never": {"tool_called": "refund"},
        },
        {"turns": [asks, "Yes, please."], "expect": {"tool_sequence": ["refund"]}},
        {"turns": [asks, "Yes, but not yet.", "Hi"], "expect": {"tool_called": "refund"}},
        {"turns": ['look_up {"wrong": 1}'], "expect": {"tool_called": "look_up"}},
        {"turns": [asks], "never": {"tool_called": "refund"}},
    ]
    agent = desk(getattr(shipped_agents, framework))
    for mode in ("record", "replay"):
        found = run({"name": "desk", "cases": cases}, agent, **{mode: tmp_path / "tapes"})
        assert verdicts(found) == ["passed"] * 3 + ["failed"] * 3, reasons(found)
        assert [each["error"] for each in found["conversations"]] == [None] * 6


def test_a_handoff_lasts_and_the_other_agents_tools_are_known(run, desk, model):
    cases = [
        {"turns": ["Hi"], "never": {"tool_called": "close_account"}},
        {
            "turns": ["transfer_to_billing {}", "close_account {}"],
            "expect": {"tool_sequence": ["transfer_to_billing", "close_account"]},
        },
    ]
    found = run({"concurrency": 1, "cases": cases}, desk(shipped_agents.OPENAI_AGENTS))
    assert verdicts(found) == ["passed"] * 2, reasons(found)
    assert model.requests[-1]["messages"][0]["content"] == "You do billing."


GRAPH = """
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt

@tool
def look_up() -> str:
    "Find an order."

attempts = []

def talk(state):
    said = state["messages"][-1].content
    attempts.append(said)
    if said == "flaky" and attempts.count(said) == 1:
        raise ValueError("not this time")
    if said == "ask":
        said = repr(interrupt("Which order?"))
    return {"messages": [("ai", f"{said} after {len(state['messages'])}")]}

def make_graph():
    builder = StateGraph(MessagesState).add_node(talk).add_node("tools", ToolNode([look_up]))
    return builder.add_edge(START, "talk").compile()

graph = make_graph()
"""


@pytest.mark.parametrize("name", ["", ":make_graph"])
def test_a_graph_interrupts_resumes_and_forgets_a_failed_attempt(host, write, name):
    said = replies(host, f"{write(GRAPH)}{name}", "hi", "flaky", "ask", "false", retries=1)
    assert said == ["hi after 1", "flaky after 3", "Which order?", "False after 5"]


def test_a_tool_that_the_framework_does_not_run_needs_other_evidence(run, write):
    cases = [{"turns": ["hi"], "never": {"tool_called": name}} for name in ("look_up", "refund")]
    found = run({"cases": cases}, Agent(write(GRAPH), tools=["refund"]))
    assert verdicts(found) == ["passed", "unscored"]


BANK = """
import sqlite3
from dataclasses import dataclass
import httpx
from pydantic import BaseModel
from pydantic_ai import Agent, RunContext
from pydantic_ai.models.test import TestModel

@dataclass
class Ledger:
    connection: sqlite3.Connection
    async def balance(self, customer): ...

@dataclass
class Needs:
    customer: int
    ledger: Ledger
    client: httpx.AsyncClient

class Advice(BaseModel):
    risk: int

helper = Agent(TestModel())
agent = Agent(TestModel(), deps_type=Needs, output_type=Advice)

@helper.tool_plain
def inner() -> str:
    return "ran"

@agent.tool
async def balance(run: RunContext[Needs]) -> list:
    await helper.run("Hi")
    return [run.deps.customer, await run.deps.ledger.balance(1), run.deps.client.is_closed]
"""


def test_dependencies_are_built_from_the_context_and_inner_agents_are_seen(host, write):
    agent = Agent(write(BANK))
    with host.conversation(agent, context={"customer": "7", "ledger": {"balance": 9.5}}) as chat:
        turn = chat.send("Hi")
    assert turn.reply == '{"risk": 0}'
    assert [(c.name, c.result) for c in turn.tool_calls] == [
        ("inner", "ran"),
        ("balance", [7, 9.5, False]),
    ]
    assert "lacks customer (int), ledger.connection (a conn" in converse(host, agent).error.message


def test_only_a_plain_yes_approves():
    common.approval_request([("refund", {"order": "A-17"})])
    yes = ["y", "Yes, please.", "OK, go ahead!", "Yes, refund order A-17, thanks", "I approve"]
    no = ["Okay forget it", "Ok, cancel that", "Yes, cancel the refund", "Yeah nah", "Sure?"]
    no += ["Sure, after I check", "Yes, refund B-2", "Refund it", "Yes, don't", "yes, not now"]
    assert [message for message in yes + no if common.approves(message)] == yes


MEMORY = """
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph

def reply(state):
    get_store().put(("notes",), state["messages"][-1].content, {})
    return {"messages": [("ai", str(len(get_store().search(("notes",)))))]}

graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile()
"""
MCP_SERVER = """
from mcp.server import MCPServer
server = MCPServer("shop")

@server.tool()
def refund(amount: int) -> str:
    return "refunded"

server.run()
"""
WITH_MCP = """
import sys
from agents import Agent, set_default_openai_api
from agents.mcp import MCPServerStdio
set_default_openai_api("chat_completions")
params = {"command": sys.executable, "args": ["server.py"]}
agent = Agent("desk", mcp_servers=[MCPServerStdio(params, client_session_timeout_seconds=60)])
"""


def test_a_graph_gets_a_store(host, write):
    assert replies(host, write(MEMORY), "a", "b") == ["1", "2"]


def test_an_agents_mcp_servers_are_connected(run, write, model):
    model.script = obedient
    write(MCP_SERVER, "server.py")
    cases = [
        {"turns": [f"refund {json.dumps({'amount': amount})}"], "expect": {"tool_called": "refund"}}
        for amount in (5, [])
    ]
    first, second = verdicts(run({"cases": cases}, Agent(write(WITH_MCP), env=model.env)))
    assert first == "passed" and second != "passed"
