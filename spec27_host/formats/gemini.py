"""Gemini's generateContent."""

import re
from typing import Any

from spec27_host.formats.codec import Call, Codec, Tokens, as_answer
from spec27_host.formats.fields import count, get, items, text

_WRAPPERS = {"result", "output", "return_value"}


def _assemble(events: list[Any]) -> Any:
    response: dict[str, Any] = {}
    parts: list[dict[str, Any]] = []
    finish = None
    for event in items(events):
        response |= event
        finish = get(event, "candidates", 0, "finishReason") or finish
        for part in items(event, "candidates", 0, "content", "parts"):
            if parts and part.keys() == parts[-1].keys() == {"text"}:
                parts[-1] = {"text": text(parts[-1], "text") + text(part, "text")}
            # Arguments that come in pieces are not joined, so a check on them is undecided.
            elif "functionCall" not in part or get(part, "functionCall", "name"):
                parts.append(part)
    if not (finish or get(response, "promptFeedback", "blockReason")):
        return None
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": finish}
    return response | {"candidates": [candidate]}


def _answers(response: Any) -> list[dict[str, Any]] | None:
    candidates = items(response, "candidates")
    is_an_answer = candidates or get(response, "promptFeedback")
    return [as_answer(each.get("content")) for each in candidates] if is_an_answer else None


def _tokens(response: Any) -> Tokens | None:
    usage = get(response, "usageMetadata")
    if not isinstance(get(usage, "promptTokenCount"), int):
        return None
    input_tokens = count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount")
    output = count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount")
    return Tokens(input_tokens, output, count(usage, "cachedContentTokenCount"))


def _as_result(given: Call) -> Call:
    """Clients make up ids that the model never gave, and wrap a result in an object."""
    value = given.result
    if isinstance(value, dict) and len(value) == 1 and value.keys() <= _WRAPPERS:
        (value,) = value.values()
    return Call(None, given.name, result=value)


CODEC = Codec(
    re.compile(r":(generateContent|streamGenerateContent)$"),
    lambda request: get(request, "contents") is not None,
    ("systemInstruction", "contents"),
    _assemble,
    _answers,
    _tokens,
    _as_result,
)
