"""Turn a user's message into a request, and the answer into a reply, for each kind of service.

Each class changes its state only after a successful turn, so that a turn can be tried again.
"""

from __future__ import annotations

import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import groupby
from typing import Any
from urllib.parse import urlsplit

from spec27 import context
from spec27._endpoint.client import (
    DONE,
    Client,
    Connect,
    ServiceError,
    body_of,
    is_failure,
    is_stream,
    parts_of,
    shown,
)
from spec27._endpoint.replies import ReplyFinder
from spec27._paths import at_path
from spec27._reporting import report_usage

_DEFAULT_REQUEST = {"message": "{{input}}", "session_id": "{{conversation_id}}"}
_AGENT_CARD_PATH = "/.well-known/agent-card.json"
_WAITING_STATES = ("TASK_STATE_INPUT_REQUIRED", "TASK_STATE_AUTH_REQUIRED")
# A rejected task is the agent's refusal, which is a reply and not a failure.
_ANSWERED_STATES = (*_WAITING_STATES, "TASK_STATE_COMPLETED", "TASK_STATE_REJECTED")


class Service(ABC):
    """A deployed service that one conversation talks to. Each subclass speaks one protocol."""

    def __init__(self, settings: dict[str, Any], connect: Connect | None) -> None:
        self.settings = settings
        self.client = Client(settings["headers"], connect)
        self._history: list[dict[str, str]] = []

    def send(self, input: str) -> Iterator[str]:
        """Play one turn, and yield the pieces of the reply. This is the agent's `process`."""
        messages = [*self._history, {"role": "user", "content": input}]
        self.client.values |= {"input": input, "messages": messages}
        pieces = []
        for piece in self.answer(input):
            pieces.append(piece)
            yield piece
        self._history = [*messages, {"role": "assistant", "content": "".join(pieces)}]

    @abstractmethod
    def answer(self, input: str) -> Iterator[str]:
        """Send one message in the service's protocol, and yield the pieces of its reply."""

    def url(self, ending: str = "") -> str:
        """Return the service's URL, with `ending` added to its path unless it is already there."""
        parts = urlsplit(self.client.fill_url(self.settings["url"]))
        path = parts.path.rstrip("/").removesuffix(ending) + ending if ending else parts.path
        return parts._replace(path=path).geturl()


class JsonService(Service):
    """Any endpoint that takes JSON, and answers with JSON, text or server-sent events."""

    def answer(self, input: str) -> Iterator[str]:
        request = self.client.fill(self.settings["request"] or _DEFAULT_REQUEST)
        response = self.client.open(self.url(), request)
        where = self.settings["session"] or ""
        is_in_a_header = where.startswith("header:")
        session = response.headers[where.partition(":")[2].strip()] if is_in_a_header else None
        finder, data = ReplyFinder(self.settings["reply"]), None
        for name, event in parts_of(response):
            if event == DONE:
                break
            data = event
            if where and not is_in_a_header and at_path(data, where) is not None:
                session = at_path(data, where)
            pieces = list(finder.pieces_in(name, data))
            if is_failure(data) and not (self.settings["reply"] and any(pieces)):
                raise ServiceError(f"{response.url} failed: {shown(data)}")
            yield from pieces
        yield finder.rest()
        if not finder.is_found:
            path = self.settings["reply"]
            problem = f"There is nothing at {path}" if path else "No reply was found"
            raise ServiceError(
                f"{problem} in the answer from {response.url}: {shown(data)}. "
                "Say where it is with --reply PATH."
            )
        if session is not None:
            self.client.values["session"] = session
        elif where and self.client.values["session"] is None:
            raise ServiceError(f"There is no session id at {where} in the answer: {shown(data)}")


class ChatCompletions(Service):
    """An OpenAI-compatible server. The settings' `request` adds fields, such as `stream`."""

    def answer(self, input: str) -> Iterator[str]:
        messages = self.client.values["messages"]
        if context.instructions:
            messages = [{"role": "system", "content": context.instructions}, *messages]
        model = {"model": self.settings["model"]} if self.settings["model"] else {}
        request = {
            **model,
            "messages": messages,
            **self.client.fill(self.settings["request"] or {}),
        }
        response = self.client.open(self.url("/chat/completions"), request)
        has_replied, data = False, None
        usage: dict[str, Any] = {}
        has_ended = not is_stream(response)
        for _, event in parts_of(response):
            if event == DONE:
                has_ended = True
                break
            data, choice = event, at_path(event, "choices.0") or {}
            has_ended |= bool(choice.get("finish_reason"))
            if choice.get("finish_reason") == "content_filter":
                raise ServiceError(f"{response.url} withheld its reply: {shown(data)}")
            if (
                at_path(data, "error")
                or choice.get("error")
                or choice.get("finish_reason") == "error"
            ):
                raise ServiceError(f"{response.url} failed: {shown(data)}")
            has_only_calls = at_path(choice, "message.tool_calls") and not at_path(
                choice, "message.content"
            )
            if has_only_calls or choice.get("finish_reason") == "tool_calls":
                raise ServiceError(f"{response.url} asked its caller to run a tool: {shown(data)}")
            usage = at_path(data, "usage") or usage  # A stream may repeat its running total.
            if (message := choice.get("message") or choice.get("delta")) is not None:
                has_replied = True
                yield _text_of(message)
        if not has_replied:
            raise ServiceError(f"{response.url} sent no completion: {shown(data)}")
        if not has_ended:
            raise ServiceError(f"The stream from {response.url} was cut off, at: {shown(data)}")
        given, answered, total = (
            usage.get(f"{n}_tokens") for n in ("prompt", "completion", "total")
        )
        if isinstance(total, int):  # It may hold more, such as the model's thinking.
            answered = max(answered or 0, total - (given or 0))
        if given or answered:  # Zeros stand for no count.
            report_usage(given, answered, usage.get("cost"))


