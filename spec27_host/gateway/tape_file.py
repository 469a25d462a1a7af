"""The file that holds one conversation's recording: JSON that people can read and review."""

import base64
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

from spec27_host.atomic_file import write_atomically
from spec27_host.records.errors import ConfigError
from spec27_host.records.repeats import Expander, Shortener
from spec27_host.records.traffic import Recorded
from spec27_host.textfile import read_text

_MAX_MEGABYTES = 512
# A body is stored as JSON only if one of these styles reproduces its exact bytes, because an agent
# may put a response's text into a prompt.
_STYLES: dict[str, dict[str, Any]] = {
    "compact": {"separators": (",", ":"), "ensure_ascii": False},
    "compact ascii": {"separators": (",", ":")},
    "spaced ascii": {},
    "spaced": {"ensure_ascii": False},
    "indented": {"indent": 2, "ensure_ascii": False},
    "indented ascii": {"indent": 2},
}


class _Body(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A body in one of three forms: a JSON value with its style, lines of text, or base64."""

    json: Any = None
    style: str = "compact"
    newline: bool = False
    lines: list[str] = []
    base64: str = ""


class _Entry(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """One exchange. `by` says whether the agent made it, or the simulator or the judge."""

    by: Literal["agent", "model"]
    turn: int | None = None
    method: str
    url: str
    request_headers: list[str] = []
    request: _Body | None = None
    status: int | None = None
    response_headers: list[str] = []
    response: _Body | None = None
    outcome: Literal["complete", "closed", "reset", "unfinished", "too large"] = "complete"
    waits: list[tuple[int, int]] = []


class _File(msgspec.Struct):
    spec27_recording: Literal[1]
    exchanges: list[_Entry]


def write(path: Path, exchanges: list[Recorded]) -> None:
    """Write a recording atomically: the file ends up whole or unchanged. Raises OSError."""
    shortener = Shortener()
    # The order of arrival varies among concurrent calls, so sorting keeps the file stable.
    ordered = sorted(exchanges, key=_sort_key)
    entries = [_entry(exchange, shortener) for exchange in ordered]
    text = msgspec.json.format(msgspec.json.encode(_File(1, entries)), indent=1).decode()
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as file:
        file.write(text + "\n")


def _sort_key(each: Recorded) -> tuple[Any, ...]:
    return (
        each.role,
        each.turn,
        len(each.request),
        each.url,
        each.method,
        each.request_headers,
        each.request,
    )


def read(path: Path) -> list[Recorded]:
    """Read a recording's exchanges. Raises ConfigError if the file is not a recording."""
    expander = Expander()
    try:
        entries = msgspec.json.decode(
            read_text(path, "recording", _MAX_MEGABYTES), type=_File
        ).exchanges
        return [_exchange(entry, expander) for entry in entries]
    except (msgspec.MsgspecError, ValueError, KeyError, RecursionError) as error:
        raise ConfigError(
            f"{path} is not a recording that this version can read ({error}). "
            "Restore it, or delete it and record that case again."
        ) from None


def _entry(exchange: Recorded, shortener: Shortener) -> _Entry:
    request = _body(exchange.request)
    if request is not None and request.json is not None:
        request.json = shortener.shorten(request.json)
    return _Entry(
        by=exchange.role,
        turn=exchange.turn if exchange.role == "agent" else None,
        method=exchange.method,
        url=exchange.url,
        request_headers=[f"{name}: {value}" for name, value in exchange.request_headers],
        request=request,
        status=exchange.status,
        response_headers=[f"{name}: {value}" for name, value in exchange.response_headers],
        response=_body(exchange.response),
        outcome=exchange.outcome,
        waits=exchange.waits,
    )


def _exchange(entry: _Entry, expander: Expander) -> Recorded:
    if entry.request is not None:
        entry.request.json = expander.expand(entry.request.json)
    if entry.status is not None and not 100 <= entry.status <= 999:
        raise ValueError(f"{entry.status} is not an HTTP status")
    return Recorded(
        role=entry.by,
        turn=entry.turn or 0,
        method=entry.method,
        url=entry.url,
        request_headers=list(map(_header, entry.request_headers)),
        request=_bytes(entry.request),
        status=entry.status,
        response_headers=list(map(_header, entry.response_headers)),
        response=_bytes(entry.response),
        outcome=entry.outcome,
        waits=entry.waits,
    )


def _header(line: str) -> tuple[str, str]:
    name, _, value = line.partition(":")
    return name.strip().lower(), value.strip()


def _body(data: bytes) -> _Body | None:
    """Choose the most readable form that reproduces `data` exactly."""
    if not data:
        return None
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return _Body(base64=base64.b64encode(data).decode())
    with suppress(msgspec.DecodeError, RecursionError):
        if isinstance(value := msgspec.json.decode(data), dict | list):
            for style in _STYLES:
                body = _Body(value, style, newline=text.endswith("\n"))
                if _bytes(body) == data:
                    return body
    return _Body(lines=text.split("\n"))


def _bytes(body: _Body | None) -> bytes:
    if body is None:
        return b""
    if body.json is not None:
        text = json.dumps(body.json, **_STYLES[body.style])
        return (text + "\n" if body.newline else text).encode()
    return base64.b64decode(body.base64) or "\n".join(body.lines).encode()
