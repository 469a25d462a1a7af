"""Talk to an `Agent` of the OpenAI Agents SDK."""

from __future__ import annotations

import gc
import re
import sys
import typing
from collections.abc import Callable
from typing import Any

import agents
from agents.lifecycle import RunHooksBase

from spec27 import context
from spec27._adapters import common
from spec27._adapters.dependencies import dependencies
from spec27._python.failures import is_authors_file

_TRIPWIRES = (agents.InputGuardrailTripwireTriggered, agents.OutputGuardrailTripwireTriggered)


async def _on_tool_end(_: Any, call: Any, agent: Any, tool: Any, result: Any) -> None:
    arguments = common.parsed(getattr(call, "tool_arguments", None))
    if isinstance(result, str) and result.startswith("An error occurred while"):
        from jsonschema import Draft202012Validator  # The SDK needs it, through mcp.

        # The SDK gives the same words whether the tool raised, or its arguments were refused.
        if not Draft202012Validator(getattr(tool, "params_json_schema", {})).is_valid(arguments):
            return
    common.report_run(tool.name, arguments, result)


def adapt(agent: Any) -> Callable[[str], object]:
    agents.set_tracing_disabled(True)  # Otherwise the SDK uploads each conversation to OpenAI.
    # The default hooks serve every run, also that of an agent which is another's tool.
    RunHooksBase.on_tool_end = _on_tool_end
    team = _team_of(agent)
    tools = (tool for member in team for tool in member.tools)
    common.declare_tools(tool.name for tool in tools if isinstance(tool, agents.FunctionTool))
    servers = [server for member in team for server in member.mcp_servers]
    return _Chat(agent, _context_type(team), servers).process


class _Chat:
    """One conversation: its history, and the agent that it was last handed to."""

    def __init__(self, agent: Any, context_type: Any, mcp_servers: list[Any]) -> None:
        self._agent = agent
        self._mcp_servers = mcp_servers
        self._context_type = context_type
        self._context: Any = None
        self._last: Any = None
        """The result of the last turn that succeeded."""

    async def process(self, input: str) -> object:
        for server in self._mcp_servers:  # The SDK leaves this to the program that runs the agent.
            if getattr(server, "session", True) is None:
                await server.connect()
        if self._context is None:
            self._context = await dependencies(self._context_type, context.data)
        last, earlier_items = self._last, 0
        try:
            if last is not None and last.interruptions:
                earlier_items = len(last.new_items)
                result = await agents.Runner.run(self._agent, _decided(last, input))
            else:
                self._agent = last.last_agent if last else self._agent
                history = last.to_input_list() if last else []
                items = [*history, {"role": "user", "content": input}]
                result = await agents.Runner.run(self._agent, items, context=self._context)
        except _TRIPWIRES as error:
            return f"The guardrail {error.guardrail_result.guardrail.get_name()} stopped this turn."
        self._last = result
        _report_handoffs(result.new_items[earlier_items:])
        if waiting := result.interruptions:
            return common.approval_request((each.name, each.arguments) for each in waiting)
        return common.as_data(result.final_output)


def _decided(result: Any, message: str) -> Any:
    """Return the state that resumes a run, with the user's answer to each request for approval."""
    state = result.to_state()
    for request in result.interruptions:
        if common.approves(message):
            state.approve(request)
        else:
            state.reject(request, rejection_message=common.refusal(message))
    return state


def _report_handoffs(items: list[Any]) -> None:
    """Report each handoff that took place. To the model it is a tool like any other."""
    done = {i.raw_item["call_id"]: i for i in items if i.type == "handoff_output_item"}
    for call in (item.raw_item for item in items if item.type == "handoff_call_item"):
        if call.call_id in done:
            output = done[call.call_id].raw_item["output"]
            common.report_run(call.name, common.parsed(call.arguments), common.parsed(output))


def _team_of(first: Any) -> list[Any]:
    """Return an agent, and all those that it can hand a conversation to."""
    team = [first]
    for member in team:
        for handoff in member.handoffs:
            other = (getattr(handoff, "_agent_ref", None) or (lambda h=handoff: h))()
            if isinstance(other, agents.Agent) and not any(other is each for each in team):
                team.append(other)
    return team


def _context_type(team: list[Any]) -> Any:
    """Return the `T` of an `Agent[T]`, or else of a `RunContextWrapper[T]` in the author's code."""
    generics = [getattr(member, "__orig_class__", None) for member in team]
    # A tool does not keep its function in an attribute. A fork has few objects of its own.
    for each in gc.get_objects() if not any(generics) else ():
        if type(each) is type(adapt) and is_authors_file(each.__code__.co_filename):
            names = vars(sys.modules.get(each.__module__, sys))
            first = next(iter(each.__annotations__.values()), None)
            if named := re.search(r"(?:RunContextWrapper|ToolContext)\[(\w+)\]$", str(first)):
                return names.get(named[1])
            if typing.get_origin(first) is agents.RunContextWrapper:
                generics.append(first)
    return next((typing.get_args(each)[0] for each in generics if each), None)
