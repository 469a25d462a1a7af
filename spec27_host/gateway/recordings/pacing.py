"""Replay the answers to concurrent requests in the order in which they came.

An agent may act on whichever comes first, as when a guardrail's answer cancels another call.
"""

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace

from spec27_host.records.traffic import Recorded

_HEAD_START_SECONDS = 0.02  # For the agent to act on one answer before it gets the next.


def with_lasting_order(exchanges: list[Recorded]) -> list[Recorded]:
    """Keep the `order` only of the exchanges that overlap, and count it anew in each turn."""
    orders: dict[int, tuple[int, int]] = {}
    timed = sorted((e for e in exchanges if e.order), key=lambda each: (each.turn, each.order))
    for _, of_a_turn in groupby(timed, lambda each: each.turn):
        together = [each for group in _overlapping(of_a_turn) if len(group) > 1 for each in group]
        orders |= ranked(together)
    return [replace(each, order=orders.get(id(each))) for each in exchanges]


def ranked(exchanges: list[Recorded]) -> dict[int, tuple[int, int]]:
    """Count anew when some exchanges began and ended, and return that by each one's `id`.

    Which of two began first is chance, so a beginning counts only the ends before it.
    """
    orders = {id(each): each.order for each in exchanges if each.order}
    ends = sorted(ended for _, ended in orders.values())
    return {
        key: (2 * bisect_left(ends, began), 2 * bisect_left(ends, ended) + 1)
        for key, (began, ended) in orders.items()
    }


def _overlapping(in_order: Iterable[Recorded]) -> Iterator[list[Recorded]]:
    group: list[Recorded] = []
    last_end = -1
    for each in in_order:
        began, ended = each.order or (0, 0)
        if began > last_end:
            yield group
            group = []
        group.append(each)
        last_end = max(last_end, ended)
    yield group


class Pacer:
    """Knows which of a recording's concurrent requests have been made, and which answered."""

    def __init__(self, recorded: Iterable[Recorded]) -> None:
        timed = [(each.turn, each.order, each.outcome) for each in recorded if each.order]
        self._to_come = Counter((turn, order[0]) for turn, order, _ in timed)
        self._to_come.update((turn, order[1]) for turn, order, end in timed if end != "unfinished")
        self._last_answer: tuple[int, int, float] = (-2, 0, 0.0)
        """Its turn, its place in the order, and when it was given."""

    def asked(self, found: Recorded) -> Callable[[bool], bool] | None:
        """Note that a recorded request has been made. Returns None if its answer is due at once.

        Otherwise it returns a function that says whether it is due by now. Called with True, that
        function stops the wait for whatever was to come first.
        """
        if found.order is None:
            return None
        turn, (began, ended) = found.turn, found.order
        self._to_come -= Counter([(turn, began)])

        def is_due(is_overdue: bool) -> bool:
            earlier = {tick for tick in self._to_come if tick[0] == turn and tick[1] < ended}
            last_turn, last_end, given_at = self._last_answer
            overlaps = last_turn == turn and last_end > began
            is_close_behind = overlaps and time.monotonic() - given_at < _HEAD_START_SECONDS
            if not is_overdue and (earlier or is_close_behind):
                return False
            for tick in (*earlier, (turn, ended)):
                del self._to_come[tick]
            self._last_answer = turn, ended, time.monotonic()
            return True

        return None if found.outcome == "unfinished" else is_due
