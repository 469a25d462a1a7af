"""Fill {{name}} placeholders."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from spec27._paths import at_path
from spec27_host.specs.documents import typed

LITERAL_BRACES = "{{'{{'}}"
"""The placeholder that stands for two opening braces, as it does in Jinja."""

# Matches LITERAL_BRACES, with either kind of quote, or else a placeholder with a name.
_PLACEHOLDER = re.compile(r"""\{\{(?:\s*(['"])\{\{\1\s*|(?P<name>[^{}]{1,400}))\}\}""")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")
MISSING = object()
"""What a look-up returns if there is no such value. None cannot say that, since it is a value."""


def render(text: str, value_of: Callable[[str], str | None]) -> str:
    """Return the text with its placeholders filled in.

    `value_of` gives the text for a name, or None to leave that placeholder as it is.
    """

    def fill(match: re.Match[str]) -> str:
        if match["name"] is None:
            return "{{"
        value = value_of(match["name"].strip())
        return match[0] if value is None else value

    return _PLACEHOLDER.sub(fill, text) if "{{" in text else text


def split_at_placeholders(text: str) -> list[str]:
    """Cut the text into its placeholders and the stretches between them."""
    cuts = [0, *(cut for match in _PLACEHOLDER.finditer(text) for cut in match.span()), len(text)]
    return [text[start:end] for start, end in pairwise(cuts) if start < end]


def names_in(text: str) -> Iterator[str]:
    """Yield the name in each placeholder of the text."""
    return (match["name"].strip() for match in _PLACEHOLDER.finditer(text) if match["name"])


def is_identifier(name: str) -> bool:
    """Return whether a name is clearly a variable's, and cannot be meant as plain text."""
    return bool(_IDENTIFIER.fullmatch(name))


def look_up(values: dict[str, Any], name: str) -> Any:
    """Return the value with exactly this name, or else at this dotted path, or else MISSING."""
    return values[name] if name in values else at_path(values, name, MISSING)


def as_text(value: Any) -> str:
    """Return a value as it is written into a text. Lists and mappings become compact JSON."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".")
    return json.dumps(typed(value), separators=(",", ":"), ensure_ascii=False)


def as_plain_text(value: Any) -> Any:
    """Return a variable's value as it was typed: `007` stays text, and a blank is empty text."""
    if isinstance(value, dict):
        return {key: as_plain_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_plain_text(item) for item in value]
    if value is None:
        return ""
    return str(value) if isinstance(value, str) else value


def leaves(value: Any) -> list[str]:
    """Return the text of each single value in JSON data, leaving out the blank ones."""
    if isinstance(value, (dict, list)):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in leaves(item)]
    return [text] if (text := as_text(value)).strip() else []


def map_texts(value: Any, convert: Callable[[str], str], *, keys: bool = False) -> Any:
    """Apply a function to each string in JSON data, and with `keys` to its keys too."""
    if isinstance(value, dict):
        return {
            convert(key) if keys else key: map_texts(item, convert, keys=keys)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [map_texts(item, convert, keys=keys) for item in value]
    return convert(value) if isinstance(value, str) else value
