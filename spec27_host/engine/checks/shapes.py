"""Tell a pattern that does not fit its data from one that names something which never happened.

A prohibition holds if its pattern does not match. So a pattern that could never have matched must
be noticed, or it would always pass.
"""

from itertools import islice
from typing import Any

import msgspec

from spec27_host.engine.checks.values import is_misspelling

_MAX_RECORDS_COMPARED = 20


def mistake_in_key(key: str, wanted: Any, found: dict[str, Any]) -> str | None:
    """Say why a pattern's key, which `found` lacks, looks like a mistake. None if it does not."""
    if "*" in key:
        return "* is not a wildcard here. Name each key, or use a Python check"
    if "." in key and key.partition(".")[0] in found:
        return "Write each key of a path as a mapping of its own"
    if similar := next((name for name in found if is_misspelling(key, name)), None):
        return f"Did you mean {similar}?"
    if isinstance(wanted, dict) and (inner := wanted.keys() & found.keys()):
        return f"Leave that level out: {min(inner)} is one level higher"
    below = (v for v in islice(found.values(), _MAX_RECORDS_COMPARED) if isinstance(v, dict))
    is_misspelt_below = any(is_misspelling(key, name) for inner in below for name in inner)
    if is_misspelt_below or msgspec.json.encode(key) in msgspec.json.encode(found):
        return f"{key} is deeper in the data. Add the keys that lead to it"
    return None


def is_an_id(key: str) -> bool:
    """Whether a key looks like the id of a record, and not like the name of a field."""
    return any(character.isdigit() or character == "@" for character in key)


def holds_records(mapping: dict[str, Any]) -> bool:
    """Whether a mapping is a collection, whose keys come and go, and not one record."""
    return all(map(is_an_id, mapping)) or all(isinstance(v, dict) for v in mapping.values())


def could_name_a_record(key: str, mapping: dict[str, Any]) -> bool:
    """Whether a key that a mapping lacks is like the keys of its records."""
    has_only_ids = bool(mapping) and all(map(is_an_id, mapping))
    return is_an_id(key) or (holds_records(mapping) and not has_only_ids)


def kind_of(value: Any) -> str:
    """Name the JSON type of a value."""
    kinds = {bool: "true or false", int: "a number", float: "a number", str: "text"}
    return (kinds | {dict: "a mapping", list: "a list"}).get(type(value), "null")
