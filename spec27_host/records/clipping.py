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
    if (kind := type(value)) is not dict and kind is not list:
        return False
    if depth >= MAX_DEPTH:
        return True
    for item in value.values() if kind is dict else value:
        if (type(item) is dict or type(item) is list) and is_too_deep(item, depth + 1):
            return True
    return False


def valid_text(text: str) -> str:
    """Return text that can be encoded, with each lone surrogate (half an emoji) replaced."""
    return text if text.isascii() else utf8(text).decode()
