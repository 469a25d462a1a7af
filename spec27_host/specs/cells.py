"""Recognise a list in one cell of a table, however the tool that saved it wrote it."""

import json
import re
from contextlib import suppress

from spec27_host.specs.templates import as_text

_MAX_LIST_CHARACTERS = 100_000
_MAX_WORDS_IN_AN_ITEM = 4
# Python's lists, tuples and sets, numpy's arrays, PostgreSQL's arrays and R's vectors.
_BRACKETS = re.compile(r"(?:array\()?\[(.*)\](?:, dtype=.*)?\)?|\{(.*)\}|c?\((.*)\)", re.S)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\u201c[^\u201d]*\u201d|\u2018[^\u2019]*\u2019"""
_ITEM = re.compile(rf"""\s*(?:({_QUOTED})\s*,?|([^,:'"\[\]{{}}]+)(?:,|$))\s*""", re.S)
_NUMBER = re.compile(r"\W?[\d,.]+\W?")


def quoted_list(cell: str) -> list[str] | None:
    """The items of a list that cannot be taken for anything else: `["a", "b"]` or `('a', 'b')`."""
    items = _items_in_brackets(cell)
    return [text for text, _ in items] if items and all(quoted for _, quoted in items) else None


def bracketed_list(cell: str) -> list[str] | None:
    """Also `[a, b]`, `{a,b}` and any JSON list. `[REDACTED]` is text."""
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):
            return list(map(as_text, json.loads(cell, parse_int=str, parse_float=str)))
    items = _items_in_brackets(cell)
    if items and len(items) > 1 and not cell.startswith("("):
        return [text for text, _ in items]
    return quoted_list(cell)


def separated_list(cell: str) -> list[str] | None:
    """Short values between bars, line breaks, semicolons or commas. It may also be a phrase."""
    separator = next((mark for mark in "|\n;," if mark in cell), None)
    if separator is None or (separator == "," and _is_one_number(cell)):
        return None
    items = quoted_list(f"[{cell}]") or [part.strip() for part in cell.split(separator)]
    items = [item for item in items if item]
    is_short = all(len(item.split()) <= _MAX_WORDS_IN_AN_ITEM for item in items)
    return items if is_short and len(items) > 1 else None


def _is_one_number(cell: str) -> bool:
    """As in 1,250.00 or 12,50, and unlike 4471,4472."""
    return bool(_NUMBER.fullmatch(cell)) and not re.search(r",\d{4}", cell)


def _items_in_brackets(cell: str) -> list[tuple[str, bool]] | None:
    """Each item, and whether it was in quotes."""
    found = len(cell) <= _MAX_LIST_CHARACTERS and _BRACKETS.fullmatch(cell.strip())
    if not found:
        return None
    inside, position, items = found[found.lastindex or 1].strip(), 0, []
    while position < len(inside):
        if not (item := _ITEM.match(inside, position)):
            return None
        position = item.end()
        items.append((_unquoted(item[1]), True) if item[1] else (item[2].strip(), False))
    return items


def _unquoted(text: str) -> str:
    with suppress(ValueError):
        return as_text(json.loads(text))
    return re.sub(r"\\(['\"\\])", r"\1", text[1:-1])
