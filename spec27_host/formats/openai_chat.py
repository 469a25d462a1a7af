"""OpenAI's chat completions, which many other servers speak too, and its older completions."""

import json
from collections.abc import Iterator
from typing import Any

from spec27_host.formats.codec import Codec, as_answer, hosted_call
from spec27_host.formats.event_streams import DONE
from spec27_host.formats.fields import count, decode_json, get, items, text
from spec27_host.formats.messages.events import UNNAMED_TOOL, words_in
from spec27_host.formats.usage import Charge, Tokens, price_context

_STREAMED_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")
_MAX_HOSTED_CALLS = 1000


def _assemble(events: list[Any]) -> Any:
    response: dict[str, Any] = {}
    choices: dict[int, dict[str, Any]] = {}
    for event in events:
        for name in ("id", "model", "usage", "error", "service_tier"):
            if value := get(event, name) or get(event, "x_groq", name):
                response[name] = value
        for piece in items(event, "choices"):
            blank = {"message": {"role": "assistant", "content": ""}, "finish_reason": None}
            choice = choices.setdefault(count(piece, "index"), blank)
            choice["finish_reason"] = piece.get("finish_reason") or choice["finish_reason"]
            whole = piece.get("message") or {"content": piece.get("text")}
            add_delta(choice["message"], piece.get("delta") or whole)
    has_ended = DONE in events or any(choice["finish_reason"] for choice in choices.values())
    return response | {"choices": list(choices.values())} if has_ended else None


def add_delta(message: dict[str, Any], delta: Any) -> None:
    """Add one streamed fragment to the message that is being assembled."""
    for name, value in delta.items() if isinstance(delta, dict) else ():
        if name in _STREAMED_TEXTS and value:
            message[name] = text(message, name) + words_in(value)
            unknown = (p for p in items(value) if p.get("type") not in ("text", "thinking"))
            for part in unknown:
                message.setdefault("parts", []).append(part)
        elif name in ("tool_calls", "function_call") and value:
            pieces = [{"function": value}] if name == "function_call" else value
            for piece in items(pieces if isinstance(pieces, list) else [pieces]):
                _add_to_a_call(message.setdefault("tool_calls", []), piece)
        elif isinstance(value, list) and value and name != "reasoning_details":
            message[name] = [*items(message, name), *value]
        elif value and name not in ("role", "reasoning_details"):
            message[name] = value


def _add_to_a_call(calls: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    kind, field = ("custom", "input") if piece.get("custom") else ("function", "arguments")
    name, given = text(piece, kind, "name"), get(piece, kind, field)
    if not (name or given or piece.get("id")):
        return
    index, id = piece.get("index"), piece.get("id")
    same = [each for each in calls if each["index"] == index and kind in each]
    call = next((each for each in reversed(same) if not id or each["id"] == id), None)
    if call is None and same and not (name and same[-1][kind]["name"]):
        call = same[-1]  # Some servers give each fragment an id of its own.
    if call is None or _starts_another_call(name, call[kind], field):
        calls.append(call := {"index": index, "id": id, kind: {"name": "", field: ""}})
    call[kind]["name"] = name or call[kind]["name"]
    call[kind][field] += given if isinstance(given, str) else json.dumps(given) if given else ""


def _starts_another_call(name: str, so_far: dict[str, Any], field: str) -> bool:
    """Whether a fragment with this name begins a new call, although nothing else tells them apart.

    Some servers give every call the index 0, or no index. Others repeat the name in each fragment.
    """
    if not (name and so_far["name"]):
        return False
    return name != so_far["name"] or decode_json(so_far[field]) is not None


def _answers(response: Any) -> list[dict[str, Any]] | None:
    choices = items(response, "choices")
    if not choices or not all(
        each.keys() & {"message", "text", "finish_reason"} for each in choices
    ):
        return None
    messages = [as_answer(each.get("message") or {"content": each.get("text")}) for each in choices]
    unknown = [part for message in messages for part in items(message, "parts")]
    return [as_answer({"content": [*_hosted_calls(response, messages), *unknown]}), *messages]


def _hosted_calls(response: Any, messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield the tools that Groq or OpenRouter has run."""
    for message in messages:
        # A stream repeats a tool's index when the tool has finished.
        tools = enumerate(items(message, "executed_tools"))
        for tool in {str(each.get("index", -1 - n)): each for n, each in tools}.values():
            name = text(tool, "name") or text(tool, "type") or UNNAMED_TOOL
            yield hosted_call(name, tool.get("arguments"), tool.get("output"))
    details = get(response, "usage", "server_tool_use_details")
    searches = count(details, "web_search_requests")
    for number in range(min(count(details, "tool_calls_executed"), _MAX_HOSTED_CALLS)):
        yield hosted_call("web_search" if number < searches else UNNAMED_TOOL, None)


def tokens_in(response: Any) -> Tokens:
    usage = get(response, "usage")
    counted = Tokens(count(usage, "prompt_tokens"), count(usage, "completion_tokens"))
    return counted.with_total(count(usage, "total_tokens"))


def _tokens(response: Any) -> Tokens | None:
    counts = (get(response, "usage", name) for name in ("prompt_tokens", "total_tokens"))
    return tokens_in(response) if any(isinstance(each, int) for each in counts) else None


def _charges(response: Any) -> list[Charge]:
    usage = response["usage"] | {"completion_tokens": tokens_in(response).output}
    context = price_context(service_tier=response.get("service_tier"))
    fees = {"hosted tools": len(items(response, "choices", 0, "message", "executed_tools"))}
    return [Charge(("openai", "chat"), {"usage": usage}, context=context, fees=fees)]


CODEC = Codec(
    paths={"POST": r"/(chat|v1|fim|agents)/completions$"},
    is_request=lambda r: isinstance(get(r, "messages"), list) or get(r, "prompt") is not None,
    prompt_keys=("prompt", "messages"),
    assemble=_assemble,
    answers=_answers,
    tokens=_tokens,
    charges=_charges,
    usage_fields=("prompt_tokens", "completion_tokens", "total_tokens"),
)
