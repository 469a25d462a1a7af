"""Checks on one reply that need no model."""

import json
import os
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio

from spec27_host.records.transcript import Turn
from spec27_host.specs.model import Expectation

BLIND = "A secret in the reply was not stored, so this new check needs a new run."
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


def _of_turn(kind: str, value: Any, turn: Turn) -> tuple[bool, str]:
    if kind == "max_seconds":
        return turn.seconds <= value, f"It took {turn.seconds:g} s."
    if kind == "max_tokens":
        if turn.usage is None:
            raise Undecided("The agent reported no token use. Have it call report_usage.")
        return turn.usage.tokens <= value, f"It used {turn.usage.tokens:,} tokens."
    if kind == "tool_called":
        names = [call.name for call in turn.tool_calls]
        return value in names, f"It called {', '.join(names)[:500] or 'no tool'}."
    if (task := turn.task) is None:
        return False, "The turn has no task: the agent is not a Skill."
    if kind == "artifact":
        names = [artifact.name for artifact in task.artifacts]
        return value in names, f"Its artifacts were: {', '.join(names)[:500] or 'none'}."
    found = task.state if kind == "task_state" else task.slot or "null"
    return found == value, f"It was {found}."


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
    if kind != "regex" and kind not in _OF_TEXT:
        found, what = _of_turn(kind, value, turn)
        return found != (kind != expected.kind), what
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
