"""Every error is `{"error": {"code", "message"}}`, and every client's mistake is a 4xx."""

from collections.abc import Mapping
from typing import Any

import msgspec
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from spec27_host.records.errors import (
    AgentError,
    CannotBranch,
    ConfigError,
    ConversationEnded,
    Diverged,
    HostError,
)
from spec27_host.records.transcript import WORLD_ERROR, Transcript
from spec27_host.store.arena import AlreadyVoted, NotInPair
from spec27_host.store.store import NotFound, RunIsBusy, Unavailable
from spec27_host.store.waits import NotWaiting


class Refusal(Exception):
    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        self.status, self.code, self.message, self.headers = status, code, message, headers
        self.cause = message
        """For the log, which must hold nothing that was said."""

    def response(self) -> Response:
        message = self.message.encode(errors="replace").decode()
        return reply({"error": {"code": self.code, "message": message}}, self.status, self.headers)


class Detail(BaseModel):
    code: str
    message: str


class Error(BaseModel):
    error: Detail


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "The request was refused."},
    503: {"model": Error, "description": "The host or its store failed."},
}
_KINDS: list[tuple[type[Exception], int, str]] = [
    (NotFound, 404, "not_found"),
    (NotWaiting, 409, "not_awaiting_human"),
    (AlreadyVoted, 409, "task_completed"),
    (RunIsBusy, 409, "run_under_way"),
    (NotInPair, 400, "invalid_arena_vote"),
    (ConversationEnded, 409, "conversation_ended"),
    (CannotBranch, 409, "cannot_branch"),
    (Diverged, 409, "diverged"),
    (ConfigError, 400, "invalid_request"),
    (AgentError, 422, "agent_load_error"),
    (HostError, 503, "host_error"),
]
HANDLED = [Refusal, HTTPException, RequestValidationError, *(kind for kind, _, _ in _KINDS)]
_OWN_ERRORS = ("HostError", "AgentTimeout", "AgentCrashed", "AgentLoadError", "LimitExceeded")
_CODES = {400: "invalid_json", 404: "not_found", 405: "method_not_allowed", 413: "body_too_large"}


def reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def refusal_of(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        code = _CODES.get(error.status_code, "invalid_request")
        return Refusal(error.status_code, code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        place, *names = first["loc"]
        is_json = first["type"] == "json_invalid" or not names
        code = (
            "invalid_json"
            if is_json
            else f"invalid_{names[0]}"
            if place == "path"
            else "invalid_request"
        )
        return Refusal(400, code, f"{'.'.join(map(str, first['loc']))}: {first['msg']}.")
    status, code = next((status, code) for kind, status, code in _KINDS if isinstance(error, kind))
    refusal = Refusal(status, code, str(error))
    if isinstance(error, Unavailable):  # Where the store is concerns only the operator.
        refusal.message = "The server's store is out of reach. Try again later."
    if (transcript := getattr(error, "transcript", None)) is not None:
        refusal.cause = cause_of_ending(transcript)
    return refusal


def cause_of_ending(transcript: Transcript) -> str:
    """With the error's message only where that is the host's own, and so quotes nobody."""
    cause = f"{transcript.ending} ({transcript.reason})" if transcript.reason else transcript.ending
    if (error := transcript.error) is None:
        return str(cause)
    is_ours = error.type in _OWN_ERRORS and not error.traceback and transcript.reason != WORLD_ERROR
    return f"{cause}: {error.message if is_ours else error.type}"
