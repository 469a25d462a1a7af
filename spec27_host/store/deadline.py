"""Limit how long a store that does not answer can hold up a process which is stopping."""

import math
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spec27_host.records.errors import ConfigError

_SECONDS_WHEN_STOPPING = 3.0
_POLL_SECONDS = 0.1


class Deadline:
    """Decides how long to wait for the store.

    A call may wait for `outage_seconds`. After `shorten`, it may wait for only a few seconds.
    """

    def __init__(self) -> None:
        self.outage_seconds = _outage_seconds()
        self.has_passed = False
        """Whether a call was abandoned after `shorten`. Later calls then fail at once."""
        self.sockets: dict[object, int] = {}
        """The descriptor of each connection to a database's server."""
        self._shortened_at = math.inf
        self._calls: dict[object, float] = {}
        self._is_closed = False

    def shorten(self) -> None:
        """Cut the waiting short, because the process is stopping.

        This is safe to repeat, and to call from a signal handler.
        """
        if self._shortened_at == math.inf:
            self._shortened_at = time.monotonic()
            threading.Thread(target=self._cut_connections_when_due, daemon=True).start()

    def allows(self, since: float) -> bool:
        """Whether to go on waiting for a store that has not answered since the time `since`."""
        now = time.monotonic()
        if now > max(since, self._shortened_at) + _SECONDS_WHEN_STOPPING:
            self.has_passed = True
        return not self.has_passed and now < since + self.outage_seconds

    @contextmanager
    def call(self) -> Iterator[None]:
        """Mark a call to the store as under way, so that it can be interrupted."""
        key = object()
        self._calls[key] = time.monotonic()
        try:
            yield
        finally:
            del self._calls[key]

    def _cut_connections_when_due(self) -> None:
        """Shut down the connections at the deadline, since a frozen server never fails a call."""
        while self._calls or not self._is_closed:
            time.sleep(_POLL_SECONDS)
            for began in list(self._calls.values()):
                self.allows(began)
            if not self.has_passed:
                continue
            for descriptor in list(self.sockets.values()):
                with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as connection:
                    connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._is_closed = True


def _outage_seconds() -> float:
    text = os.environ.get("SPEC27_STORE_TIMEOUT") or "60"
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ConfigError(f"SPEC27_STORE_TIMEOUT must be a number of seconds above 0, not {text!r}.")
