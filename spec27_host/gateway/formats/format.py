"""What the formats of model APIs have in common. Their data may have any shape."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

_MAX_TOKENS = 2**40


class Call(NamedTuple):
    """A model's call of a tool, or the agent's answer to one."""

    id: Any
    name: Any
    arguments: Any = None
    result: Any = None


class Tokens(NamedTuple):
    input: int
    """Those of the cache included."""
    output: int
    """Those of reasoning included."""
    cache_read: int = 0
    cache_write: int = 0


@dataclass
class Answer:
    """What a model's response says."""

    model: Any = None
    tokens: Tokens | None = None
    cost: Any = None
    """What the server says that it charged."""
    calls: list[Call] = field(default_factory=list)


class Format(NamedTuple):
    path: re.Pattern[str]
    is_request: Callable[[Any], bool]
    """Other services have these paths too."""
    assemble: Callable[[list[Any]], Any]
    """Joins a stream's events into a response. None if the stream did not reach its end."""
    read: Callable[[Any], Answer | None]
    """None if a response is not this API's answer."""
    results: Callable[[Any], list[Call]]
    """The answers that a request gives to the model's latest calls."""
    can_call_tools: bool = True


def decode_json(data: bytes | str) -> Any:
    """None if it is not JSON. As servers do, it takes half an emoji, NaN and a byte order mark."""
    with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
        return msgspec.json.decode(data)
    with suppress(msgspec.DecodeError, RecursionError, ValueError):
        lenient = json.loads(data, parse_constant=lambda _: None, strict=False)
        return msgspec.json.decode(json.dumps(lenient, ensure_ascii=False).encode(errors="replace"))
    return None


def get(data: Any, *path: str | int) -> Any:
    for step in path:
        try:
            data = None if isinstance(data, str) else data[step]
        except (LookupError, TypeError):
            return None
    return data


def items(data: Any, *path: str | int) -> list[dict[str, Any]]:
    """The objects in the list at this path."""
    found = get(data, *path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def text(data: Any, *path: str | int) -> str:
    found = get(data, *path)
    return found if isinstance(found, str) else ""


def count(data: Any, *path: str | int) -> int:
    found = get(data, *path)
    return found if isinstance(found, int) and 0 <= found < _MAX_TOKENS else 0


def parsed(value: Any) -> Any:
    """The object or list in JSON text, or else the value itself."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        data = decode_json(value)
        return value if data is None else data
    return value


def result_in(content: Any) -> Any:
    """A tool's result, which may be given as a list of blocks of text."""
    blocks = items(content)
    if (
        blocks
        and len(blocks) == len(content)
        and all(text(b, "type").endswith("text") for b in blocks)
    ):
        content = "\n".join(text(block, "text") for block in blocks)
    return parsed(content)


def events_in(stream: bytes) -> Iterator[Any]:
    """The JSON in each server-sent event."""
    for event in stream.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n\n"):
        lines = [line[5:] for line in event.split(b"\n") if line.startswith(b"data:")]
        data = b"\n".join(lines).strip()
        if data:
            yield "[DONE]" if data == b"[DONE]" else decode_json(data)
