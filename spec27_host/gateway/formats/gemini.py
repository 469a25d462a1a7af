"""Gemini's generateContent."""

import re
from typing import Any

from spec27_host.gateway.formats.format import Answer, Call, Format, Tokens, count, get, items, text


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


def _read(response: Any) -> Answer | None:
    if not (items(response, "candidates") or get(response, "promptFeedback")):
        return None
    answer = Answer(response.get("modelVersion"))
    usage = response.get("usageMetadata")
    if isinstance(get(usage, "promptTokenCount"), int):
        given = count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount")
        output = count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount")
        answer.tokens = Tokens(given, output, count(usage, "cachedContentTokenCount"))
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
        for answer in items([part.get("functionResponse") for part in items(content, "parts")]):
            # Clients make up ids that the model never gave, so the name and the order decide.
            results.append(
                Call(None, answer.get("name"), result=_unwrapped(answer.get("response")))
            )
    return results


def _unwrapped(response: Any) -> Any:
    """A result must be an object here, so clients put any other value under one of these keys."""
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
