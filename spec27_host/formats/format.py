"""What the formats of model APIs have in common.

The JSON comes from agents and servers and may have any shape, so the helpers here never raise.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

_MAX_TOKENS = 2**40


class Call(NamedTuple):
    """A model's call of a tool, or the result that the agent sends back for such a call."""

    id: Any
    name: Any
    arguments: Any = None
    result: Any = None


class Tokens(NamedTuple):
    """The token counts of one call to a model."""

    input: int
    """Includes the tokens read from the cache and written to it."""
    output: int
    """Includes the reasoning tokens."""
    cache_read: int = 0
    cache_write: int = 0


@dataclass
class ModelResponse:
    """The facts that the gateway takes from a model's response."""

    model: Any = None
    tokens: Tokens | None = None
    cost: Any = None
    """What the server says that it charged."""
    calls: list[Call] = field(default_factory=list)


class Format(NamedTuple):
    """How to read one model API. Each module in this package defines one."""

    path: re.Pattern[str]
    is_request: Callable[[Any], bool]
    """Whether a body is this API's request. Other services use the same paths."""
    assemble: Callable[[list[Any]], Any]
    """Joins a stream's events into a response. Gives None if the stream did not reach its end."""
    read: Callable[[Any], ModelResponse | None]
    """Reads a response. Gives None if the response is not in this API's form."""
    results: Callable[[Any], list[Call]]
    """Gives the results that a request carries for the model's latest tool calls."""
    can_call_tools: bool = True

    def decode(self, body: bytes, content_type: str) -> Any:
        """Return a response as JSON data, joined if it was streamed, or None if it is neither."""
        is_stream = "event-stream" in content_type or body.startswith((b"data:", b"event:"))
        response = list(events_in(body)) if is_stream else decode_json(body)
        # Gemini streams a JSON list unless it is asked for events.
        return self.assemble(response) if isinstance(response, list) else response


def decode_json(data: bytes | str) -> Any:
    """Decode JSON, or return None if it is invalid.

    Like the servers, this accepts a lone surrogate (half an emoji), NaN and a byte order mark.
    """
    with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
        return msgspec.json.decode(data)
    with suppress(msgspec.DecodeError, RecursionError, ValueError):
        lenient = json.loads(data, parse_constant=lambda _: None, strict=False)
        return msgspec.json.decode(json.dumps(lenient, ensure_ascii=False).encode(errors="replace"))
    return None


def get(data: Any, *path: str | int) -> Any:
    """Return the value at a path of keys and indexes, or None if there is none."""
    for step in path:
        try:
            data = None if isinstance(data, str) else data[step]
        except (LookupError, TypeError):
            return None
    return data


def items(data: Any, *path: str | int) -> list[dict[str, Any]]:
    """Return the objects in the list at this path, and skip anything else in it."""
    found = get(data, *path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def text(data: Any, *path: str | int) -> str:
    """Return the string at this path, or "" if there is none."""
    found = get(data, *path)
    return found if isinstance(found, str) else ""


def count(data: Any, *path: str | int) -> int:
    """Return the whole number at this path, or 0 if it is missing or out of range."""
    found = get(data, *path)
    return found if isinstance(found, int) and 0 <= found < _MAX_TOKENS else 0


def parsed(value: Any) -> Any:
    """Decode a string that holds a JSON object or list. Return any other value unchanged."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        data = decode_json(value)
        return value if data is None else data
    return value


def result_in(content: Any) -> Any:
    """Return the value of a tool's result, joining it first if it is a list of text blocks."""
    blocks = items(content)
    if (
        blocks
        and len(blocks) == len(content)
        and all(text(b, "type").endswith("text") for b in blocks)
    ):
        content = "\n".join(text(block, "text") for block in blocks)
    return parsed(content)


def events_in(stream: bytes) -> Iterator[Any]:
    """Yield the decoded JSON of each server-sent event, or "[DONE]" for that marker."""
    for event in stream.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n\n"):
        lines = [line[5:] for line in event.split(b"\n") if line.startswith(b"data:")]
        data = b"\n".join(lines).strip()
        if data:
            yield "[DONE]" if data == b"[DONE]" else decode_json(data)


def is_no_answer(body: bytes) -> bool:
    """Whether a response's whole body is empty, a web page or an error, whatever its status."""
    return body.lstrip()[:1] in (b"", b"<") or (
        b'"error"' in body and bool(get(decode_json(body), "error"))
    )
