"""OpenTelemetry spans, in a process that has imported it. They hold nothing that was said."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from spec27_host.log import logger
from spec27_host.records.transcript import Transcript
from spec27_host.runtime.sessions.request import Request


class Span:
    """An OpenTelemetry span, or nothing if the process has not imported OpenTelemetry.

    Its parent is the current span, unless it is made by `child`.
    """

    def __init__(self, name: str, parent: Any = None, **attributes: object) -> None:
        self._span: Any = None
        if trace := sys.modules.get("opentelemetry.trace"):
            within = trace.set_span_in_context(parent) if parent else None
            with suppress(Exception):  # A service's faulty processor must cost no conversation.
                tracer = trace.get_tracer("spec27_host")
                self._span = tracer.start_span(
                    f"spec27.{name}", within, attributes=_named(attributes)
                )

    def child(self, name: str, **attributes: object) -> "Span":
        return Span(name, self._span, **attributes)

    def end(self, error: object = None, **attributes: object) -> None:
        """End the span, as failed if there is an `error`. Further calls do nothing."""
        span, self._span = self._span, None
        if span is not None:
            span.set_attributes(_named(attributes))
            if error:
                span.set_status(sys.modules["opentelemetry.trace"].StatusCode.ERROR, str(error))
            with suppress(Exception):
                span.end()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this the current span for a `with` block."""
        if self._span is None:
            yield
            return
        with sys.modules["opentelemetry.trace"].use_span(
            self._span, record_exception=False, set_status_on_exception=False
        ):
            yield


class ConversationTrace:
    """The spans and the log line of one conversation."""

    def __init__(self, request: Request) -> None:
        agent, case = (
            request.agent.path.name if not request.agent.command else "command",
            request.context["case"],
        )
        self._span = Span("conversation", id=request.id, agent=agent, case=case)
        self._has_ended = False

    def begin_turn(self, index: int) -> Span:
        return self._span.child("turn", index=index)

    def end(self, transcript: Transcript) -> None:
        """End the conversation's span and log its ending. Further calls do nothing."""
        if not self._has_ended:
            self._has_ended = True
            ending, turns = transcript.ending, len(transcript.turns)
            error = transcript.error and ending
            self._span.end(error, ending=ending, reason=transcript.reason, turns=turns)
            noun = "turn" if turns == 1 else "turns"
            logger.debug(
                "Conversation %s ended as %s, after %d %s", transcript.id, ending, turns, noun
            )


def _named(attributes: dict[str, object]) -> dict[str, object]:
    return {
        f"spec27.{name}": str(value) if isinstance(value, str) else value
        for name, value in attributes.items()
        if value is not None
    }
