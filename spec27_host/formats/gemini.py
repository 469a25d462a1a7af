"""Gemini's generateContent."""

from collections.abc import Iterator
from typing import Any

from spec27_host.formats.codec import Call, Codec, as_answer, hosted_call
from spec27_host.formats.fields import count, get, items, text
from spec27_host.formats.usage import Charge, Tokens, price_context

_WRAPPERS = {"result", "output", "return_value"}
_INPUTS = ("promptTokenCount", "toolUsePromptTokenCount")
_OUTPUTS = ("candidatesTokenCount", "thoughtsTokenCount")


def _assemble(events: list[Any]) -> Any:
    response: dict[str, Any] = {}
    candidates: dict[int, dict[str, Any]] = {}
    for event in items(events):
        response |= event
        for piece in items(event, "candidates"):
            blank = {"content": {"role": "model", "parts": []}}
            candidate = candidates.setdefault(count(piece, "index"), blank)
            candidate |= {key: value for key, value in piece.items() if value and key != "content"}
            for part in items(piece, "content", "parts"):
                _add_part(candidate["content"]["parts"], part)
    has_ended = any(candidate.get("finishReason") for candidate in candidates.values())
    if not (has_ended or get(response, "promptFeedback", "blockReason")):
        return None
    return response | {"candidates": list(candidates.values())}


def _add_part(parts: list[dict[str, Any]], part: dict[str, Any]) -> None:
    if parts and part.keys() == parts[-1].keys() == {"text"}:
        parts[-1] = {"text": text(parts[-1], "text") + text(part, "text")}
    # Arguments that come in pieces are not joined. The first piece says that they will continue.
    elif "functionCall" not in part or get(part, "functionCall", "name"):
        parts.append(part)


def _answers(response: Any) -> list[dict[str, Any]] | None:
    candidates = items(response, "candidates")
    if not (candidates or get(response, "promptFeedback")):
        return None
    return [as_answer({"parts": list(_parts_of(candidate))}) for candidate in candidates]


def _parts_of(candidate: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a candidate's parts, after one for each hosted tool that only its metadata shows."""
    parts = items(candidate, "content", "parts")
    shown = " ".join(text(part, "toolCall", "toolType") for part in parts)
    queries = get(candidate, "groundingMetadata", "webSearchQueries")
    if queries and "GOOGLE_SEARCH" not in shown:
        yield hosted_call("google_search", {"queries": queries})
    pages = items(candidate, "urlContextMetadata", "urlMetadata")
    if pages and "URL_CONTEXT" not in shown:
        yield hosted_call("url_context", {"urls": [page.get("retrievedUrl") for page in pages]})
    yield from parts


def _tokens(response: Any) -> Tokens | None:
    usage = get(response, "usageMetadata")
    if not any(isinstance(get(usage, n), int) for n in ("promptTokenCount", "totalTokenCount")):
        return None
    counted = Tokens(*(sum(count(usage, name) for name in names) for names in (_INPUTS, _OUTPUTS)))
    return counted.with_total(count(usage, "totalTokenCount"))


def _charges(response: Any) -> list[Charge]:
    usage, candidates = get(response, "usageMetadata"), items(response, "candidates")
    tier = text(usage, "serviceTier") or text(usage, "trafficType").removeprefix("ON_DEMAND_")
    queries = [get(each, "groundingMetadata", "webSearchQueries") for each in candidates]
    fees = {"web_searches": sum(len(each) for each in queries if isinstance(each, list))}
    context = price_context(service_tier=tier)
    named = {key: _with_names(items(usage, key)) for key in usage if key.endswith("Details")}
    priced = {"usageMetadata": usage | named}
    return [Charge(("google", "default"), priced, context=context, fees=fees)]


def _with_names(details: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Name each modality. Google's older clients ask for numbers in place of names."""
    names = dict(enumerate(("TEXT", "IMAGE", "VIDEO", "AUDIO", "DOCUMENT"), 1))
    return [e | {"modality": names.get(count(e, "modality"), e.get("modality"))} for e in details]


def _as_result(given: Call) -> Call:
    """Clients make up ids that the model never gave, and wrap a result in an object."""
    value = given.result
    if isinstance(value, dict) and len(value) == 1 and value.keys() <= _WRAPPERS:
        (value,) = value.values()
    return Call(None, given.name, result=value)


CODEC = Codec(
    paths={"POST": r":(generateContent|streamGenerateContent)$"},
    is_request=lambda request: get(request, "contents") is not None,
    prompt_keys=("systemInstruction", "contents"),
    assemble=_assemble,
    answers=_answers,
    tokens=_tokens,
    charges=_charges,
    usage_fields=(*_INPUTS, *_OUTPUTS, "cachedContentTokenCount", "totalTokenCount"),
    as_result=_as_result,
)
