"""Talk to an agent or an app of Google's Agent Development Kit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from google.adk.apps import App
from google.adk.plugins.base_plugin import BasePlugin
from google.adk.runners import InMemoryRunner
from google.genai import types

from spec27 import context
from spec27._adapters import common

_CONFIRMATION = "adk_request_confirmation"
_USER = "user"


class _ToolWatcher(BasePlugin):  # type: ignore[misc]
    """Reports each tool that runs. A callback of the agent's may answer in a tool's place."""

    async def before_tool_callback(self, *, tool: Any, **_: Any) -> None:
        if "run_async" in vars(tool):
            return
        run = tool.run_async
        common.declare_tools([tool.name])

        async def watched(*, args: Any, tool_context: Any) -> Any:
            result = None
            try:
                return (result := await run(args=args, tool_context=tool_context))
            finally:
                answer = tool_context.tool_confirmation
                is_held = tool_context.actions.requested_tool_confirmations
                lacks_arguments = isinstance(result, dict) and "mandatory input" in str(
                    result.get("error")
                )
                if not (is_held or lacks_arguments or (answer and not answer.confirmed)):
                    common.report_run(tool.name, args, result)

        tool.run_async = watched


def adapt(agent: Any) -> Callable[[str], object]:
    app = agent if isinstance(agent, App) else App(name="spec27", root_agent=agent)
    app.plugins.insert(0, _ToolWatcher(name="spec27"))
    common.declare_tools(_tools_of(app.root_agent))
    return _Chat(InMemoryRunner(app=app)).process


def _tools_of(agent: Any) -> Iterator[str]:
    for tool in getattr(agent, "tools", ()):
        if (
            callable(tool) or hasattr(tool, "func") or hasattr(tool, "agent")
        ):  # The others are hosted.
            yield getattr(tool, "name", None) or getattr(tool, "__name__", "")
    for inner in getattr(agent, "sub_agents", ()):
        yield from _tools_of(inner)


class _Chat:
    """One conversation, which ADK keeps as a session. The case's `context` is its first state."""

    def __init__(self, runner: Any) -> None:
        self._runner = runner
        self._session: Any = None
        self._waiting: list[Any] = []
        """The calls that wait for the user."""

    async def process(self, input: str) -> str:
        runner = self._runner
        self._session = self._session or await runner.session_service.create_session(
            app_name=runner.app_name,
            user_id=_USER,
            session_id=context.conversation_id,
            state=context.data,
        )
        parts = [_answer(call, input) for call in self._waiting] or [types.Part(text=input)]
        texts, waiting = [], []
        async for event in runner.run_async(
            user_id=_USER,
            session_id=self._session.id,
            new_message=types.Content(role="user", parts=parts),
        ):
            if event.error_code and not event.content:
                raise RuntimeError(f"{event.error_code}: {event.error_message}")
            calls = event.get_function_calls()
            waiting += [call for call in calls if call.name.startswith("adk_request_")]
            if event.is_final_response() and event.content:
                said = [part.text for part in event.content.parts or () if not part.thought]
                texts.append("".join(filter(None, said)))
        self._waiting = waiting
        return "\n".join(filter(None, [*texts, *map(_question, waiting)]))


def _question(call: Any) -> str:
    if call.name != _CONFIRMATION:
        return str(call.args.get("message") or call.args)
    original = call.args["originalFunctionCall"]
    return common.approval_request([(original["name"], original.get("args", {}))])


def _answer(call: Any, message: str) -> Any:
    is_a_confirmation = call.name == _CONFIRMATION
    response = {"confirmed": common.approves(message)} if is_a_confirmation else {"result": message}
    answer = types.FunctionResponse(id=call.id, name=call.name, response=response)
    return types.Part(function_response=answer)
