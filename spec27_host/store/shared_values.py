"""Store only once the large values that a plan's cases share, such as a prompt in 5,000 rows.

Such a plan is `{"shared": [VALUE, …], "plan": PLAN}`. In a case, `{"$shared": N}` stands for a
field, or for one entry of a field that is a list or a mapping.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from spec27_host.records.cases import Case
from spec27_host.store.records import Plan

_KEY = "$shared"
_LARGE_VALUE_BYTES = 256
_LARGE_CASE_BYTES = 2048
_EMPTY_CASE = asdict(Case(name="", phases=[]))

_encode = msgspec.json.Encoder().encode


def encode_plans(plans: Sequence[Plan]) -> str:
    """Encode a run's plans as JSON. `upgrading.decode_plans` reads this."""
    each = list(map(packed, plans))
    return _encode(each[0] if len(each) == 1 else each).decode()


def packed(plan: Plan) -> object:
    """Return the plan as it is to be encoded, with references in place of its large values."""
    cases = plan.spec.cases
    if len(cases) < 2 or all(len(_encode(case)) < _LARGE_CASE_BYTES for case in cases):
        return plan
    table = _Table()
    shortened: list[Any] = [table.shorten_case(case) for case in cases]
    shared = list(map(msgspec.Raw, table.numbers))
    return {"shared": shared, "plan": replace(plan, spec=replace(plan.spec, cases=shortened))}


def unpacked(stored: dict[str, Any]) -> dict[str, Any]:
    """Undo `packed` on decoded JSON. The cases then share their values in memory too."""
    if "shared" not in stored:
        return stored

    def is_reference(value: Any) -> bool:
        return isinstance(value, dict) and _KEY in value and type(value[_KEY]) is int

    def filled(value: Any) -> Any:
        return stored["shared"][value[_KEY]] if is_reference(value) else value

    plan: dict[str, Any] = stored["plan"]
    for case in plan["spec"]["cases"]:
        for name, value in case.items():
            case[name] = filled(value) if is_reference(value) else _map_entries(filled, value)
    return plan


class _Table:
    """Numbers the distinct large values of a plan's cases."""

    def __init__(self) -> None:
        self.numbers: dict[bytes, int] = {}
        self._by_identity: dict[int, dict[str, int]] = {}
        """References by `id()`, so that an object is encoded once.

        The plan keeps the objects alive.
        """

    def shorten_case(self, case: Case) -> dict[str, Any]:
        fields = {k: v for k, v in asdict(case).items() if v != _EMPTY_CASE[k] or k == "phases"}
        return {name: self._shorten_field(value) for name, value in fields.items()}

    def _shorten_field(self, value: Any) -> Any:
        has_entries = isinstance(value, list) or (isinstance(value, dict) and _KEY not in value)
        return _map_entries(self._shorten, value) if has_entries else self._shorten(value)

    def _shorten(self, value: Any) -> Any:
        if id(value) not in self._by_identity:
            text = _encode(value)
            # A value that looks like a reference goes into the table, which is never expanded.
            if len(text) < _LARGE_VALUE_BYTES and _KEY.encode() not in text:
                return value
            self._by_identity[id(value)] = {_KEY: self.numbers.setdefault(text, len(self.numbers))}
        return self._by_identity[id(value)]


def _map_entries(function: Any, value: Any) -> Any:
    """Apply a function to each entry of a list or a mapping. Other values are left alone."""
    if isinstance(value, dict):
        return {key: function(item) for key, item in value.items()}
    return list(map(function, value)) if isinstance(value, list) else value
