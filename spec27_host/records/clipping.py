"""Tame long text, broken text and deep data, so that reports and checks can handle them."""

from typing import Any

from spec27._msgpack import utf8

MAX_DEPTH = 45
"""How deeply JSON data may be nested."""


def clip(text: str, kept: int) -> str:
    """Shorten long text to `kept` characters at each end, with a note of what was left out."""
    if len(text) <= 2 * kept:
        return text
    return text[:kept] + omission(len(text) - 2 * kept) + text[-kept:]


def omission(characters: int) -> str:
    return f"\n[… {characters:,} characters left out …]\n"


def is_too_deep(value: Any, depth: int = 0) -> bool:
    """Whether JSON data is nested over MAX_DEPTH deep, if it starts at `depth`."""
    level = [value]
    while level := [each for each in level if type(each) in (dict, list)]:
        depth += 1
        if depth > MAX_DEPTH:
            return True
        level = [item for each in level for item in (each.values() if type(each) is dict else each)]
    return False


def valid_text(text: str) -> str:
    """Return text that can be encoded, with each lone surrogate (half an emoji) replaced."""
    return text if text.isascii() else utf8(text).decode()
