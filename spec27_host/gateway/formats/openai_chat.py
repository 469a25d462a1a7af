"""OpenAI's chat completions, which many other servers speak too."""

import re
from typing import Any

from spec27_host.gateway.formats.format import (
    Answer,
    Call,
    Format,
    Tokens,
    count,
    get,
    items,
    parsed,
    result_in,
    text,
)


def _assemble(events: list[Any]) -> Any:
    response: dict[str, Any] = {}
    choices: dict[int, dict[str, Any]] = {}
    for event in events:
        for name in ("id", "model", "usage", "error"):
            if get(event, name):
                response[name] = event[name]
        for piece in items(event, "choices"):
            blank = {"message": {"role": "assistant", "content": ""}, "finish_reason": None}
            choice = choices.setdefault(count(piece, "index"), blank)
            choice["finish_reason"] = piece.get("finish_reason") or choice["finish_reason"]
            _add_delta(choice["message"], piece.get("delta"))
    has_ended = "[DONE]" in events or any(choice["finish_reason"] for choice in choices.values())
    return response | {"choices": list(choices.values())} if has_ended else None


def _add_delta(message: dict[str, Any], delta: Any) -> None:
    for name in ("content", "refusal"):
        if text(delta, name):
            message[name] = message.get(name, "") + delta[name]
    older = [{"function": delta["function_call"]}] if get(delta, "function_call") else []
    for piece in items(delta, "tool_calls") + older:
        calls = message.setdefault("tool_calls", [])
        same = [call for call in calls if call["index"] == piece.get("index")]
        name, id = text(piece, "function", "name"), piece.get("id")
        # Some servers give every call the index 0, or none, and tell them apart by id or by name.
        is_another = (
            same and name and same[-1]["function"]["name"] and (not id or id != same[-1]["id"])
        )
        if not same or (is_another and (id or piece.get("index") is None)):
            function = {"name": "", "arguments": ""}
            same.append({"index": piece.get("index"), "id": id, "function": function})
            calls.append(same[-1])
        same[-1]["function"]["name"] = name or same[-1]["function"]["name"]
        same[-1]["function"]["arguments"] += text(piece, "function", "arguments")


def _read(response: Any) -> Answer | None:
    if not isinstance(get(response, "choices"), list):
        return None
    answer = Answer(response.get("model"), cost=get(response, "usage", "cost"))
    usage = response.get("usage")
    if isinstance(get(usage, "prompt_tokens"), int):
        given = count(usage, "prompt_tokens")
        # Gemini's server counts its thinking only in the total.
        output = max(count(usage, "completion_tokens"), count(usage, "total_tokens") - given)
        details = get(usage, "prompt_tokens_details")
        cached = count(details, "cached_tokens"), count(details, "cache_write_tokens")
        answer.tokens = Tokens(given, output, *cached)
    for choice in items(response, "choices"):
        answer.calls += _calls_in(choice.get("message"))
    return answer


def _calls_in(message: Any) -> list[Call]:
    older = [{"function": message["function_call"]}] if get(message, "function_call") else []
    calls = []
    for call in items(message, "tool_calls") + older:
        function = call.get("function") or call.get("custom")
        arguments = get(function, "arguments") or get(function, "input") or {}
        calls.append(Call(call.get("id"), get(function, "name"), parsed(arguments)))
    return calls


def _results(request: Any) -> list[Call]:
    asked: list[Call] = []
    results: list[Call] = []
    for message in items(request, "messages"):
        if message.get("role") == "assistant":
            asked, results = _calls_in(message), []
        elif message.get("role") in ("tool", "function"):
            id = message.get("tool_call_id")
            call = next((call for call in asked if call.id == id), None)
            if call is not None:
                asked.remove(call)
            answered = call or Call(id, message.get("name"))
            results.append(answered._replace(result=result_in(message.get("content"))))
    return results


FORMAT = Format(
    re.compile(r"/chat/completions$"),
    lambda request: isinstance(get(request, "messages"), list),
    _assemble,
    _read,
    _results,
)
