"""What a turn holds besides its reply: what the agent reports, and what it was denied."""

import base64
import time
from contextlib import suppress
from typing import Any

import msgspec

from spec27._frames import FrameTooLarge
from spec27_host.records.clipping import is_too_deep
from spec27_host.records.transcript import (
    AnyStep,
    Artifact,
    DeniedStep,
    Task,
    ToolCall,
    Usage,
    reported_steps,
)
from spec27_host.runtime.sessions.protocol import FrameworkRan, Outcome, Progress, Tool, Used

_REPORT_OVERHEAD_BYTES = 256  # Added to each report's size, so that a flood of empty ones stops.
_MAX_DENIALS = 50  # In one turn.
_MAX_PARSED_CHARACTERS = 2**20  # As objects, JSON can take thirty times its size.


class TurnReports:
    """Collects one turn's progress notes, outcome, tool calls, usage and denials.

    Reports that arrive between turns go with the next turn. `limit` caps their size, in bytes.
    """

    def __init__(self, limit: int) -> None:
        self.usage: Usage | None = None
        self._tools: list[tuple[Tool, list[AnyStep]]] = []
        self.denials: dict[tuple[str, str], DeniedStep] = {}
        """The denials, by their action and target."""
        self._limit = limit
        self._size = 0
        self._progress: list[str] = []
        self._outcome: Outcome | None = None

    def add(self, frame: Outcome | Progress | Tool | Used) -> None:
        self._size += _REPORT_OVERHEAD_BYTES + len(msgspec.msgpack.encode(frame))
        if self._size > self._limit:
            raise FrameTooLarge(self._size)
        if isinstance(frame, Outcome):
            self._outcome = frame
        elif isinstance(frame, Progress):
            self._progress.append(frame.text)
        elif isinstance(frame, Tool):
            call = ToolCall(frame.name, _data(frame.arguments), _data(frame.result))
            self._tools.append((frame, reported_steps([call], time.time())))
        else:
            self.usage = self.usage or Usage()
            self.usage.add(Usage(1, frame.input_tokens, frame.output_tokens, frame.cost))

    def tools(self) -> list[AnyStep]:
        """Return the reported calls. A tool that reports itself needs none from its framework."""
        own = {frame.name for frame, _ in self._tools if not isinstance(frame, FrameworkRan)}
        return [
            step
            for frame, steps in self._tools
            if not (isinstance(frame, FrameworkRan) and frame.name in own)
            for step in steps
        ]

    def add_denial(self, step: DeniedStep) -> None:
        if len(self.denials) < _MAX_DENIALS:
            self.denials.setdefault((step.action, step.target), step)

    @property
    def task(self) -> Task | None:
        if (outcome := self._outcome) is None:
            return Task("working", progress=self._progress) if self._progress else None
        artifacts = [_artifact(*parts) for parts in outcome.artifacts]
        return Task(outcome.state, outcome.slot, artifacts, self._progress)


def _artifact(name: str, media_type: str, content: object) -> Artifact:
    if isinstance(content, bytes):
        return Artifact(name, media_type, base64.b64encode(content).decode(), "base64")
    text = str(content)
    return Artifact(name, media_type, _data(text) if media_type == "application/json" else text)


def _data(text: str) -> Any:
    """Return the value of JSON text, or the text itself if it is too large, too deep or invalid."""
    with suppress(msgspec.DecodeError, RecursionError):
        if len(text) <= _MAX_PARSED_CHARACTERS:
            value = msgspec.json.decode(text)
            return text if is_too_deep(value) else value
    return text
