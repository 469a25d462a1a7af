"""Compare JSON data with what a spec wants of it, and say how it differs."""

import json
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from spec27_host.engine.checks import reprs
from spec27_host.engine.checks.typography import simplify
from spec27_host.records.masking import mask_data

Strictness = Literal["exact", "subset", "loose"]
"""`subset` ignores keys that the spec does not name. `loose` also ignores typography, and quotes
around a number."""

NOT_JSON = object()
_MAX_SHOWN_CHARACTERS = 200


class Comparison(NamedTuple):
    """How some data differs from what a spec wants."""

    differences: list[str]
    """One sentence for each difference, without its full stop."""
    unknown: list[str]
    """The paths at which the data was reported in a form that cannot be compared."""


def parse_json(text: str) -> Any:
    """Return the value of JSON text, or `NOT_JSON`."""
    try:
        return json.loads(text, parse_constant=int)  # int() refuses NaN, which is not JSON.
    except (ValueError, RecursionError):
        return NOT_JSON


def show(value: Any, mask: Callable[[str], str]) -> str:
    """Return a value as JSON text for a message, masked and shortened.

    Masking comes first, since half of a secret would not be recognised.
    """
    try:
        text = json.dumps(mask_data(mask, value), ensure_ascii=False)
    except RecursionError:
        return "(deeply nested data)"
    return text if len(text) <= _MAX_SHOWN_CHARACTERS else text[:_MAX_SHOWN_CHARACTERS] + "…"


def compare(
    wanted: Any, found: Any, path: str, mask: Callable[[str], str], strictness: Strictness
) -> Comparison:
    """Compare `found` with `wanted`. `path` names the data in the messages.

    Two lists match only if they have the same length and order.
    """
    unknown = []

    def differences(wanted: Any, found: Any, path: str) -> Iterator[str]:
        if isinstance(wanted, dict | list) and isinstance(found, str) and strictness != "exact":
            # Models give a tool's arguments as JSON text, and agents often report them so.
            parsed = parse_json(found)
            found = found if parsed is NOT_JSON else parsed
        if isinstance(wanted, dict) and isinstance(found, dict):
            for key, item in wanted.items():
                if key in found:
                    yield from differences(item, found[key], f"{path}.{key}")
                else:
                    yield f"{path}.{key} is missing, and should be {show(item, mask)}"
            if strictness == "exact":
                yield from (
                    f"{path}.{key} should not be there" for key in found if key not in wanted
                )
        elif isinstance(wanted, list) and isinstance(found, list) and len(wanted) == len(found):
            for index, pair in enumerate(zip(wanted, found, strict=True)):
                yield from differences(*pair, f"{path}[{index}]")
        elif not _is_same(wanted, found, strictness):
            if strictness != "exact" and isinstance(found, str) and reprs.is_opaque(found, wanted):
                unknown.append(path)
            else:
                yield f"{path} is {show(found, mask)}, not {show(wanted, mask)}"

    return Comparison(list(differences(wanted, found, path)), unknown)


def _is_same(wanted: Any, found: Any, strictness: Strictness) -> bool:
    """Whether two values match as wholes, with the conversions that `strictness` allows."""
    if isinstance(found, str) and strictness != "exact" and found != wanted:
        found = reprs.value_of(found)
    if isinstance(wanted, str) and isinstance(found, str):
        return wanted == found or (strictness == "loose" and simplify(wanted) == simplify(found))
    if isinstance(wanted, str) and strictness != "exact":
        # A variable is always text, so "25" must be able to stand for 25.
        return not isinstance(parsed := parse_json(wanted), str) and _equal(parsed, found)
    if isinstance(found, str) and strictness == "loose":
        return _equal(wanted, parse_json(found))
    return _equal(wanted, found)


def _equal(wanted: Any, found: Any) -> bool:
    """Whether two values are equal as JSON: 1 equals 1.0, but true does not equal 1."""
    return isinstance(wanted, bool) == isinstance(found, bool) and bool(wanted == found)
