"""The file that holds one conversation's recording: JSON that people can read and review."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import h11
import msgspec
from msgspec.structs import asdict, replace

from spec27_host import formats
from spec27_host.gateway.exchange import as_bytes
from spec27_host.gateway.recordings import shared_texts
from spec27_host.gateway.recordings.long_texts import Folder, formatted
from spec27_host.gateway.recordings.stored_bodies import Body, body_of, bytes_of
from spec27_host.records.errors import ConfigError
from spec27_host.records.repeats import Expander, Shortener
from spec27_host.records.traffic import Checked, CodeHashes, Recorded, StandIn
from spec27_host.records.transcript import Wait
from spec27_host.textfile import read_text


class _Entry(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """One exchange. `by` says whether the agent made it, or the simulator or the judge."""

    by: Literal["agent", "model"]
    turn: int | None = None
    order: tuple[int, int] | None = None
    place: tuple[int, int] | None = None
    is_loose: bool = False
    method: str
    url: str
    request_headers: list[str] = []
    request: Body | None = None
    status: int | None = None
    response_headers: list[str] = []
    response: Body | None = None
    outcome: Literal["complete", "closed", "reset", "unfinished", "too large"] = "complete"
    waits: list[tuple[int, int]] = []


class Label(msgspec.Struct):
    """Whose recording a file is. A chat or a test has none, and nor has an earlier release's."""

    spec: str | None = None
    """The spec's file, relative to the folder of all recordings."""
    inputs: str = ""
    checks: str = ""
    """With `inputs`, the hashes by which the case is recognised under another name."""


class SaidAndDone(msgspec.Struct, omit_defaults=True):
    user: str
    calls: list[str] = []
    reply: str | None = None


class Outcome(msgspec.Struct, omit_defaults=True):
    """How the recorded conversation went, for people to review. No replay reads it."""

    verdict: str | None = None
    turns: list[SaidAndDone] = []
    state: list[str] = []


class Heading(msgspec.Struct, kw_only=True, omit_defaults=True):
    """All that a recording has besides its exchanges."""

    spec27_recording: Literal[1, 2]
    of: Label | None = None
    seed: str | None = None
    clock: list[float] = []
    code: CodeHashes | None = None
    waits: list[Wait] = []
    zone: str | None = None
    stand_ins: list[StandIn] = []
    checked: Checked | None = None
    conversation: Outcome | None = None


class Content(Heading, kw_only=True):
    exchanges: list[Recorded] = []


class _File(Heading, kw_only=True):
    seconds: list[float] = []
    """Those of each of the agent's exchanges in turn. They stand apart since they always change."""
    exchanges: list[_Entry]


class _Marks(msgspec.Struct):
    spec27_recording: Literal[1, 2]
    exchanges: msgspec.Raw
    of: msgspec.Raw = msgspec.Raw(b"{}")


def label_of(path: Path) -> Label | None:
    """Return a recording's label, which may be empty, or None if the file is no recording."""
    with suppress(ConfigError, ValueError, RecursionError):
        text = read_text(path, "recording", shared_texts.MAX_MEGABYTES)
        return msgspec.json.decode(msgspec.json.decode(text, type=_Marks).of, type=Label)
    return None


def write(path: Path, content: Content) -> None:
    """Write a recording atomically: the file ends up whole or unchanged. Raises OSError.

    The file has all of its texts, until `shared_texts.share_texts` moves some of them.
    """
    shortener = Shortener(long_texts=False)
    # The order of arrival varies among concurrent calls, so sorting keeps the file stable.
    exchanges = sorted(content.exchanges, key=_sort_key)
    entries = [_entry(each, shortener) for each in exchanges]
    seconds = [round(s, 2) for each in exchanges if each.role == "agent" for s in each.seconds]
    stand_ins = [replace(each, value="") for each in content.stand_ins]
    fields: dict[str, Any] = asdict(content) | {
        "spec27_recording": 2,
        "exchanges": entries,
        "stand_ins": stand_ins,
        "seconds": seconds if content.code and content.code.timeouts else [],
    }
    data = msgspec.json.decode(msgspec.json.encode(_File(**fields)))
    label = {name: data.pop(name) for name in ("spec27_recording", "of") if name in data}
    path.parent.mkdir(parents=True, exist_ok=True)
    with shared_texts.locked(path.parent, to_write=True):
        shared_texts.write_if_changed(path, formatted(label | Folder().fold(data)))


def _sort_key(each: Recorded) -> tuple[Any, ...]:
    request = (each.url, each.method, each.request_headers, each.request)
    return each.role, each.turn, len(each.request), *request


def read(path: Path) -> Content:
    """Read a recording. Raises ConfigError if the file is not one."""
    expander = Expander()
    try:
        with shared_texts.locked(path.parent, to_write=False):
            file = msgspec.convert(shared_texts.data_of(path), _File)
        exchanges = [_exchange(entry, expander, file.clock) for entry in file.exchanges]
        fields: dict[str, Any] = asdict(file) | {"exchanges": exchanges}
        seconds = iter(fields.pop("seconds"))
        for each in (each for each in exchanges if each.role == "agent"):
            each.seconds = next(seconds, 0), next(seconds, 0)
        return Content(**fields)
    except (ValueError, LookupError, TypeError, RecursionError, OSError) as error:
        raise ConfigError(
            f"{path} is not a recording that this version can read ({error}). "
            "Restore it, or delete it and record that case again."
        ) from None


def _entry(exchange: Recorded, shortener: Shortener) -> _Entry:
    request = body_of(exchange.request)
    if request is not None and request.json is not None:
        request.json = shortener.shorten(request.json)
    return _Entry(
        by=exchange.role,
        turn=exchange.turn if exchange.role == "agent" else None,
        order=exchange.order,
        place=exchange.place,
        is_loose=exchange.is_loose,
        method=exchange.method,
        url=exchange.url,
        request_headers=[f"{name}: {value}" for name, value in exchange.request_headers],
        request=request,
        status=exchange.status,
        response_headers=[f"{n}: {value}" for n, value in exchange.response_headers if n != "date"],
        response=body_of(exchange.response),
        outcome=exchange.outcome,
        waits=exchange.waits,
    )


def _exchange(entry: _Entry, expander: Expander, clock: list[float]) -> Recorded:
    if entry.request is not None:
        entry.request.json = expander.expand(entry.request.json)
    response_headers = list(map(_header, entry.response_headers))
    if clock and entry.status is not None and entry.turn is not None:
        # Stored, this header would change in every exchange whenever a case is recorded again.
        moment = time.gmtime(clock[min(entry.turn + 1, len(clock) - 1)])
        response_headers.append(("date", time.strftime("%a, %d %b %Y %H:%M:%S GMT", moment)))
    exchange = Recorded(
        role=entry.by,
        turn=entry.turn or 0,
        order=entry.order,
        place=entry.place,
        is_loose=entry.is_loose,
        method=entry.method,
        url=entry.url,
        request_headers=list(map(_header, entry.request_headers)),
        request=bytes_of(entry.request),
        status=entry.status,
        response_headers=response_headers,
        response=bytes_of(entry.response),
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
