"""Talk to a LangGraph graph, which is also what LangChain's `create_agent` returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, convert_to_messages
from langchain_core.tracers.context import register_configure_hook

from spec27 import context
from spec27._adapters import common
from spec27._adapters.dependencies import dependencies
from spec27._python.failures import ContractError

# These leave a tool before its work: its arguments were refused, or it waits for the user.
_NOT_RUNS = ("ValidationError", "GraphInterrupt")


class _ToolWatcher(BaseCallbackHandler):  # type: ignore[misc]
    """Reports each tool that LangChain runs in this process, at any depth and in any thread."""

    run_inline = True

    def __init__(self) -> None:
        self._running: dict[object, tuple[str, object]] = {}

    def on_tool_start(
        self, tool: dict[str, Any], text: str, *, run_id: object, **more: Any
    ) -> None:
        inputs = more.get("inputs")
        self._running[run_id] = tool["name"], text if inputs is None else inputs

    def on_tool_end(self, output: Any, *, run_id: object, **_: Any) -> None:
        is_a_message = isinstance(output, ToolMessage)
        result = common.parsed(output.content) if is_a_message else output
        common.report_run(*self._running.pop(run_id), result)

    def on_tool_error(self, error: BaseException, *, run_id: object, **_: Any) -> None:
        call = self._running.pop(run_id)
        if type(error).__name__ not in _NOT_RUNS:
            common.report_run(*call, None)


def adapt(agent: Any) -> Callable[[str], object]:
    watcher = _ToolWatcher()  # As a default, it is also there in a thread with no context.
    register_configure_hook(ContextVar("spec27", default=watcher), inheritable=True)
    if hasattr(agent, "max_iterations"):
        return _for_an_executor(agent)
    return _Thread(agent.compile() if hasattr(agent, "add_node") else agent).process


def _for_an_executor(executor: Any) -> Callable[[str], object]:
    """Adapt LangChain's older `AgentExecutor`."""
    common.declare_tools(tool.name for tool in executor.tools)
    history: list[Any] = []

    async def process(input: str) -> object:
        earlier = {} if executor.memory else {"chat_history": history}
        output = (await executor.ainvoke({**context.data, **earlier, "input": input}))["output"]
        history.extend([HumanMessage(input), reply := AIMessage(output)])
        return _text_of(reply)

    return process


class _Thread:
    """One conversation with a graph, which LangGraph calls a thread and keeps in checkpoints."""

    def __init__(self, graph: Any) -> None:
        if "messages" not in graph.channels:
            raise ContractError(
                "The graph's state has no `messages`, so Spec27 cannot tell where the user's "
                "message goes. Write a process(input) that invokes the graph."
            )
        if graph.checkpointer in (None, True, False):  # A server would give it one.
            from langgraph.checkpoint.memory import InMemorySaver
            from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

            saver = InMemorySaver(serde=JsonPlusSerializer(pickle_fallback=True))
            graph = graph.copy({"checkpointer": saver})
        if graph.store is None:  # The same goes for its long-term memory.
            from langgraph.store.memory import InMemoryStore

            graph = graph.copy({"store": InMemoryStore()})
        self._graph = graph
        self._thread_id = context.conversation_id
        self._context: Any = None
        self._state: Any = None
        """The graph's state after the last turn that succeeded."""
        self._has_failed = False
        common.declare_tools(_tools_of(graph))

    async def process(self, input: str) -> object:
        graph, before = self._graph, self._state
        if self._context is None:
            self._context = await dependencies(graph.context_schema, context.data)
        if self._has_failed and before is None:
            self._thread_id += "+"
        config = {"configurable": {**context.data, "thread_id": self._thread_id}}
        # A turn that is tried again starts from where the last good one ended.
        place = before.config["configurable"] if self._has_failed and before else {}
        self._has_failed = True
        started = {"configurable": config["configurable"] | place}
        try:
            await graph.ainvoke(self._input_for(input), started, context=self._context)
            self._state = await graph.aget_state(config)
        except NotImplementedError as error:
            if "async" not in str(error):
                raise
            # Its own checkpointer, such as SqliteSaver, works only without asyncio.
            graph.invoke(self._input_for(input), started, context=self._context)
            self._state = graph.get_state(config)
        self._has_failed = False
        return _reply(before, self._state)

    def _input_for(self, message: str) -> Any:
        from langgraph.types import Command

        state, given = self._state, [HumanMessage(message)]
        if state is not None and state.interrupts:
            return Command(resume={i.id: _answer(i.value, message) for i in state.interrupts})
        if state is not None and state.next:  # It stopped before a node, as compiled.
            if common.approves(message):
                return None
            declined = common.refusal(message)
            given[:0] = [ToolMessage(declined, tool_call_id=c["id"]) for c in _waiting(state)]
        has_a_reducer = hasattr(self._graph.channels["messages"], "operator") or hasattr(
            self._graph.channels["messages"], "reducer"
        )
        return {"messages": given if has_a_reducer else [*_messages(state), *given]}


def _tools_of(graph: Any) -> Iterator[str]:
    for each in (graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))):
        for node in each.nodes.values():
            yield from getattr(getattr(node, "bound", None), "tools_by_name", ())


def _messages(state: Any) -> list[Any]:
    return list(convert_to_messages(state.values.get("messages", []))) if state else []


def _waiting(state: Any) -> list[dict[str, Any]]:
    """Return the calls that the model's last message asks for."""
    return [call for last in _messages(state)[-1:] for call in getattr(last, "tool_calls", ())]


def _actions_in(request: Any) -> list[dict[str, Any]]:
    """Return the calls that an interrupt of LangChain's HumanInTheLoopMiddleware is about."""
    return list(request.get("action_requests", ())) if isinstance(request, dict) else []


def _answer(request: Any, message: str) -> Any:
    """Return the value with which a message resumes an interrupt."""
    if isinstance(data := common.parsed(message), (dict, list)):
        return data
    if actions := _actions_in(request):
        declined = {"type": "reject", "message": common.refusal(message)}
        decision = {"type": "approve"} if common.approves(message) else declined
        return {"decisions": [decision] * len(actions)}
    return data if isinstance(data, bool) else message


def _reply(before: Any, state: Any) -> object:
    if requests := [interrupt.value for interrupt in state.interrupts]:
        if actions := [action for request in requests for action in _actions_in(request)]:
            return common.approval_request((each["name"], each["args"]) for each in actions)
        return common.as_data(requests[0] if len(requests) == 1 else requests)
    if state.next:
        calls = [(call["name"], call["args"]) for call in _waiting(state)]
        return common.approval_request(calls or [(node, {}) for node in state.next])
    messages = _messages(state)
    last = messages[-1] if messages and messages[-1:] != _messages(before)[-1:] else None
    if last is None or last.type == "human":
        return ""
    if last.type == "tool" and (structured := state.values.get("structured_response")) is not None:
        return common.as_data(structured)
    return _text_of(last)


def _text_of(message: Any) -> str:
    return str(message.text or message.additional_kwargs.get("refusal") or "")