def _text_of(message: dict[str, Any]) -> str:
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, str):
        return content
    return "".join(p[p["type"]] for p in content if p.get("type") in ("text", "refusal"))


class A2aService(Service):
    """An agent behind version 1.0 of the A2A protocol, over JSON-RPC."""

    def __init__(self, settings: dict[str, Any], connect: Connect | None) -> None:
        super().__init__(settings, connect)
        self._interface: dict[str, Any] | None = None
        self._continuation_ids: dict[str, str] = {}
        """The id of the A2A context, and also that of the task while it waits for an answer."""
        self._returned: dict[tuple[str, str], list[Any]] = {}
        """The parts that earlier replies held, by task and artifact."""

    def answer(self, input: str) -> Iterator[str]:
        result = self._call(input)
        task = result.get("task")
        self._continuation_ids.pop("taskId", None)
        if context_id := (task or result["message"]).get("contextId"):
            self._continuation_ids["contextId"] = context_id
        yield "\n".join(self._lines_of(task) if task else _texts(result["message"]["parts"]))

    def _call(self, input: str) -> dict[str, Any]:
        interface = self._interface = self._interface or self._find_interface()
        message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": input}]}
        tenant = {"tenant": interface["tenant"]} if interface.get("tenant") else {}
        params = {"message": message | self._continuation_ids, **tenant}
        call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
        answer = body_of(self.client.open(interface["url"], call, **{"A2A-Version": "1.0"}))
        if not (at_path(answer, "result.task") or at_path(answer, "result.message")):
            raise ServiceError(f"The A2A server failed: {shown(answer)}")
        return dict(answer["result"])

    def _find_interface(self) -> dict[str, Any]:
        """Read the agent card, and return its JSON-RPC interface of version 1."""
        url = (
            self.url()
            if urlsplit(self.url()).path.endswith(".json")
            else self.url(_AGENT_CARD_PATH)
        )
        card = body_of(self.client.open(url))
        for interface in at_path(card, "supportedInterfaces") or []:
            if (
                interface["protocolBinding"] == "JSONRPC"
                and interface.get("protocolVersion", "1")[0] == "1"
            ):
                # The headers hold keys, which were given for the host that the author named.
                if self.settings["headers"] and _origin(interface["url"]) != _origin(url):
                    raise ServiceError(
                        f"The agent card points to {interface['url']}, which would be sent your "
                        "headers. If you trust it, give its host as the url."
                    )
                return dict(interface)
        raise ServiceError(f"{url} offers no JSON-RPC interface of version 1.0: {shown(card)}")

    def _lines_of(self, task: dict[str, Any]) -> list[str]:
        """Return the lines of the reply that a task holds. Raises ServiceError if it failed."""
        state = task["status"]["state"]
        status_lines = _texts(at_path(task, "status.message.parts") or [])
        if state not in _ANSWERED_STATES:
            raise ServiceError(" ".join([f"The A2A task is in {state}.", *status_lines]))
        if state in _WAITING_STATES:
            self._continuation_ids["taskId"] = task["id"]
        lines = [
            line for each in task.get("artifacts", []) for line in self._new_lines_in(task, each)
        ]
        last = at_path(task, "history.-1") or {}
        from_history = _texts(last["parts"]) if last.get("role") == "ROLE_AGENT" else []
        return (lines + status_lines) or from_history

    def _new_lines_in(self, task: dict[str, Any], artifact: dict[str, Any]) -> Iterator[str]:
        """Yield the text that an artifact has gained since the last turn.

        A task that continues comes back with everything that its artifacts have held.
        """
        key, parts = (task["id"], artifact["artifactId"]), artifact["parts"]
        earlier, self._returned[key] = self._returned.get(key, []), parts
        new_parts = parts[len(earlier) :] if parts[: len(earlier)] == earlier else parts
        # Text arrives in chunks, which may end in the middle of a word.
        for is_text, group in groupby(new_parts, key=lambda part: "text" in part):
            pieces = _texts(list(group))
            yield from ["".join(pieces)] if is_text and pieces else pieces


def _texts(parts: list[dict[str, Any]]) -> list[str]:
    return [p.get("text") or json.dumps(p["data"]) for p in parts if p.get("text") or "data" in p]


def _origin(url: str) -> tuple[str, str | None]:
    return urlsplit(url).scheme, urlsplit(url).hostname


_PROTOCOLS: dict[str, type[Service]] = {
    "json": JsonService,
    "openai": ChatCompletions,
    "a2a": A2aService,
}


def service_for(settings: dict[str, Any], connect: Connect | None = None) -> Service:
    return _PROTOCOLS[settings["protocol"]](settings, connect)
