"""Log and count each request. Neither the log nor the metrics quote a user or an agent."""

import logging
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spec27_host.log import logger
from spec27_host.records.transcript import Transcript
from spec27_host.server.errors import Refusal, cause_of_ending
from spec27_host.server.metrics import Metrics

_POLLED_ROUTES = ("/health", "/ready", "/metrics")
_METHODS = ("GET", "HEAD", "POST", "DELETE")
_MAX_CHARACTERS = 500


class RequestLog:
    """Middleware that logs and counts each request.

    It finds the reason for an error in the request's state, where the error handler leaves it as
    `refusal`.
    """

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.monotonic(), 500
        scope.setdefault("state", {})
        scope.pop("route", None)  # An app that mounts this one may have set its own route.

        async def note_the_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, note_the_status)
        finally:
            self._record(scope, status, time.monotonic() - started)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # Labels come from fixed lists, so that no client can create new time series.
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        self._metrics.requests.labels(method, route, status).inc()
        self._metrics.request_seconds.labels(route).observe(seconds)
        fields = {
            "event": "request",
            "method": method,
            "path": scope["path"][:_MAX_CHARACTERS],  # Not the query, which may hold a token.
            "status": status,
            "seconds": round(seconds, 4),
            "workspace": scope["state"].get("workspace"),
        }
        message = f"{method} {fields['path']} {status} in {seconds * 1000:.0f} ms"
        level = logging.DEBUG if route in _POLLED_ROUTES else logging.INFO
        if isinstance(refusal := scope["state"].get("refusal"), Refusal):
            self._metrics.refusals.labels(refusal.code).inc()
            fields |= {"code": refusal.code, "cause": refusal.cause[:_MAX_CHARACTERS]}
            message += f": {refusal.code}. {fields['cause']}"
            level = logging.ERROR if status >= 500 else logging.WARNING
        logger.log(level, "%s", message, extra={"fields": fields})


def log_a_bad_ending(workspace: str, transcript: Transcript) -> None:
    """Log a conversation if it ended in an error of the agent, the host or a model."""
    if transcript.error is None:
        return
    fields = {
        "event": "conversation",
        "conversation": transcript.id,
        "workspace": workspace,
        "ending": transcript.ending,
        "cause": cause_of_ending(transcript),
    }
    level = logging.WARNING if transcript.broken else logging.ERROR
    message = "The conversation %s ended: %s"
    logger.log(level, message, transcript.id, fields["cause"], extra={"fields": fields})
