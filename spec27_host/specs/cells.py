"""Recognise a list in one cell of a table, however the tool that saved it wrote it."""

import json
import re
from contextlib import suppress
from typing import Any

from spec27_host.specs.templates import as_text

_MAX_LIST_CHARACTERS = 100_000
_MAX_WORDS_IN_AN_ITEM = 4
# Python's lists, tuples and sets, numpy's arrays, PostgreSQL's arrays and R's vectors.
_BRACKETS = re.compile(r"(?:array\()?\[(.*)\](?:, dtype=.*)?\)?|\{(.*)\}|c?\((.*)\)", re.S)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\u201c[^\u201d]*\u201d|\u2018[^\u2019]*\u2019"""
# One item of a list: in quotes (group 1), or bare (group 2).
_ITEM = re.compile(rf"""\s*(?:({_QUOTED})\s*,?|([^,:'"\[\]{{}}]+)(?:,|$))\s*""", re.S)
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)")
_MAY_BE_AN_ARRAY = re.compile(r"\{\w[\w .-]*\}|\[(?![A-Z_]+\])\w[\w .-]*\]")
_BULLET = re.compile(r"\A([-*\u2022]|\d+[.)])\s+")
_NUMBER = re.compile(r"\W?[\d,.]+\W?")


def quoted_list(cell: str) -> list[str] | None:
    """Return the items of a cell that can only be a list, such as `['a', 'b']`, or else None."""
    items = _items_in_brackets(cell)
    if items and all(is_quoted for _, is_quoted in items):
        return [text for text, _ in items]
    return None


def json_list(cell: str) -> list[Any] | None:
    """Return the items of a JSON list, or else None. Numbers stay text, as they were typed."""
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):
            return list(json.loads(cell, parse_int=str, parse_float=str))
    return None


def bracketed_list(cell: str) -> list[str] | None:
    """Return the items of a list in brackets, with or without quotes, or else None.

    `[a, b]` and `{a,b}` are lists, and so are codes such as `[4471 4472]` and `{A-1}`. `[REDACTED]`
    is text.
    """
    if quoted := quoted_list(cell):
        return quoted
    items = _items_in_brackets(cell)
    if not items or cell.startswith("("):  # Unquoted words in parentheses are prose.
        return None
    if len(items) > 1:
        return [text for text, _ in items]
    words = items[0][0].split()
    return words if all(map(_is_code, words)) else None


def separated_list(cell: str) -> tuple[list[str] | None, bool]:
    """Return the values between bars, line breaks, semicolons or commas, or None for a phrase.

    Also return whether the cell may be either. Its values then include the whole phrase.
    """
    separator = next((mark for mark in "|\n;," if mark in cell), None)
    if separator is None:
        return ([cell, cell[1:-1]], True) if _MAY_BE_AN_ARRAY.fullmatch(cell) else (None, False)
    if separator == "," and _is_one_number(cell):
        return None, False
    parts = quoted_list(f"[{cell}]") or [part.strip() for part in cell.split(separator)]
    items = [part for part in parts if part]
    if not items or not all(re.search(r"\w", item) for item in items):
        return None, False  # Such as <|im_start|>.
    if separator == "|":
        return items, False
    if separator == "\n" and all(map(_BULLET.match, items)):
        return [_BULLET.sub("", item) for item in items], False
    are_short = all(len(item.split()) <= _MAX_WORDS_IN_AN_ITEM for item in items)
    is_in_doubt = are_short or separator == "\n" or any(map(_is_code, items))
    return ([*items, cell], True) if is_in_doubt else (None, False)


def _is_code(text: str) -> bool:
    """Return whether the text is one word with a digit in it, and so is unlikely to be prose."""
    return len(text.split()) == 1 and any(map(str.isdigit, text))


def _is_one_number(cell: str) -> bool:
    """Return whether the commas are part of a number, as in 1,250.00 or 12,50 but not 4471,4472."""
    return bool(_NUMBER.fullmatch(cell)) and not re.search(r",\d{4}", cell)


def _items_in_brackets(cell: str) -> list[tuple[str, bool]] | None:
    """Return each item of a list in brackets with whether it was in quotes, or else None."""
    if len(cell) > _MAX_LIST_CHARACTERS or not (found := _BRACKETS.fullmatch(cell.strip())):
        return None
    inside = _NUMPY_SCALAR.sub(r"\1", found[found.lastindex or 1].strip())
    position, items = 0, []
    while position < len(inside):
        if not (item := _ITEM.match(inside, position)):
            return None
        position = item.end()
        quoted, bare = item.groups()
        items.append((_unquoted(quoted), True) if quoted else (bare.strip(), False))
    return items


def _unquoted(text: str) -> str:
    with suppress(ValueError):
        return as_text(json.loads(text))
    return re.sub(r"\\(['\"\\])", r"\1", text[1:-1])
