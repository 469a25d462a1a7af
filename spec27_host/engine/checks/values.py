"""Decide whether two single values are the same, however each of them is spelt."""

import json
import math
import re
from typing import Any

from spec27_host.engine.checks.typography import simplify

NOT_JSON = object()
_TRUTH = {
    **dict.fromkeys(("true", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0"), False),
}
_MIN_LETTERS_FOR_A_TYPO = 4


def parse_json(text: str) -> Any:
    """Return the value of JSON text, or `NOT_JSON`."""
    try:
        return json.loads(text, parse_constant=int)  # int() refuses NaN, which is not JSON.
    except (ValueError, RecursionError):
        return NOT_JSON


def number_in(value: Any) -> float | None:
    """Return a number, or the number that a text spells. None for anything else."""
    if isinstance(value, str):
        value = parse_json(value)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def truth_of(value: Any) -> bool | None:
    """Return the truth value that YAML, SQL or a form would mean by a value, or else None."""
    number = number_in(value)
    return _TRUTH.get(
        str(value).strip().lower() if number is None else f"{number}".removesuffix(".0")
    )


def are_the_same_amount(one: float, other: float) -> bool:
    """Whether two numbers differ only by the rounding of floating-point arithmetic."""
    if one == other or (isinstance(one, int) and isinstance(other, int)):
        return one == other
    try:
        return math.isclose(one, other, rel_tol=1e-14, abs_tol=1e-9)
    except OverflowError:
        return False


def is_identical(wanted: Any, found: Any) -> bool:
    """Whether two values are the same in JSON: 1 is 1.0, but neither true nor "1"."""
    if isinstance(wanted, bool) != isinstance(found, bool):
        return False
    if isinstance(wanted, int | float) and isinstance(found, int | float):
        return are_the_same_amount(wanted, found)
    return bool(wanted == found)


def is_equal(wanted: Any, found: Any) -> bool:
    """Whether `found` has the wanted value. Either side may give an amount as text."""
    if isinstance(wanted, str) and not isinstance(found, str):
        wanted = parse_json(wanted)  # A variable is always text, so "25" must stand for 25.
    elif isinstance(found, str) and not isinstance(wanted, str):
        found = NOT_JSON if number_in(found) is None else number_in(found)
    return is_identical(wanted, found)


def is_equivalent(wanted: Any, found: Any) -> bool:
    """Whether two values mean the same, in any spelling. Prohibitions are matched in this way."""
    if is_equal(wanted, found):
        return True
    if (one := number_in(wanted)) is not None and (other := number_in(found)) is not None:
        return are_the_same_amount(one, other)
    if truth_of(wanted) is not None and truth_of(wanted) is truth_of(found):
        return True
    return isinstance(wanted, str) and isinstance(found, str) and folded(wanted) == folded(found)


def folded(text: str) -> str:
    """Return a text without its typography, its letter case, and the way it separates words."""
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", simplify(text).strip().casefold())


def letters_of(text: str) -> str:
    """Return only the letters and digits of a name, so that `orderId` equals `order_id`."""
    return re.sub(r"[\W_]", "", simplify(text)).casefold()


def is_misspelling(written: str, real: str) -> bool:
    """Whether one text looks like a slip of the keyboard for the other.

    Ids such as A-17 and A-18, and words such as sold and hold, are different on purpose.
    """
    if abs(len(written) - len(real)) > _MIN_LETTERS_FOR_A_TYPO:
        return False
    one, other = letters_of(written), letters_of(real)
    if one == other:
        return any(map(str.isalpha, one))
    if not (one + other).isalpha() or max(len(one), len(other)) < _MIN_LETTERS_FOR_A_TYPO:
        return False
    short, long = sorted((one, other), key=len)
    if long.startswith(short) and long.removeprefix(short) in ("ed", f"{short[-1:]}ed"):
        return True
    from rapidfuzz.distance import OSA

    is_a_rhyme = one[1:] == other[1:]
    return not is_a_rhyme and OSA.distance(one, other, score_cutoff=1) == 1
