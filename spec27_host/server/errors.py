"""Turn exceptions into HTTP responses.

Every error's body is `{"error": {"code", "message"}}`, and every mistake of a client gets a 4xx.
"""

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
from spec27_host.store.reviews import AlreadyCorrected
from spec27_host.store.store import NotFound, RunIsBusy, Unavailable
from spec27_host.store.waits import NotWaiting


class Refusal(Exception):
    """An error response. A route raises one to end its request."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        self.status, self.code, self.message, self.headers = status, code, message, headers
        self.cause = message
        """The text for the log, which must not quote a user or an agent."""
        self.details: list[str] = []
        """What a page shows below the message, such as an agent's traceback."""

    def body(self) -> dict[str, Any]:
        message = self.message.encode(errors="replace").decode()
        return {"error": {"code": self.code, "message": message}}


class Detail(BaseModel):
    code: str
    message: str


class Error(BaseModel):
    error: Detail


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "The request was refused."},
    503: {"model": Error, "description": "The host or its store failed."},
}
_STATUS_AND_CODE: dict[type[Exception], tuple[int, str]] = {
    NotFound: (404, "not_found"),
    NotWaiting: (409, "not_awaiting_human"),
    AlreadyVoted: (409, "task_completed"),
    AlreadyCorrected: (409, "review_changed"),
    RunIsBusy: (409, "run_under_way"),
    NotInPair: (400, "invalid_arena_vote"),
    ConversationEnded: (409, "conversation_ended"),
    CannotBranch: (409, "cannot_branch"),
    Diverged: (409, "diverged"),
    ConfigError: (400, "invalid_request"),
    AgentError: (422, "agent_load_error"),
    HostError: (503, "host_error"),
}
HANDLED = [Refusal, HTTPException, RequestValidationError, *_STATUS_AND_CODE]
_HOST_ERROR_TYPES = ("HostError", "AgentTimeout", "AgentCrashed", "AgentLoadError", "LimitExceeded")
_CODE_BY_STATUS = {
    400: "invalid_json",
    404: "not_found",
    405: "method_not_allowed",
    413: "body_too_large",
}


def json_response(
    value: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def refusal_of(error: Exception) -> Refusal:
    """Return the response for an exception of one of the HANDLED types."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        code = _CODE_BY_STATUS.get(error.status_code, "invalid_request")
        return Refusal(error.status_code, code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        place, *names = first["loc"]
        if first["type"] == "json_invalid" or not names:
            code = "invalid_json"
        elif place == "path":
            code = f"invalid_{names[0]}"
        else:
            code = "invalid_request"
        return Refusal(400, code, f"{'.'.join(map(str, first['loc']))}: {first['msg']}.")
    nearest = next(kind for kind in type(error).__mro__ if kind in _STATUS_AND_CODE)
    refusal = Refusal(*_STATUS_AND_CODE[nearest], str(error))
    if isinstance(error, Unavailable):  # Its message has the store's address, which is private.
        refusal.message = "The server's store is out of reach. Try again later."
    if (transcript := getattr(error, "transcript", None)) is not None:
        refusal.cause = cause_of_ending(transcript)
        if (failure := transcript.error) is not None:
            refusal.details = [each for each in (transcript.logs, failure.traceback) if each]
    return refusal


def cause_of_ending(transcript: Transcript) -> str:
    """Describe how a conversation ended, for the log.

    The error's message is included only if the host wrote it. Any other message could quote a user
    or an agent.
    """
    cause = f"{transcript.ending} ({transcript.reason})" if transcript.reason else transcript.ending
    if (error := transcript.error) is None:
        return str(cause)
    is_from_the_host = (
        error.type in _HOST_ERROR_TYPES and not error.traceback and transcript.reason != WORLD_ERROR
    )
    return f"{cause}: {error.message if is_from_the_host else error.type}"
