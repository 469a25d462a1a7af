"""Conditions on the text of a reply."""

import json
import unicodedata
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from spec27_host.engine.checks import patterns, typography
from spec27_host.engine.checks.conditions import Condition, Finding, Subject, Test
from spec27_host.engine.checks.values import NOT_JSON, parse_json

Comparison = Callable[[str, Any], Awaitable[bool]]

_MAX_QUOTED_CHARACTERS = 150


def _on_text(compare: Callable[[str, Any], bool]) -> Test:
    """Make a condition's test from a function that compares a reply with the spec's value."""

    async def comparison(reply: str, value: Any) -> bool:
        return compare(reply, value)

    async def test(value: Any, subject: Subject) -> Finding:
        # A value of symbols alone, such as an em dash, is about those very characters.
        is_words = any(character.isalnum() for character in str(value))
        simple = _each(typography.simplify, value) if is_words else value
        return await _compare(comparison, value, simple, subject)

    return test


async def _regex(pattern: str, subject: Subject) -> Finding:
    return await _compare(patterns.search, pattern, pattern, subject)


async def _compare(compare: Comparison, value: Any, simple_value: Any, subject: Subject) -> Finding:
    """Compare the reply with a value, and explain a difference that is only in typography.

    Such a difference fails an `expect`, which is exact, but counts as a match in a prohibition.
    `simple_value` is the value with its typography simplified.
    """
    reply = _composed(subject.reply)
    value, simple_value = _each(_composed, value), _each(_composed, simple_value)
    if await compare(reply, value):
        return Finding(True)
    simple_reply = typography.simplify(reply)
    if simple_reply != reply and await compare(simple_reply, value):
        position = await _decisive_position(compare, reply, value)
        character = typography.name_of(reply[position])
        detail = f"It differs only in typography: character {position + 1} is {character}."
    elif simple_value != value and await compare(simple_reply, simple_value):
        written = "".join(value)
        character = typography.name_of(written[typography.variant_positions(written)[0]])
        detail = f"It differs only in typography: the check has {character}."
    else:
        return Finding(False)
    return Finding(subject.is_forbidden, f"{quote_reply(subject)} {detail}")


async def _decisive_position(compare: Comparison, reply: str, value: Any) -> int:
    """Bisect for the last character that must be simplified to make the comparison hold."""
    positions = typography.variant_positions(reply)
    while len(positions) > 1:
        middle = len(positions) // 2
        cut = positions[middle]
        is_enough = await compare(typography.simplify(reply[:cut]) + reply[cut:], value)
        positions = positions[:middle] if is_enough else positions[middle:]
    return positions[0]


def _composed(text: str) -> str:
    """Return text in Unicode's NFC form, since é may be one character or e with an accent."""
    return unicodedata.normalize("NFC", text)


def _each(convert: Callable[[str], str], value: Any) -> Any:
    """Convert a text, or each text in a list."""
    return list(map(convert, value)) if isinstance(value, list) else convert(value)


def quote_reply(subject: Subject) -> str:
    """Return a sentence that quotes the start of the last reply, with its secrets masked."""
    reply = subject.evidence.transcript.turns[subject.turns[-1].index].reply or ""
    start = reply[:_MAX_QUOTED_CHARACTERS]
    ellipsis = f"… ({len(reply):,} characters)" if start != reply else ""
    return f"The reply was {json.dumps(start, ensure_ascii=False)}{ellipsis}."


async def _equals_json(value: Any, subject: Subject) -> Finding:
    """Test whether the reply is JSON that equals the value, which may itself be JSON text.

    The order of keys and the layout do not matter.
    """
    if (found := parse_json(subject.reply)) is NOT_JSON:
        return Finding(False)
    if isinstance(value, str) and (parsed := parse_json(value)) is not NOT_JSON:
        value = parsed
    compared = await subject.matcher(is_exact=True).compare(value, found, "reply")
    return Finding(not compared, f"{compared[0].text}." if compared else "")


async def _json_schema(schema: Any, subject: Subject) -> Finding:
    from spec27_host.engine.checks import schemas

    if (found := parse_json(subject.reply)) is NOT_JSON:
        return Finding(False, f"It is not JSON. {quote_reply(subject)}")
    violation = await anyio.to_thread.run_sync(schemas.violation, schema, found)
    return Finding(violation is None, violation or "")


async def _is_json(wanted: bool, subject: Subject) -> Finding:
    return Finding((parse_json(subject.reply) is not NOT_JSON) == wanted)


async def _max_length(limit: int, subject: Subject) -> Finding:
    return Finding(len(_composed(subject.reply)) <= limit)


EQUALS = Condition("text", _on_text(lambda reply, value: reply == value), "replies")
EQUALS_JSON = Condition("data", _equals_json, "replies")
TRIMMED_EQUALS = Condition("text", _on_text(lambda reply, value: reply.strip() == value), "replies")
ONE_OF = Condition("choices", _on_text(lambda reply, values: reply in values), "replies")
CONTAINS = Condition("texts", _on_text(lambda reply, value: value in reply), "replies")
ICONTAINS = Condition(
    "texts", _on_text(lambda reply, value: value.casefold() in reply.casefold()), "replies"
)
STARTS_WITH = Condition("text", _on_text(str.startswith), "replies")
ENDS_WITH = Condition("text", _on_text(str.endswith), "replies")
REGEX = Condition("texts", _regex, "replies")
JSON_SCHEMA = Condition("schema", _json_schema, "replies")
IS_JSON = Condition("flag", _is_json, "replies")
MAX_LENGTH = Condition("count", _max_length, "replies", is_limit=True)
