"""Notice when a server has silently dropped part of a prompt, as Ollama does with a long one.

The only sign is the response's `prompt_tokens`. Tokenizers differ too much for that count to prove
anything, so a suspicious count is tested by sending the prompt again with padding. The count of a
server that reads everything grows. The count of a server that cuts the prompt does not.
"""

import random
import re
from collections.abc import Awaitable, Callable

from spec27_host.engine.llm.responses import Response

Messages = list[dict[str, str]]

SHORT_PROMPT: Messages = [{"role": "user", "content": "Say OK."}]
"""A prompt that no filter objects to, and that fits any context window."""

# No context window is this small, so a lower count is a dummy value or is missing.
_MIN_WINDOW_TOKENS = 256
# Ollama reports the window's size, or half of it plus a few tokens: 4,096, 2,050 or 2,051.
_USUAL_WINDOW_STEP_TOKENS = 1024
_ROUND_WINDOW_STEP_TOKENS = 1000
_WINDOW_OFFSETS_TOKENS = range(-1, 5)
# Ordinary text has fewer characters in a token than these.
_MAX_CHARACTERS_PER_TOKEN = 6
_MAX_CJK_CHARACTERS_PER_TOKEN = 2
_CJK = "[\u2e80-\ud7ff\uf900-\ufaff]+"  # Slow to compile, so left until it is used.
_PADDING_WORDS = 64
_SAME_COUNT_TOLERANCE_TOKENS = 4


async def was_cut(
    prompt: Messages, response: Response, count_tokens: Callable[[Messages], Awaitable[int]]
) -> bool:
    """Whether the server read only part of `prompt` when it gave `response`.

    `count_tokens` sends a prompt and returns the server's count. Most responses need no such call.
    """
    counted = response.input_tokens
    if not is_suspicious("".join(message["content"] for message in prompt), response):
        return False
    growth = await count_tokens(_padded(prompt)) - counted
    if _is_window_size(counted, _USUAL_WINDOW_STEP_TOKENS):
        # A count that falls means that the window had no room for the padding, or for a reply.
        return growth <= _SAME_COUNT_TOLERANCE_TOKENS
    if abs(growth) > _SAME_COUNT_TOLERANCE_TOKENS:
        return False
    # A mock server's count does not grow either, but it is the same for a short prompt too.
    return await count_tokens(SHORT_PROMPT) != counted


def is_suspicious(text: str, response: Response) -> bool:
    """Whether the count of tokens looks like a window's size, or is too low for `text`."""
    counted = response.input_tokens
    # A token is at least one byte, so a text of fewer bytes than the count was read whole.
    if counted < _MIN_WINDOW_TOKENS or len(text.encode(errors="replace")) <= counted:
        return False
    steps = (_USUAL_WINDOW_STEP_TOKENS, _ROUND_WINDOW_STEP_TOKENS)
    if any(_is_window_size(counted, step) for step in steps):
        return True
    cjk = sum(map(len, re.findall(_CJK, text)))
    fewest = (len(text) - cjk) / _MAX_CHARACTERS_PER_TOKEN + cjk / _MAX_CJK_CHARACTERS_PER_TOKEN
    # Some servers leave cached tokens out of the count.
    return counted + response.cached_tokens < fewest


def _is_window_size(tokens: int, step: int) -> bool:
    """Whether `tokens` is a multiple of `step`, give or take a few."""
    return any((tokens - offset) % step == 0 for offset in _WINDOW_OFFSETS_TOKENS)


def _padded(prompt: Messages) -> Messages:
    # The padding is random and comes first, so that no part of the prompt is found in a cache.
    padding = " ".join(random.randbytes(4).hex() for _ in range(_PADDING_WORDS))
    first, *rest = prompt
    return [first | {"content": f"{padding}\n\n{first['content']}"}, *rest]
