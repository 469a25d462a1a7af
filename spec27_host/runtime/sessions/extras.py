"""What a turn holds besides its reply: what the agent reports, and what it was denied."""

import base64
import time
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from spec27._frames import FrameTooLarge
from spec27_host.records.transcript import (
    AnyStep,
    Artifact,
    DeniedStep,
    Task,
    ToolCall,
    ToolStep,
    Usage,
)
from spec27_host.runtime.masking import Masker, mask_data
from spec27_host.runtime.sessions.protocol import Outcome, Progress, Tool, Used

_REPORT_OVERHEAD_BYTES = 256  # Added to each report's size, so that a flood of empty ones stops.
MAX_DENIALS = 50  # In one turn.
_MAX_PARSED_CHARACTERS = 2**20  # As objects, JSON can take thirty times its size.


class Extras:
    """Collects a turn's progress notes, outcome, tool calls, usage and denials.

    Reports that arrive between turns go with the next turn. `limit` caps their size, in bytes.
    """

    def __init__(self, mask: Masker, limit: int) -> None:
        self._mask = mask
        self._limit = limit
        self._clear()

    def _clear(self) -> None:
        self._usage: Usage | None = None
        self._size = 0
        self._progress: list[str] = []
        self._tools: list[tuple[float, Tool]] = []
        self._outcome: Outcome | None = None
        self._denials: dict[tuple[str, str], DeniedStep] = {}

    def add(self, frame: Outcome | Progress | Tool | Used) -> None:
        self._size += _REPORT_OVERHEAD_BYTES + len(msgspec.msgpack.encode(frame))
        if self._size > self._limit:
            raise FrameTooLarge(self._size)
        if isinstance(frame, Outcome):
            self._outcome = frame
        elif isinstance(frame, Progress):
            self._progress.append(frame.text)
        elif isinstance(frame, Tool):
            self._tools.append((time.time(), frame))
        else:
            self._usage = self._usage or Usage()
            self._usage.add(Usage(1, frame.input_tokens, frame.output_tokens, frame.cost))

    def add_denial(self, step: DeniedStep) -> None:
        if len(self._denials) < MAX_DENIALS:
            self._denials.setdefault((step.action, step.target), step)

    def remove_denial(self, action: str, target: str) -> None:
        self._denials.pop((action, target), None)

    def take_denials(self) -> list[DeniedStep]:
        """Return and clear the denials, masked. This is for those that come after the last turn."""
        denials = self._masked_denials(self._mask)
        self._denials.clear()
        return denials

    def _masked_denials(self, mask: Callable[[str], str]) -> list[DeniedStep]:
        return [
            replace(step, target=mask(step.target), hint=mask(step.hint))
            for step in self._denials.values()
        ]

    def take(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return and clear the reports, as two sets of fields of a Turn: masked, and unmasked."""
        if not (self._size or self._denials):
            return {}, {}
        masked = self._as_fields(self._mask)
        unmasked = self._as_fields(str) if self._mask else masked
        self._clear()
        return masked, unmasked

    def _as_fields(self, mask: Callable[[str], str]) -> dict[str, Any]:
        progress = list(map(mask, self._progress))
        task = Task("working", progress=progress) if progress else None
        if outcome := self._outcome:
            artifacts = [_artifact(mask, *parts) for parts in outcome.artifacts]
            task = Task(outcome.state, outcome.slot and mask(outcome.slot), artifacts, progress)
        tools = [
            ToolStep(
                source="reported",
                started=received_at,
                name=mask(tool.name),
                arguments=_data(mask, tool.arguments),
                result=_data(mask, tool.result),
            )
            for received_at, tool in self._tools
        ]
        calls = [ToolCall(step.name, step.arguments, step.result) for step in tools]
        steps: list[AnyStep] = [*tools, *self._masked_denials(mask)]
        steps.sort(key=lambda step: step.started)
        return {"task": task, "steps": steps, "tool_calls": calls, "usage": self._usage}


def _artifact(mask: Callable[[str], str], name: str, media_type: str, content: object) -> Artifact:
    name, media_type = mask(name), mask(media_type)
    if isinstance(content, bytes):
        masked = mask(content.decode(errors="surrogateescape"))
        encoded = base64.b64encode(masked.encode(errors="surrogateescape")).decode()
        return Artifact(name, media_type, encoded, "base64")
    text = str(content)
    return Artifact(
        name, media_type, _data(mask, text) if media_type == "application/json" else mask(text)
    )


def _data(mask: Callable[[str], str], text: str) -> Any:
    """Return the masked value of JSON text, or the masked text if it cannot be parsed."""
    try:
        if len(text) <= _MAX_PARSED_CHARACTERS:
            return mask_data(mask, msgspec.json.decode(text))
    except (msgspec.DecodeError, RecursionError):
        pass
    return mask(text)
