"""Keep a conversation's exchanges in memory, for a recording, a restart or a branch."""

from spec27_host.gateway.bodies import (
    MAX_BODY_BYTES,
    MAX_BRANCH_BODY_BYTES,
    MAX_BRANCH_HELD_BYTES,
    Budget,
)
from spec27_host.gateway.exchange import Exchange
from spec27_host.gateway.rules import Rules
from spec27_host.records.traffic import Recorded

_MAX_EXCHANGES = 100_000
_MAX_COMPARED_BYTES = 64 * 1024


class KeptTraffic:
    """Every exchange so far, unmasked.

    `budget` is the conversation's budget for the bodies that it holds.
    """

    def __init__(self, rules: Rules, budget: Budget, *, records: bool) -> None:
        self.exchanges: list[Recorded] = []
        self.service_requests: list[Recorded] = []
        """The requests to services, without responses, against which a branch is compared."""
        self.max_body_bytes = MAX_BODY_BYTES
        self._budget = budget
        if not (records or rules.may_restart):
            # A separate budget, so that kept bodies leave room for reading calls to models.
            self._budget = Budget(MAX_BRANCH_HELD_BYTES)
            self.max_body_bytes = MAX_BRANCH_BODY_BYTES

    def add(self, recorded: Recorded, turn: int) -> None:
        """Keep an exchange that began in `turn`, without its bodies if they do not fit."""
        if len(self.exchanges) >= _MAX_EXCHANGES:
            return
        recorded.turn = turn
        size = len(recorded.request) + len(recorded.response)
        if size > self._budget.left // 2:
            recorded.request, recorded.response, recorded.outcome = b"", b"", "too large"
        else:
            self._budget.left -= size
        self.exchanges.append(recorded)

    def add_service_request(self, exchange: Exchange) -> None:
        if len(self.service_requests) < _MAX_EXCHANGES:
            body, _ = exchange.request_body(_MAX_COMPARED_BYTES)
            self.service_requests.append(
                Recorded(turn=exchange.turn, method=exchange.method, url=exchange.url, request=body)
            )

    def begin_with(self, earlier: list[Recorded]) -> None:
        """Start from the exchanges of the conversation that this one branches from."""
        self.exchanges = earlier.copy()
        self._budget.left -= sum(len(each.request) + len(each.response) for each in earlier)
