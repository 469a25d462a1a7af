"""The operators that may stand for a value in a pattern, as in `amount: {$gt: 100}`."""

import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

from spec27_host.engine.checks.patterns import pattern_error
from spec27_host.engine.checks.values import are_the_same_amount, number_in

ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}
OPERATORS = (*ORDERINGS, "$eq", "$regex", "$contains", "$exists")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def is_a_test(pattern: Any) -> bool:
    """Whether a part of a pattern is made of operators, and so is no value."""
    return isinstance(pattern, dict) and bool(pattern) and all(k in OPERATORS for k in pattern)


def is_in_order(name: str, found: Any, bound: Any) -> bool | None:
    """Apply an operator such as `$gt` to two numbers or two dates. None for any other pair."""
    number, limit = number_in(found), number_in(bound)
    if number is not None and limit is not None:
        return ORDERINGS[name](limit if are_the_same_amount(number, limit) else number, limit)
    if all(isinstance(each, str) and _DATE.match(each) for each in (found, bound)):
        return ORDERINGS[name](found.replace(" ", "T")[: len(bound)], bound.replace(" ", "T"))
    return None


def errors_in(pattern: Any) -> Iterator[str]:
    """Yield a message for each operator of a pattern that could never be applied."""
    if isinstance(pattern, list):
        yield from (error for item in pattern for error in errors_in(item))
    if not isinstance(pattern, dict):
        return
    for name, value in pattern.items():
        if not is_a_test(pattern) or name in ("$eq", "$contains"):
            yield from errors_in(value)
        elif name in ORDERINGS and is_in_order(name, value, value) is None:
            yield f"{name} takes a number, or a date such as 2027-01-31."
        elif name == "$exists" and not isinstance(value, bool):
            yield "$exists takes true or false."
        elif name == "$regex" and (error := pattern_error(str(value))):
            yield error
