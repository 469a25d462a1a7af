"""Checks on one reply that need no model."""

import json
import os
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio

from spec27_host.specs.model import Expectation
from spec27_host.transcript import Turn

_QUICK_PATTERN = 0.005
_SLOW_PATTERN = 2.0


class Undecided(Exception):
    """A check could not say yes or no. The message says why."""


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=int)  # Which refuses NaN, as JSON does.
    except (ValueError, RecursionError):
        return False
    return True


_OF_TEXT: dict[str, Callable[[str, Any], bool]] = {
    "equals": lambda reply, value: reply == value,
    "trimmed_equals": lambda reply, value: reply.strip() == value,
    "one_of": lambda reply, values: reply in values,
    "contains": lambda reply, value: value in reply,
    "icontains": lambda reply, value: value.casefold() in reply.casefold(),
    "starts_with": lambda reply, value: reply.startswith(value),
    "ends_with": lambda reply, value: reply.endswith(value),
    "is_json": lambda reply, value: _is_json(reply) == value,
    "max_length": lambda reply, value: len(reply) <= value,
}
_OF_TURN: dict[str, Callable[[Turn, Any], tuple[bool, str]]] = {
    "max_seconds": lambda turn, value: (turn.seconds <= value, f"It took {turn.seconds:g} s."),
}


def describe(expected: Expectation, mask: Callable[[str], str]) -> str:
    value = expected.value
    if expected.kind == "python":
        return f"python {os.path.basename(str(value))}"
    if isinstance(value, list):
        value = list(map(mask, value))
    elif isinstance(value, str):
        value = mask(value)
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    return f"{expected.kind} {json.dumps(value, ensure_ascii=False)}"


async def holds(expected: Expectation, turn: Turn, reply: str) -> tuple[bool, str]:
    """Also returns what was found, where the reply does not show it."""
    kind, value = expected.kind.removeprefix("not_"), expected.value
    if kind in _OF_TURN:
        return _OF_TURN[kind](turn, value)
    # Text that looks the same may be stored as é or as e with an accent.
    reply, value = _composed(reply), _composed(value)
    found = await search(str(value), reply) if kind == "regex" else _OF_TEXT[kind](reply, value)
    return found != (kind != expected.kind), ""


def _composed(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_composed, value))
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


async def search(pattern: str, text: str) -> bool:
    import regex

    def attempt(seconds: float) -> bool:
        return bool(regex.search(pattern, text, timeout=seconds, concurrent=True))

    with suppress(TimeoutError):
        return attempt(_QUICK_PATTERN)
    try:
        return await anyio.to_thread.run_sync(attempt, _SLOW_PATTERN)
    except (TimeoutError, MemoryError):
        raise Undecided(
            f"The regular expression took over {_SLOW_PATTERN:g} s. Simplify its nested repeats."
        ) from None
