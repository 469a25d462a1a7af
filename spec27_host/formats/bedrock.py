"""Amazon Bedrock's Converse API."""

from typing import Any

from spec27_host.formats.codec import Codec, as_answer
from spec27_host.formats.fields import count, get, items, text
from spec27_host.formats.usage import Charge, Tokens, price_context

_INPUTS = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
_OF_THE_RESPONSE = ("stopReason", "usage", "serviceTier", "performanceConfig")


def _assemble(events: list[Any]) -> Any:
    response: dict[str, Any] = {}
    blocks: list[dict[str, Any]] = []
    by_index: dict[int, dict[str, Any]] = {}
    for event in items(events):
        response |= {name: event[name] for name in _OF_THE_RESPONSE if name in event}
        index = count(event, "contentBlockIndex")
        for piece in items([event.get("start"), event.get("delta")]):
            is_of_another_kind = index in by_index and by_index[index].keys() != piece.keys()
            if "start" in event or index not in by_index or is_of_another_kind:
                by_index[index] = {}
                blocks.append(by_index[index])
            _add(by_index[index], piece)
    if "stopReason" not in response:
        return None
    return response | {"output": {"message": {"role": "assistant", "content": blocks}}}


def _add(block: dict[str, Any], piece: dict[str, Any]) -> None:
    """Add a fragment to a block. Texts are joined, and so are the fields of a tool's call."""
    for name, value in piece.items():
        if isinstance(value, str):
            block[name] = text(block, name) + value
        elif isinstance(value, dict) and isinstance(block.setdefault(name, {}), dict):
            for inner, item in value.items():
                joined = text(block, name, inner) + item if isinstance(item, str) else item
                block[name][inner] = joined
        elif name == "toolResult" and isinstance(block.setdefault(name, {}), dict):
            block[name]["content"] = [*items(block, name, "content"), *items(value)]
        else:
            block[name] = value


def _answers(response: Any) -> list[dict[str, Any]] | None:
    message = get(response, "output", "message")
    return [as_answer(message)] if isinstance(message, dict) else None


def _tokens(response: Any) -> Tokens | None:
    usage = get(response, "usage")
    if not isinstance(get(usage, "inputTokens"), int):
        return None
    counted = Tokens(sum(count(usage, name) for name in _INPUTS), count(usage, "outputTokens"))
    return counted.with_total(count(usage, "totalTokens"))


def _charges(response: Any) -> list[Charge]:
    context = price_context(
        service_tier=get(response, "serviceTier", "type"),
        speed=get(response, "performanceConfig", "latency"),
    )
    uses = (
        get(block, "toolUse", "type") for block in items(response, "output", "message", "content")
    )
    fees = {"hosted tools": sum(kind == "server_tool_use" for kind in uses)}
    return [Charge(("aws", "default"), response, context=context, fees=fees)]


CODEC = Codec(
    paths={"POST": r"/model/.+/converse(-stream)?$"},
    is_request=lambda request: True,  # Nothing else has these paths.
    prompt_keys=("system", "messages"),
    assemble=_assemble,
    answers=_answers,
    tokens=_tokens,
    charges=_charges,
    usage_fields=(*_INPUTS, "outputTokens", "totalTokens"),
)
