"""The sign-ins of browsers.

A cookie has a session's id, its expiry, and a signature by the workspace's token. It does not have
the token, because a browser sends a host's cookies to every port of that host.
"""

import hmac
import secrets
import time
from collections.abc import Collection
from typing import NamedTuple

from starlette.requests import Request

from spec27_host.records.errors import HostError
from spec27_host.store import sign_outs
from spec27_host.store.store import Store, Unavailable
from spec27_host.threads import in_daemon_thread

_LIFETIME_SECONDS = 30 * 86_400


def derive_from_token(token: str, purpose: str) -> str:
    """Derive a value from a token for one purpose. The value does not reveal the token."""
    return hmac.new(token.encode(), purpose.encode(errors="replace"), "sha256").hexdigest()


def constant_time_equal(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode(errors="replace"))


def cookie_name(request: Request) -> str:
    """Return the name of this server's session cookie.

    Cookies are not separated by port, so two servers on one machine need different names.
    """
    place = f"{request.headers.get('host')}{request.scope.get('root_path')}"
    return f"spec27_session_{derive_from_token(place, 'cookie')[:8]}"


class Session(NamedTuple):
    """One browser's sign-in with a token."""

    token: str
    id: str
    expires_at: int

    @classmethod
    def new(cls, token: str) -> "Session":
        return cls(token, secrets.token_hex(16), int(time.time()) + _LIFETIME_SECONDS)

    @property
    def cookie(self) -> str:
        claim = f"{self.id}.{self.expires_at}"
        return f"{claim}.{derive_from_token(self.token, f'session {claim}')}"


class Sessions:
    """Finds the session of a cookie, and ends sessions."""

    def __init__(self, store: Store, tokens: Collection[str]) -> None:
        self._store = store
        self._tokens = tokens
        self._ended_here: set[str] = set()
        """Those that the store could not be told about."""

    async def of(self, cookie: str) -> Session | None:
        """Return the session, unless it has ended. Raises HostError if that cannot be known."""
        id, expiry, *_ = *cookie.split("."), ""
        if not (expiry.isdecimal() and len(expiry) < 20 and int(expiry) > time.time()):
            return None
        for session in (Session(token, id, int(expiry)) for token in self._tokens):
            if constant_time_equal(cookie, session.cookie) and id not in self._ended_here:
                has_ended = await in_daemon_thread(lambda: sign_outs.has(self._store, id))
                return None if has_ended else session
        return None

    def end(self, session: Session) -> None:
        """End a session on every server. Raises Unavailable if it has ended only on this one."""
        try:
            sign_outs.add(self._store, session.id, session.expires_at)
        except HostError as error:
            self._ended_here.add(session.id)
            if isinstance(error, Unavailable):
                raise
