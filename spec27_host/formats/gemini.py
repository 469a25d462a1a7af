"""Gemini's generateContent."""

import re
from typing import Any

from spec27_host.formats.format import Call, Format, ModelResponse, Tokens, count, get, items, text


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
            else:
                parts.append(part)
    if not (finish or get(response, "promptFeedback", "blockReason")):
        return None
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": finish}
    return response | {"candidates": [candidate]}


def _read(response: Any) -> ModelResponse | None:
    if not (items(response, "candidates") or get(response, "promptFeedback")):
        return None
    answer = ModelResponse(response.get("modelVersion"))
    usage = response.get("usageMetadata")
    if isinstance(get(usage, "promptTokenCount"), int):
        input_tokens = count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount")
        output = count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount")
        answer.tokens = Tokens(input_tokens, output, count(usage, "cachedContentTokenCount"))
    for candidate in items(response, "candidates"):
        answer.calls += _calls_in(candidate.get("content"))
    return answer


def _calls_in(content: Any) -> list[Call]:
    calls = items([part.get("functionCall") for part in items(content, "parts")])
    # Arguments that come in pieces are not joined, so a check on them is undecided.
    return [
        Call(
            call.get("id"), call["name"], None if call.get("willContinue") else call.get("args", {})
        )
        for call in calls
        if call.get("name")
    ]


def _results(request: Any) -> list[Call]:
    results: list[Call] = []
    for content in items(request, "contents"):
        if content.get("role") == "model":
            results = []
        for result in items([part.get("functionResponse") for part in items(content, "parts")]):
            # Clients make up ids that the model never gave, so match by name and order.
            results.append(
                Call(None, result.get("name"), result=_unwrapped(result.get("response")))
            )
    return results


def _unwrapped(response: Any) -> Any:
    """Return a tool's own result, which clients wrap because Gemini accepts only an object."""
    if isinstance(response, dict) and len(response) == 1:
        for key in response.keys() & {"result", "output", "return_value"}:
            return response[key]
    return response


FORMAT = Format(
    re.compile(r":(generateContent|streamGenerateContent)$"),
    lambda request: get(request, "contents") is not None,
    _assemble,
    _read,
    _results,
)
