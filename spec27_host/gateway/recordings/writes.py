"""Replay a server's answer only in the state in which the server gave it.

That state is known only by the requests that could have changed it, here called *writes*.
"""

from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import urlsplit

from msgspec.structs import replace

from spec27_host.gateway.exchange import header
from spec27_host.gateway.outages import codecs_of
from spec27_host.gateway.recordings.pacing import ranked
from spec27_host.records.traffic import SAFE_METHODS, Recorded


class WriteOrder:
    """Knows which requests to one server followed one another in a recording.

    An exchange is named by its position. `taken` is the tape's set of those that have been used.
    """

    def __init__(self, recorded: Sequence[Recorded], taken: set[int]) -> None:
        self._recorded, self._taken = recorded, taken
        self._answered: set[int] = set()
        self._by_server: dict[str, list[int]] = defaultdict(list)
        self._writes: dict[str, list[int]] = defaultdict(list)
        for position, each in enumerate(recorded):
            if _has_a_place(each):
                self._by_server[server := _server_of(each)].append(position)
                self._writes[server] += [position] * (each.method not in SAFE_METHODS)

    def is_awaited(self, position: int) -> bool:
        """Whether a request must wait for another, which may only be a moment behind it."""
        return any(
            o not in self._taken and self._came_before(o, position) for o in self._rivals(position)
        )

    def objection_to(self, position: int) -> str | None:
        """Say why an answer cannot be given now. If it can, this notes that it was."""
        for other in self._rivals(position):
            write = self._recorded[other]
            if write.method not in SAFE_METHODS:
                what = f"{write.method} {write.url.partition('?')[0][:200]}"
                if other not in self._taken and self._came_before(other, position):
                    return f"after {what}, which the agent has not sent"
                if other in self._answered and self._came_before(position, other):
                    return f"before {what}, which the agent has now sent first"
        self._answered.add(position)
        return None

    def _rivals(self, position: int) -> list[int]:
        """Return the requests whose order matters to this one. Two reads may come in any."""
        own = self._recorded[position]
        if not self._writes.get(server := _server_of(own)) or not _has_a_place(own):
            return []
        return (self._writes if own.method in SAFE_METHODS else self._by_server)[server]

    def _came_before(self, first: int, second: int) -> bool:
        a, b = self._recorded[first], self._recorded[second]
        if a.turn != b.turn:
            return a.turn < b.turn
        return bool(a.place and b.place and a.place[1] < b.place[0])


def with_places(exchanges: list[Recorded]) -> list[Recorded]:
    """Give a `place` to each exchange that shares its turn and its server with a write."""
    groups: dict[tuple[int, str], list[Recorded]] = defaultdict(list)
    for each in filter(_has_a_place, exchanges):
        groups[each.turn, _server_of(each)].append(each)
    places: dict[int, tuple[int, int]] = {}
    for group in groups.values():
        if len(group) > 1 and any(each.method not in SAFE_METHODS for each in group):
            places |= ranked(group)
    return [replace(each, place=places.get(id(each))) for each in exchanges]


def _has_a_place(exchange: Recorded) -> bool:
    """Whether a server has done with a request. A model keeps no state, and a stream no place."""
    is_a_stream = "event-stream" in header(exchange.response_headers, "content-type")
    is_over = exchange.status is not None and exchange.outcome == "complete"
    return is_over and not (is_a_stream and exchange.method == "GET") and not codecs_of(exchange)


def _server_of(exchange: Recorded) -> str:
    return urlsplit(exchange.url).netloc
