"""OpenTelemetry spans, in a process that has imported it. They hold nothing that was said."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class Span:
    """It is a child of `parent`, or else of the current span."""

    def __init__(self, name: str, parent: "Span | None" = None, **attributes: object) -> None:
        self._span: Any = None
        if trace := sys.modules.get("opentelemetry.trace"):
            within = trace.set_span_in_context(parent._span) if parent and parent._span else None
            with suppress(Exception):  # A service's faulty processor must cost no conversation.
                tracer = trace.get_tracer("spec27_host")
                self._span = tracer.start_span(
                    f"spec27.{name}", within, attributes=_named(attributes)
                )

    def end(self, error: object = None, **attributes: object) -> None:
        """Safe to repeat."""
        span, self._span = self._span, None
        if span is not None:
            span.set_attributes(_named(attributes))
            if error:
                span.set_status(sys.modules["opentelemetry.trace"].StatusCode.ERROR, str(error))
            with suppress(Exception):
                span.end()

    @contextmanager
    def current(self) -> Iterator[None]:
        if self._span is None:
            yield
            return
        with sys.modules["opentelemetry.trace"].use_span(
            self._span, record_exception=False, set_status_on_exception=False
        ):
            yield


def _named(attributes: dict[str, object]) -> dict[str, object]:
    return {
        f"spec27.{name}": str(value) if isinstance(value, str) else value
        for name, value in attributes.items()
        if value is not None
    }
