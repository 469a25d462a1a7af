"""A span: one call of a model, an agent or a tool, as any kind of log or trace records it."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from spec27_host.formats.fields import get, items, parsed
from spec27_host.formats.usage import Tokens
from spec27_host.records.transcript import Usage

_ID_KEY = re.compile(r"(conv(ersation)?|session|thread|chat|dialog(ue)?)[_-]?id", re.I)
_TIME_KEYS = ("timestamp", "time", "created_at", "createdAt", "sent_at", "datetime", "date", "ts")
_INPUT_KEYS = ("input_tokens", "prompt_tokens", "promptTokens", "input", "prompt")
_OUTPUT_KEYS = ("output_tokens", "completion_tokens", "completionTokens", "output", "completion")
_TOTAL_KEYS = ("total_tokens", "totalTokens", "total")
_LATEST_SECONDS = 10**11  # A larger number counts milliseconds, microseconds or nanoseconds.


class Span(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The parts of a span that an import uses. Times are seconds since 1970, or 0 if unknown."""

    trace: str = ""
    id: str = ""
    conversation: str | None = None
    kind: Literal["model", "agent", "tool", "other"] = "other"
    name: str = ""
    """The name of a tool, or of another span that may be a tool's."""
    started: float = 0
    ended: float = 0
    inputs: list[Any] = []
    outputs: list[Any] = []
    """The messages that a model or an agent got and gave."""
    usage: Usage | None = None
    offered_tools: list[str] | None = None
    """The names of the tools that the span defines, if it defines any."""
    call_id: str | None = None
    arguments: Any = None
    result: Any = None
    doubt: str | None = None
    """What in the span was not understood, and may hide a tool call."""
    problem: str | None = None
    """Why the span's output could not be read."""


def conversation_in(*places: Any) -> str | None:
    """Return the first id of a conversation that one of these mappings has."""
    fields = (field for place in items(list(map(parsed, places))) for field in place.items())
    found = (value for key, value in fields if _ID_KEY.fullmatch(key))
    return next((str(v) for v in found if isinstance(v, str | int) and v != ""), None)


def written_time(record: Any) -> Any:
    """Return the time of a logged message or request as it is written, or None."""
    return next(filter(None, (get(record, key) for key in _TIME_KEYS)), None)


def seconds_of(written: Any) -> float:
    """Read an ISO 8601 time, or a count since 1970. Returns 0 for anything else."""
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"[0-9]{1,20}(\.[0-9]+)?", str(written)):
            number = float(written)
            while number > _LATEST_SECONDS:
                number /= 1000
            return number
        moment = datetime.fromisoformat(str(written))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return 0


def usage_in(*places: Any) -> Usage | None:
    """Read the first of these mappings that counts tokens, under any tracer's names for them."""

    def first(place: dict[str, Any], keys: tuple[str, ...]) -> int | None:
        counts = (str(place.get(key)) for key in keys)
        return next((int(n) for n in counts if re.fullmatch(r"[0-9]{1,12}", n)), None)

    for place in items(list(map(parsed, places))):
        given, answered = first(place, _INPUT_KEYS), first(place, _OUTPUT_KEYS)
        if given is not None and answered is not None and (given or answered):
            return Usage(1, *Tokens(given, answered).with_total(first(place, _TOTAL_KEYS) or 0))
    return None
