"""What an agent reports of a turn through the kit, besides its reply."""

import base64
from typing import Any

import msgspec

from spec27._frames import FrameTooLarge
from spec27_host.records.transcript import Artifact, Task, ToolCall, Usage
from spec27_host.runtime.masking import Masker
from spec27_host.runtime.protocol import Outcome, Progress, Tool, Used

_ENTRY = 256  # What a report counts for at least, so that a flood of empty ones is stopped too.
_MAX_DEPTH = 50
_MAX_PARSED = 2**20  # As objects, JSON can take thirty times its size.


class Extras:
    """Those that come while loading or between turns go with the next turn."""

    def __init__(self, mask: Masker, limit: int) -> None:
        self._mask = mask
        self._limit = limit
        self._clear()

    def _clear(self) -> None:
        self._usage: Usage | None = None
        self._size = 0
        self._progress: list[str] = []
        self._tools: list[ToolCall] = []
        self._outcome: Outcome | None = None

    def add(self, frame: Outcome | Progress | Tool | Used) -> None:
        self._size += _ENTRY + len(msgspec.msgpack.encode(frame))
        if self._size > self._limit:
            raise FrameTooLarge(self._size)
        if isinstance(frame, Outcome):
            self._outcome = frame
        elif isinstance(frame, Progress):
            self._progress.append(self._mask(frame.text))
        elif isinstance(frame, Tool):
            arguments, result = self._data(frame.arguments), self._data(frame.result)
            self._tools.append(ToolCall(self._mask(frame.name), arguments, result))
        else:
            self._usage = self._usage or Usage()
            self._usage.add(Usage(1, frame.input_tokens, frame.output_tokens, frame.cost))

    def take(self) -> dict[str, Any]:
        """As fields of a Turn."""
        if not self._size:
            return {}
        task = Task("working", progress=self._progress) if self._progress else None
        if outcome := self._outcome:
            artifacts = [self._artifact(*parts) for parts in outcome.artifacts]
            slot = outcome.slot and self._mask(outcome.slot)
            task = Task(outcome.state, slot, artifacts, self._progress)
        fields = {"task": task, "tool_calls": self._tools, "usage": self._usage}
        self._clear()
        return fields

    def _artifact(self, name: str, media_type: str, content: object) -> Artifact:
        name, media_type = self._mask(name), self._mask(media_type)
        if isinstance(content, bytes):
            masked = self._mask(content.decode(errors="surrogateescape"))
            encoded = base64.b64encode(masked.encode(errors="surrogateescape")).decode()
            return Artifact(name, media_type, encoded, "base64")
        read = self._data if media_type == "application/json" else self._mask
        return Artifact(name, media_type, read(str(content)))

    def _data(self, text: str) -> Any:
        """The value of JSON text, or else the text."""
        try:
            if len(text) <= _MAX_PARSED:
                return self._masked(msgspec.json.decode(text), 0)
        except (msgspec.DecodeError, RecursionError):
            pass
        return self._mask(text)

    def _masked(self, value: Any, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise RecursionError
        if isinstance(value, dict):
            return {self._mask(key): self._masked(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self._masked(item, depth + 1) for item in value]
        masked = self._mask(str(value))  # A secret may be a number.
        return value if masked == str(value) else masked
