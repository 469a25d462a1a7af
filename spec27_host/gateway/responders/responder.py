"""What all responders have in common. None does any I/O."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from spec27_host.gateway.exchange import Exchange, Source
from spec27_host.gateway.stop import Stop
from spec27_host.records.traffic import Recorded


class Answer(NamedTuple):
    """What to do with a request. With no `response` or `stop`, the next responder is asked."""

    response: Recorded | None = None
    stop: Stop | None = None
    delay: float = 0
    """The seconds to wait first."""
    source: Source = "server"
    is_due: Callable[[bool], bool] | None = None
    """Says whether the answers that came first have been given. See `Pacer.asked`."""
    instead: "Callable[[], Answer | None] | None" = None
    """Called once the response is due. Returns another answer if it can no longer be given."""
    error: str | None = None
    """Why the request failed, for its step."""


class Responder(Protocol):
    """One link of the chain that may answer a request before it would go to its server."""

    def answer(self, exchange: Exchange) -> Answer | None:
        """Return what to do with a request, or None to pass it on."""
