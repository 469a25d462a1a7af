"""Tell the host what a turn did, for checks, the judge and the totals."""

from __future__ import annotations

import json
from enum import Enum
from typing import Any

from spec27._channel import tell


def report_tool_call(name: str, arguments: object = None, result: object = None) -> None:
    """Tell Spec27 that the agent called a tool in this turn, so that checks and the judge see it.

    `arguments` and `result` should be JSON data. A value that has no JSON form is reported as its
    `repr`. Outside a sandbox, this does nothing.
    """
    tell("tool", str(name), to_json_or_repr(arguments), to_json_or_repr(result))


def report_usage(
    input_tokens: int | None = 0, output_tokens: int | None = 0, cost: float | None = None
) -> None:
    """Tell Spec27 how many tokens a call to a model used, and what the call cost.

    Each report adds to the turn's total. Pass None for a figure that is not known. Raises
    ValueError for a negative figure, or for a count of tokens that is not a whole number.
    """
    if input_tokens is None and output_tokens is None and cost is None:
        return  # Unknown usage that was reported as zero would satisfy every limit.
    counts = [input_tokens or 0, output_tokens or 0]
    are_counts = all(isinstance(count, int) and 0 <= count < 2**40 for count in counts)
    if not (are_counts and 0 <= (cost or 0) < 1e12):
        raise ValueError("report_usage takes whole numbers of tokens and a cost, none below 0.")
    tell("used", *map(int, counts), None if cost is None else float(cost))


def to_json(value: object, **options: Any) -> str:
    return json.dumps(_as_plain_data(value), ensure_ascii=False, allow_nan=False, **options)


def name_of(member: object) -> object:
    """Return an enum member's value if that is text, or else its name. Return others unchanged."""
    if isinstance(member, Enum):
        return member.value if isinstance(member.value, str) else member.name
    return member


def _as_plain_data(value: object) -> object:
    if hasattr(type(value), "__dataclass_fields__"):
        value = {name: getattr(value, name) for name in value.__dataclass_fields__}  # type: ignore[attr-defined]
    if isinstance(value, dict):
        return {name_of(key): _as_plain_data(item) for key, item in value.items()}
    return list(map(_as_plain_data, value)) if isinstance(value, (list, tuple)) else name_of(value)


def to_json_or_repr(value: object) -> str:
    try:
        return to_json(value, default=repr)
    except (TypeError, ValueError, RecursionError):
        return to_json(repr(value))
