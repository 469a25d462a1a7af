"""OpenAI's embeddings, which use tokens and can call no tool."""

import re
from typing import Any

from spec27_host.gateway.formats.format import Answer, Format, Tokens, count, get


def _read(response: Any) -> Answer | None:
    if not isinstance(get(response, "data"), list):
        return None
    answer = Answer(response.get("model"), cost=get(response, "usage", "cost"))
    if given := count(response, "usage", "prompt_tokens") or count(
        response, "usage", "total_tokens"
    ):
        answer.tokens = Tokens(given, 0)
    response["data"] = f"({len(response['data']):,} embeddings)"  # No use to a reader, and large.
    return answer


FORMAT = Format(
    re.compile(r"/embeddings$"),
    lambda request: get(request, "input") is not None,
    lambda events: None,
    _read,
    lambda request: [],
    can_call_tools=False,
)
