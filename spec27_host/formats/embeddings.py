"""OpenAI's embeddings, which use tokens and can call no tool."""

import re
from typing import Any

from spec27_host.formats.format import Format, ModelResponse, Tokens, count, get


def _read(response: Any) -> ModelResponse | None:
    if not isinstance(get(response, "data"), list):
        return None
    answer = ModelResponse(response.get("model"), cost=get(response, "usage", "cost"))
    usage = response.get("usage")
    if input_tokens := count(usage, "prompt_tokens") or count(usage, "total_tokens"):
        answer.tokens = Tokens(input_tokens, 0)
    # The vectors are large and of no use to a reader, so the step shows only their number.
    vectors = len(response["data"])
    response["data"] = "(1 embedding)" if vectors == 1 else f"({vectors:,} embeddings)"
    return answer


FORMAT = Format(
    re.compile(r"/embeddings$"),
    lambda request: get(request, "input") is not None,
    lambda events: None,
    _read,
    lambda request: [],
    can_call_tools=False,
)
