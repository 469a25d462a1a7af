"""The file that holds one conversation's recording: JSON that people can read and review."""

import base64
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import h11
import msgspec

from spec27_host import formats
from spec27_host.atomic_file import write_atomically
from spec27_host.gateway.exchange import as_bytes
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


class Label(msgspec.Struct):
    """Whose recording a file is. A chat or a test has none, and nor has an earlier release's."""

    spec: str | None = None
    """The spec's file, relative to the folder of all recordings."""
    inputs: str = ""
    checks: str = ""
    """With `inputs`, the hashes by which the case is recognised under another name."""


class _Heading(msgspec.Struct, kw_only=True, omit_defaults=True):
    spec27_recording: Literal[1]
    of: Label | None = None


class _File(_Heading, kw_only=True):
    exchanges: list[_Entry]


def label_of(path: Path) -> Label | None:
    """Return a recording's label, which may be empty, or None if the file is no recording."""
    with suppress(ConfigError, msgspec.MsgspecError, RecursionError):
        text = read_text(path, "recording", _MAX_MEGABYTES)
        return msgspec.json.decode(text, type=_Heading).of or Label()
    return None


def write(path: Path, exchanges: list[Recorded], label: Label | None = None) -> None:
    """Write a recording atomically: the file ends up whole or unchanged. Raises OSError."""
    shortener = Shortener()
    # The order of arrival varies among concurrent calls, so sorting keeps the file stable.
    ordered = sorted(exchanges, key=_sort_key)
    entries = [_entry(exchange, shortener) for exchange in ordered]
    content = _File(spec27_recording=1, of=label, exchanges=entries)
    text = msgspec.json.format(msgspec.json.encode(content), indent=1).decode()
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
    exchange = Recorded(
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
    _require_playable(exchange)
    return exchange


def _require_playable(exchange: Recorded) -> None:
    """Raise ValueError if a response is damaged. Its replay would be blamed on the agent."""
    status, answer = exchange.status, f"the answer to {exchange.method} {exchange.url[:200]}"
    is_complete = exchange.outcome == "complete" and exchange.method != "TUNNEL"
    if status is None:
        if is_complete or exchange.response:
            raise ValueError(f"{answer} has no status")
        return
    if not (200 <= status <= 999 or status == 101):
        raise ValueError(f"{status} is not the status of an HTTP response")
    is_from_a_model = bool(formats.for_request(exchange.method, exchange.url))
    if is_complete and status == 200 and is_from_a_model and not exchange.response:
        raise ValueError(f"{answer} has no body")
    try:
        h11.Response(status_code=200, headers=as_bytes(exchange.response_headers))
    except h11.LocalProtocolError:
        raise ValueError(f"{answer} has a header that is not valid") from None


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
