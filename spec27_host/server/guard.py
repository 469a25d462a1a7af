"""What every request must pass before a route sees it.

The API takes only a bearer token, which another site cannot make a browser send. Pages take a
cookie too, and then a post must come from this site and carry the form's own token.
"""

import hmac
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from urllib.parse import parse_qsl

import anyio
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spec27_host.server.errors import Refusal
from spec27_host.server.fairness import Fairness
from spec27_host.server.repeats import Repeats

MAX_BODY = 2**20
REQUEST_TIMEOUT_SECONDS = 10
"""For a request's head to arrive, and again for its body."""
_DOUBLE_CLICK_SECONDS, _REMEMBERED_SECONDS = 1, 3600
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "connect-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; "
    "base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def derive(token: str, purpose: str) -> str:
    """A cookie holds this, and not the token, since every port of a host is sent its cookies."""
    return hmac.new(token.encode(), purpose.encode(), "sha256").hexdigest()


def cookie_name(request: Request) -> str:
    """Cookies know nothing of ports, so two servers on one machine need two names."""
    place = f"{request.headers.get('host')}{request.scope.get('root_path')}"
    return f"spec27_session_{derive(place, 'cookie')[:8]}"


def same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        tokens: Mapping[str, str],
        fairness: Fairness,
        refuse: Callable[[Request, Refusal], Awaitable[Response]],
    ) -> None:
        self._refuse = refuse
        self._repeats = Repeats()
        self._fairness = fairness
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request = Request(scope, receive)
        try:
            body = await self._admit(request)
        except Refusal as refusal:
            await (await self._refuse(request, refusal))(scope, receive, send_safely)
            return
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        if not (workspace := request.state.workspace):
            await self._app(scope, receive_again, send_safely)
            return
        with self._fairness.counting(workspace):
            await self._fairness.wait_for_a_turn(workspace)
            handle = partial(self._app, scope, receive_again)
            if (form := getattr(request.state, "form", {})).get("csrf"):
                # A form with an id of its own is never rightly sent again. Others may be, later.
                seconds = _REMEMBERED_SECONDS if "once" in form else _DOUBLE_CLICK_SECONDS
                identity = f"{request.state.csrf} {scope['path']} ".encode(errors="replace") + body
                await self._repeats.answer(identity, seconds, handle, send_safely)
            else:
                await handle(send_safely)

    async def _admit(self, request: Request) -> bytes:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        is_api = path.startswith("/v1/")
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        bearers = [t for t in self._tokens if same(given.strip(), t) and scheme.lower() == "bearer"]
        cookie = "" if is_api else request.cookies.get(cookie_name(request), "")
        token = next(
            iter(bearers or [t for t in self._tokens if same(cookie, derive(t, "session"))]), None
        )
        state = request.state
        state.workspace = token and self._tokens[token]
        state.csrf = derive(token or "", "csrf")
        if is_api:
            _check_scope(path, state.workspace)
        try:
            with anyio.fail_after(REQUEST_TIMEOUT_SECONDS):
                body = await _read_body(request)
        except TimeoutError:
            message = f"The request's body did not arrive within {REQUEST_TIMEOUT_SECONDS} s."
            raise Refusal(408, "request_timeout", message, {"Connection": "close"}) from None
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if is_api and body and kind != "application/json":
            raise Refusal(415, "unsupported_media_type", "Send Content-Type: application/json.")
        if not is_api and request.method == "POST":
            if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
                raise Refusal(403, "forbidden", "This form is from another site.")
            state.form = dict(parse_qsl(body.decode(errors="replace")))
            if not (token or path in ("/login", "/logout")):
                raise Refusal(401, "unauthorized", "You are signed out. Sign in again.")
            is_signed = token and same(state.form.get("csrf", ""), state.csrf)
            if token and not (bearers or is_signed or path == "/login"):
                message = "This form was shown before another sign-in. Go back, and reload it."
                raise Refusal(403, "forbidden", message)
        return body


def _check_scope(path: str, workspace: str | None) -> None:
    if not workspace:
        challenge = {"WWW-Authenticate": "Bearer"}
        raise Refusal(401, "unauthorized", "Send Authorization: Bearer TOKEN.", challenge)
    if (named := re.match(r"/v1/workspaces/([^/]*)", path)) and named[1] != workspace:
        raise Refusal(403, "forbidden", f"This token is for the workspace {workspace}.")


async def _read_body(request: Request) -> bytes:
    declared = request.headers.get("content-length", "")
    body, is_too_large = bytearray(), declared.isdecimal() and int(declared[:20]) > MAX_BODY
    while not is_too_large:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise Refusal(400, "invalid_request", "The client left before it had sent the body.")
        body += message.get("body", b"")
        is_too_large = len(body) > MAX_BODY
        if not (is_too_large or message.get("more_body")):
            return bytes(body)
    raise Refusal(413, "body_too_large", f"A request's body may be {MAX_BODY:,} bytes.")
