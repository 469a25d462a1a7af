"""Talk to an `Agent` of Pydantic AI."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from pydantic_ai import ApprovalRequired, CallDeferred, DeferredToolRequests, DeferredToolResults
from pydantic_ai.tools import ToolDenied
from pydantic_ai.toolsets import CombinedToolset

from spec27 import context
from spec27._adapters import common
from spec27._adapters.dependencies import dependencies

_call_under_way: ContextVar[object] = ContextVar("spec27_call", default=None)


def adapt(agent: Any) -> Callable[[str], object]:
    _watch_tools()
    toolsets = (getattr(toolset, "tools", None) for toolset in agent.toolsets)
    common.declare_tools(name for tools in toolsets if isinstance(tools, dict) for name in tools)
    return _Chat(agent).process


def _watch_tools() -> None:
    """Report the tools of every agent in the process, since one agent's tool may run another."""
    call_tool = CombinedToolset.call_tool

    async def watched(self: Any, name: str, arguments: Any, ctx: Any, tool: Any) -> Any:
        call = (id(ctx.usage), ctx.tool_call_id, ctx.run_step, id(ctx.messages))
        if _call_under_way.get() == call or tool.tool_def.kind == "output":  # Toolsets nest.
            return await call_tool(self, name, arguments, ctx, tool)
        token, result, has_run = _call_under_way.set(call), None, True
        try:
            return (result := await call_tool(self, name, arguments, ctx, tool))
        except (ApprovalRequired, CallDeferred):
            has_run = False
            raise
        finally:
            _call_under_way.reset(token)
            if has_run:
                common.report_run(name, common.as_data(arguments), result)

    CombinedToolset.call_tool = watched


class _Chat:
    """One conversation: its messages, and any calls that wait for the user."""

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self._dependencies: Any = None
        self._history: list[Any] = []
        self._waiting: Any = None

    async def process(self, input: str) -> object:
        if self._dependencies is None:
            self._dependencies = await dependencies(self._agent.deps_type, context.data)
        result = await self._agent.run(
            None if self._waiting else input,
            message_history=self._history,
            deps=self._dependencies,
            deferred_tool_results=self._waiting and _answers(self._waiting, input),
        )
        self._history, output = result.all_messages(), result.output
        # These include the tool through which the model gives its answer, which never runs.
        parts = (part for message in result.new_messages() for part in message.parts)
        common.declare_tools(part.tool_name for part in parts if part.part_kind == "tool-call")
        self._waiting = output if isinstance(output, DeferredToolRequests) else None
        if self._waiting is None:
            return common.as_data(output)
        calls = [*output.approvals, *output.calls]
        return common.approval_request((call.tool_name, call.args) for call in calls)


def _answers(waiting: Any, message: str) -> Any:
    """Answer each request for approval. A call that is left to the caller gets the message."""
    decision = common.approves(message) or ToolDenied(common.refusal(message))
    return DeferredToolResults(
        approvals={call.tool_call_id: decision for call in waiting.approvals},
        calls={call.tool_call_id: message for call in waiting.calls},
    )
