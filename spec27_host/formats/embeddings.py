"""OpenAI's embeddings, which use tokens and can call no tool."""

import re
from typing import Any

from spec27_host.formats.codec import Codec, Tokens
from spec27_host.formats.fields import count, get


def _answers(response: Any) -> list[dict[str, Any]] | None:
    if not isinstance(get(response, "data"), list):
        return None
    # The vectors are large and of no use to a reader, so the step shows only their number.
    vectors = len(response["data"])
    response["data"] = "(1 embedding)" if vectors == 1 else f"({vectors:,} embeddings)"
    return []


def _tokens(response: Any) -> Tokens | None:
    used = count(response, "usage", "prompt_tokens") or count(response, "usage", "total_tokens")
    return Tokens(used, 0) if used else None


CODEC = Codec(
    re.compile(r"/embeddings$"),
    lambda request: get(request, "input") is not None,
    ("input",),
    lambda events: None,
    _answers,
    _tokens,
    can_call_tools=False,
)
