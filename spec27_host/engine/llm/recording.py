"""Record and replay the simulator's and the judge's calls in one conversation."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import msgspec

from spec27_host.engine.llm.responses import Response
from spec27_host.records.traffic import Recorded

if TYPE_CHECKING:
    from spec27_host.gateway.recordings.tape import Tape


class ModelTape:
    """The recording of one conversation's calls to the simulator and the judge.

    Only successful responses are kept, and not the failures that were retried before them.
    """

    def __init__(self, tape: "Tape", *, is_offline: bool) -> None:
        self.tape = tape
        self.is_offline = is_offline
        self.kept: list[Recorded] = []
        """The calls so far, which may still have credentials."""
        self.has_missed = False

    def answer(self, request: dict[str, Any]) -> Response | None:
        """Use up and return the recorded response to a request, if there is one."""
        recorded = self.tape.take(_as_recorded(request))
        return Response(200, {}, recorded.response.decode(errors="replace")) if recorded else None

    def miss(self, request: dict[str, Any]) -> str:
        """Note that the recording lacks a request, and say how the nearest one differs."""
        self.has_missed = True
        return "\n".join(self.tape.explain_miss(_as_recorded(request)))

    def keep(self, request: dict[str, Any], response: str) -> None:
        recorded = _as_recorded(request)
        recorded.status, recorded.response = 200, response.encode(errors="replace")
        self.kept.append(recorded)

    def doubt_about(self, model: str | None) -> str:
        """Return why a judge was not trusted when this was recorded, or "" if it was."""
        recorded = self.tape.take(_as_recorded({"model": model, "asked": ["controls"]}))
        return recorded.response.decode(errors="replace") if recorded else ""

    def keep_doubt(self, model: str | None, doubt: str) -> None:
        self.keep({"model": model, "asked": ["controls"]}, doubt)


current_tape: ContextVar[ModelTape | None] = ContextVar("current_tape", default=None)
"""Set by the task that plays or scores a conversation."""


def _as_recorded(request: dict[str, Any]) -> Recorded:
    """Return a request as a recording holds it. It names no server, since a replay has none."""
    body = msgspec.json.encode(request)
    return Recorded(role="model", method="POST", url="/chat/completions", request=body)
