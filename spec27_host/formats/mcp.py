"""The calls of tools that an agent makes at an MCP server, over HTTP."""

from typing import Any

from spec27._refusals import shows_a_run
from spec27_host.formats.codec import Call
from spec27_host.formats.event_streams import events_of_a_stream
from spec27_host.formats.fields import decode_json, get, items, result_in, text


def has_calls(request: Any) -> bool:
    return bool(_calls_in(request))


def calls_in(request: Any, response: bytes, is_accepted: bool) -> list[Call]:
    """Return a request's `tools/call`s, each with its result if the response has that.

    The older transport only accepts the request, and answers on another connection.
    """
    if not (asked := _calls_in(request)):
        return []
    answers = _as_list(decode_json(response) or events_of_a_stream(response))
    calls = []
    for each in asked:
        answer = next(
            (a for a in answers if a.get("id") == each.get("id") and "method" not in a), {}
        )
        content = get(answer, "result", "content") or get(answer, "result", "structuredContent")
        name, arguments = text(each, "params", "name"), get(each, "params", "arguments") or {}
        ran = is_accepted and "error" not in answer and shows_a_run(result_in(content))
        calls.append(Call(None, name, arguments, result_in(content), ran))
    return calls


def _calls_in(request: Any) -> list[dict[str, Any]]:
    return [e for e in _as_list(request) if e.get("method") == "tools/call" and "jsonrpc" in e]


def _as_list(messages: Any) -> list[dict[str, Any]]:
    return items(messages if isinstance(messages, list) else [messages])
