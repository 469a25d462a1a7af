"""The copies of a conversation's fields by which pages filter and group it."""

import unicodedata

from spec27_host.records.figures.causes import titles_of
from spec27_host.records.results import Result

_MAX_CHARACTERS = 300  # PostgreSQL limits the size of an index's entry.


def searchable(text: str) -> str:
    """Normalize text for searching, so that case, spacing and Unicode forms do not matter."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def columns_of(result: Result) -> dict[str, str | None]:
    """Return the values of a conversation's columns for filtering and grouping."""
    cause, kind = titles_of(result) or (None, None)
    return {
        "ending": result.ending,
        "search": _storable(searchable(result.label)),
        "cause": cause and _storable(cause),
        "cause_kind": kind and _storable(kind),
    }


def _storable(text: str) -> str:
    return text.replace("\0", "\ufffd")[:_MAX_CHARACTERS]
