"""One order desk in each framework. Its model is scripted by the user's own words."""

import json

from model_server import Raw, completion

LANGGRAPH = """
from dataclasses import dataclass
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime, tool

@dataclass
class Customer:
    name: str = "nobody"

@tool
def look_up(order: str, runtime: ToolRuntime[Customer]) -> str:
    "Find an order."
    return f"{order} of {runtime.context.name}"

@tool
def refund(amount: int) -> str:
    "Refund."
    return "refunded"

desk = create_agent("openai:scripted", [look_up, refund], context_schema=Customer,
    middleware=[HumanInTheLoopMiddleware({"refund": True})])
"""
OPENAI_AGENTS = """
from dataclasses import dataclass
from agents import Agent, RunContextWrapper, function_tool, set_default_openai_api
set_default_openai_api("chat_completions")

@dataclass
class Customer:
    name: str = "nobody"

@function_tool
def look_up(run: RunContextWrapper[Customer], order: str) -> str:
    return f"{order} of {run.context.name}"

@function_tool(needs_approval=True)
def refund(amount: int) -> str:
    return "refunded"

@function_tool
def close_account() -> str:
    return "closed"

billing = Agent("billing", instructions="You do billing.", tools=[close_account])
desk = Agent("desk", tools=[look_up, refund], handoffs=[billing])
"""
PYDANTIC_AI = """
from dataclasses import dataclass
from pydantic_ai import Agent, DeferredToolRequests, RunContext

@dataclass
class Customer:
    name: str = "nobody"

desk = Agent("openai-chat:scripted", deps_type=Customer, output_type=[str, DeferredToolRequests])

@desk.tool
def look_up(run: RunContext[Customer], order: str) -> str:
    return f"{order} of {run.deps.name}"

@desk.tool_plain(requires_approval=True)
def refund(amount: int) -> str:
    return "refunded"
"""
ADK = """
import os
from google.adk.agents import Agent
from google.adk.models import Gemini
from google.adk.tools import FunctionTool, ToolContext

def look_up(order: str, tool_context: ToolContext) -> str:
    "Find an order."
    return f"{order} of {tool_context.state.get('name', 'nobody')}"

def refund(amount: int) -> str:
    "Refund."
    return "refunded"

model = Gemini(model="gemini-scripted", base_url=os.environ["OPENAI_BASE_URL"])
desk = Agent(name="desk", model=model,
    tools=[look_up, FunctionTool(refund, require_confirmation=True)])
"""


def obedient(request):
    """Call the tool that a message names, as in `refund {"amount": 5}`, and repeat its result."""
    if "contents" in request:
        return _as_gemini(request["contents"])
    last = (messages := request["messages"])[-1]
    if last["role"] == "tool":
        return f"Result: {last['content']}"
    name, _, arguments = last["content"].partition(" ")
    if not arguments.startswith("{"):
        return f"Message {sum(each['role'] == 'user' for each in messages)}"
    function = {"name": name, "arguments": arguments}
    call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
    return completion(None, "tool_calls", tool_calls=[call])


def _as_gemini(contents):
    last = contents[-1]["parts"][-1]
    name, _, arguments = last.get("text", "").partition(" ")
    said = [each for each in contents if each["role"] == "user" and "text" in each["parts"][0]]
    part = {"text": f"Message {len(said)}"}
    if "functionResponse" in last:
        part = {"text": f"Result: {next(iter(last['functionResponse']['response'].values()))}"}
    elif arguments.startswith("{"):
        part = {"functionCall": {"name": name, "args": json.loads(arguments)}}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
    return Raw({"candidates": [candidate], "usageMetadata": usage})
