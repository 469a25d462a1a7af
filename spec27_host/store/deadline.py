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
    """A call to the store is given `outage_seconds`, and only a few after `shorten`."""

    def __init__(self) -> None:
        self.outage_seconds = _outage_seconds()
        self.has_passed = False
        """Whether a call has been given up since `shorten`. Later ones then fail at once."""
        self.sockets: dict[object, int] = {}
        """The descriptor of each connection to a database's server."""
        self._shortened_at = math.inf
        self._calls: dict[object, float] = {}
        self._is_closed = False

    def shorten(self) -> None:
        """Safe to repeat, and to call from a signal handler."""
        if self._shortened_at == math.inf:
            self._shortened_at = time.monotonic()
            threading.Thread(target=self._watch, daemon=True).start()

    def allows(self, since: float) -> bool:
        """Whether to go on waiting, for a store that has not answered since that moment."""
        now = time.monotonic()
        self.has_passed |= now > max(since, self._shortened_at) + _SECONDS_WHEN_STOPPING
        return not self.has_passed and now < since + self.outage_seconds

    @contextmanager
    def call(self) -> Iterator[None]:
        self._calls[key := object()] = time.monotonic()
        try:
            yield
        finally:
            del self._calls[key]

    def _watch(self) -> None:
        """A frozen server never fails a call, so its connections are cut from this end."""
        while self._calls or not self._is_closed:
            time.sleep(_POLL_SECONDS)
            for began in list(self._calls.values()):
                self.allows(began)
            for descriptor in list(self.sockets.values()) if self.has_passed else ():
                with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as connection:
                    connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._is_closed = True


def _outage_seconds() -> float:
    text = os.environ.get("SPEC27_STORE_TIMEOUT") or "60"
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ConfigError(f"SPEC27_STORE_TIMEOUT is a number of seconds above 0, and not {text!r}.")
