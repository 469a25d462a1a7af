"""OpenAI's embeddings, which use tokens and can call no tool."""

from typing import Any

from spec27_host.formats.codec import Codec
from spec27_host.formats.fields import count, get, text
from spec27_host.formats.usage import Charge, Tokens


def _without_vectors(response: Any) -> Any:
    """Leave only their number."""
    vectors = get(response, "data")
    if not isinstance(vectors, list):
        return response
    note = "(1 embedding)" if len(vectors) == 1 else f"({len(vectors):,} embeddings)"
    return response | {"data": note}


def _tokens(response: Any) -> Tokens | None:
    used = count(response, "usage", "prompt_tokens") or count(response, "usage", "total_tokens")
    return Tokens(used, 0) if used else None


def _charges(response: Any) -> list[Charge]:
    usage = {"prompt_tokens": (_tokens(response) or [0])[0]}
    return [Charge(("openai", "embeddings"), {"usage": usage})]


CODEC = Codec(
    paths={"POST": r"/embeddings$"},
    is_request=lambda request: get(request, "input") is not None,
    prompt_keys=("input",),
    assemble=lambda events: None,
    answers=lambda response: [] if " embedding" in text(response, "data") else None,
    tokens=_tokens,
    charges=_charges,
    usage_fields=("prompt_tokens", "total_tokens"),
    shorten=_without_vectors,
    can_call_tools=False,
)
