"""Check a spec's regular expression, and search with it for a limited time."""

import re
from contextlib import suppress

import anyio

from spec27_host.engine.checks.check import Undecided

_INLINE_SECONDS = 0.005  # A search that takes longer goes on in a thread.
_MAX_SECONDS = 2.0


async def search(text: str, pattern: str) -> bool:
    """Whether the pattern matches anywhere in the text. Raises Undecided at the timeout."""
    with suppress(Undecided):
        return search_now(text, pattern, _INLINE_SECONDS)
    return await anyio.to_thread.run_sync(search_now, text, pattern)


def search_now(text: str, pattern: str, seconds: float = _MAX_SECONDS) -> bool:
    """Do the same as `search`, in a thread that may be held up."""
    import regex

    try:
        return bool(regex.search(pattern, text, timeout=seconds, concurrent=True))
    except (TimeoutError, MemoryError):
        raise Undecided(
            f"The regular expression took over {seconds:g} s. Simplify its nested repeats."
        ) from None


def pattern_error(pattern: str) -> str | None:
    """Return why a regular expression cannot be used, or None if it can."""
    import regex

    # The engine writes out each counted repeat, so nested ones can take all memory to compile.
    # `copies` has an estimate of that size for the whole pattern and for each open group.
    copies, depth = [1], 0
    for token in re.findall(r"\\.|\)\{\d{1,12}|\{\d{1,12}|[()]", pattern, re.S):
        if token == "(":
            copies, depth = [*copies, 1], depth + 1
        elif token[0] == ")" and depth:
            depth -= 1
            inner = copies.pop() * max(1, int(token[2:] or 1))
            copies[-1] += inner
        elif token[0] == "{":
            copies[-1] += int(token[1:])
    if sum(copies) > 100_000:
        return "This regular expression repeats over 100,000 times, the limit. Use + or *."
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        return f"This is not a regular expression: {error}."
    return None
