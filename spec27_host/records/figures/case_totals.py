"""Add up a run's results by case, which is all that a comparison needs of them."""

from array import array
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from spec27_host.records.figures.comparison import Outcome
from spec27_host.records.figures.rises import Spending
from spec27_host.records.figures.summary import timed_seconds
from spec27_host.records.figures.trials import Trials
from spec27_host.records.results import Result, total_usage
from spec27_host.records.transcript import Usage

_FORMAT = b"\1"
"""Change this with what totals hold or mean. Stored ones are then worked out again."""


class Played(NamedTuple):
    """One variant of a case, as one agent played it."""

    spec: str | None
    case: str
    variant: str | None
    agent: str


class CaseTotals(msgspec.Struct):
    outcome: Outcome = msgspec.field(default_factory=Outcome)
    trials: Trials = msgspec.field(default_factory=Trials)
    spending: Spending = msgspec.field(default_factory=Spending)
    packed_seconds: bytearray = msgspec.field(default_factory=bytearray)
    usage: dict[str, Usage] = {}
    loads: bool = True

    @property
    def seconds(self) -> "array[float]":
        """The duration of each turn that counts towards the latency."""
        return array("d", self.packed_seconds)

    def add(self, result: Result, run_has_unscored: bool) -> None:
        self.outcome.count(result, run_has_unscored)
        self.trials.add(result)
        self.loads &= result.ending != "load_error"
        self.packed_seconds += array("d", timed_seconds(result))
        if result.usage:
            self.usage = total_usage(self.usage, result.usage)
        if result.played_out:
            self.spending.add(result)


Totals = dict[Played, CaseTotals]


def totals_of(results: Iterable[Result], run_has_unscored: bool) -> Totals:
    found: dict[tuple[str | None, str, str | None, str], CaseTotals] = {}
    for result in results:
        if (key := (result.spec, result.case, result.variant, result.agent)) not in found:
            found[key] = CaseTotals()
        found[key].add(result, run_has_unscored)
    return {Played(*key): totals for key, totals in found.items()}


def pack(totals: Totals) -> bytes:
    return _FORMAT + msgspec.msgpack.encode(totals)


def unpack(packed: bytes) -> Totals | None:
    """Return what `pack` was given, or None if another release packed it otherwise."""
    return msgspec.msgpack.decode(packed[1:], type=Totals) if packed[:1] == _FORMAT else None
