"""Authenticate and check every request before a route sees it.

The API accepts only a bearer token, which another site cannot make a browser send. Pages also
accept a cookie. A form that is posted with the cookie must come from this site and carry the CSRF
token.
"""

import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from urllib.parse import parse_qsl

import anyio
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spec27_host.server.duplicate_forms import FormDeduplicator
from spec27_host.server.errors import Refusal, refusal_of
from spec27_host.server.fairness import Fairness
from spec27_host.server.sessions import (
    Sessions,
    constant_time_equal,
    cookie_name,
    derive_from_token,
)
from spec27_host.store.store import Unavailable

_MAX_BODY_BYTES = 2**20
REQUEST_TIMEOUT_SECONDS = 10
"""The time allowed for a request's headers to arrive, and again for its body."""
_DOUBLE_CLICK_SECONDS = 1
_ONE_TIME_FORM_SECONDS = 3600
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "connect-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; "
    "base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Middleware that admits or refuses each request, and adds security headers to responses.

    It also slows a workspace that floods the server, and handles a form that is sent twice only
    once.
    """

    def __init__(
        self,
        app: ASGIApp,
        tokens: Mapping[str, str],
        sessions: Sessions,
        fairness: Fairness,
        refuse: Callable[[Request, Refusal], Awaitable[Response]],
    ) -> None:
        self._refuse = refuse
        self._forms = FormDeduplicator()
        self._fairness = fairness
        self._app = app
        self._tokens = tokens
        self._sessions = sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        request = Request(scope, receive)
        try:
            body = await self._admit(request)
        except Refusal as refusal:
            response = await self._refuse(request, refusal)
            await response(scope, receive, send_with_headers)
            return
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        if not (workspace := request.state.workspace):
            await self._app(scope, receive_again, send_with_headers)
            return
        with self._fairness.counting(workspace):
            await self._fairness.throttle(workspace)
            handle = partial(self._app, scope, receive_again)
            if (form := getattr(request.state, "form", {})).get("csrf"):
                # A form with a `once` id is never meant to be sent again. Any other form may be
                # sent again on purpose, so only a double click counts as a duplicate.
                seconds = _ONE_TIME_FORM_SECONDS if "once" in form else _DOUBLE_CLICK_SECONDS
                sender = request.state.session.id if request.state.session else request.state.csrf
                identity = f"{sender} {scope['path']} ".encode(errors="replace") + body
                await self._forms.respond(identity, seconds, handle, send_with_headers)
            else:
                await handle(send_with_headers)

    async def _admit(self, request: Request) -> bytes:
        """Check a request and return its body, or raise a Refusal.

        This sets the request's `workspace`, `session` and `csrf`, and `form` if a page posted one.
        """
        path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        is_api = path.startswith("/v1/")
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_bearer = scheme.lower() == "bearer"
        bearers = [t for t in self._tokens if constant_time_equal(given.strip(), t) and is_bearer]
        cookie = "" if is_api or bearers else request.cookies.get(cookie_name(request), "")
        state, outage = request.state, None
        state.session = None
        if cookie and not path.startswith("/static/"):
            try:
                state.session = await self._sessions.of(cookie)
            except Unavailable as error:  # Raised below, so that its page can show the form's text.
                outage = refusal_of(error)
        token = bearers[0] if bearers else state.session and state.session.token
        state.workspace = token and self._tokens[token]
        state.csrf = derive_from_token(token or "", "csrf")
        if is_api:
            _check_workspace(path, state.workspace)
        try:
            with anyio.fail_after(REQUEST_TIMEOUT_SECONDS):
                body = await _read_body(request)
        except TimeoutError:
            message = f"The request's body did not arrive within {REQUEST_TIMEOUT_SECONDS} s."
            raise Refusal(408, "request_timeout", message, {"Connection": "close"}) from None
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if is_api and body and media_type != "application/json":
            raise Refusal(415, "unsupported_media_type", "Send Content-Type: application/json.")
        if not is_api and request.method == "POST":
            if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
                raise Refusal(403, "forbidden", "This form is from another site.")
            state.form = dict(parse_qsl(body.decode(errors="replace")))
        if outage is not None:
            raise outage
        # Signing out needs no CSRF token, so that it works from a tab that is out of date.
        if not is_api and request.method == "POST" and path not in ("/login", "/logout"):
            if not token:
                raise Refusal(401, "unauthorized", "You are signed out. Sign in again.")
            if not (bearers or constant_time_equal(state.form.get("csrf", ""), state.csrf)):
                message = "This form was shown before another sign-in. Go back, and reload it."
                raise Refusal(403, "forbidden", message)
        return body


def _check_workspace(path: str, workspace: str | None) -> None:
    """Refuse an API request that has no valid token, or whose path names another workspace."""
    if not workspace:
        challenge = {"WWW-Authenticate": "Bearer"}
        raise Refusal(401, "unauthorized", "Send Authorization: Bearer TOKEN.", challenge)
    if (named := re.match(r"/v1/workspaces/([^/]*)", path)) and named[1] != workspace:
        raise Refusal(403, "forbidden", f"This token is for the workspace {workspace}.")


async def _read_body(request: Request) -> bytes:
    declared = request.headers.get("content-length", "")
    body = bytearray()
    is_too_large = declared.isdecimal() and int(declared[:20]) > _MAX_BODY_BYTES
    while not is_too_large:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise Refusal(400, "invalid_request", "The client left before it had sent the body.")
        body += message.get("body", b"")
        is_too_large = len(body) > _MAX_BODY_BYTES
        if not (is_too_large or message.get("more_body")):
            return bytes(body)
    limit = f"{_MAX_BODY_BYTES:,} bytes"
    raise Refusal(413, "body_too_large", f"The request's body exceeds the limit of {limit}.")
