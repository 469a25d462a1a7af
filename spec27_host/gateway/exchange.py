"""One of an agent's requests, with as much of its response as has arrived."""

import re
import time
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from spec27_host import formats
from spec27_host.formats import mcp
from spec27_host.formats.fields import decode_json
from spec27_host.gateway.bodies import MAX_BODY_BYTES, MAX_SHOWN_BYTES, Body, Budget, decompress
from spec27_host.records.traffic import Recorded

Outcome = Literal["complete", "closed", "reset", "unfinished"]
Source = Literal["server", "recording", "fault", "refusal", "no route"]
TextHeaders = list[tuple[str, str]]

# These describe how a body travelled, and a recorded body is whole and decompressed.
_TRANSFER_HEADERS = ("content-length", "content-encoding", "transfer-encoding")


def header(headers: TextHeaders, name: str) -> str:
    """Return a header's values joined by commas, or "" if it is absent. `name` is lower case."""
    return ", ".join(value for key, value in headers if key == name)


def declares_a_stream(headers: TextHeaders) -> bool:
    """Whether a response's content type says that its body is read piece by piece."""
    return bool(re.search("event-?stream|ndjson", header(headers, "content-type")))


def as_text(headers: list[tuple[bytes, bytes]]) -> TextHeaders:
    """Decode raw headers, and put their names in lower case."""
    return [(name.decode().lower(), value.decode("latin-1")) for name, value in headers]


def as_bytes(headers: TextHeaders) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode("latin-1", "replace")) for name, value in headers]


class Exchange:
    """A request and its response, which are filled in as they pass through the gateway."""

    def __init__(
        self, method: str, url: str, headers: TextHeaders, budget: Budget, *, kept_bytes: int
    ) -> None:
        """`kept_bytes` is how much of the response to keep for a replay, which may be none."""
        self.method = method
        self.url = url
        self.data: Any = None
        """The request's JSON, if it has any."""
        self.original_data: Any = None
        """The JSON as the agent sent it, if `change_request` has replaced it."""
        self.change_response: Callable[[bytes | None], bytes | None] | None = None
        """Gives the agent another body in place of the response's. See `ChangingPeer`."""
        self.codecs = formats.for_request(method, url)
        """The model APIs that the request may be a call of."""
        self.is_to_a_model = False
        """Whether the request is a call to a model, even one whose API no codec reads."""
        self.request_headers = headers
        self.request = Body(budget)
        self.status: int | None = None
        self.response_headers: TextHeaders = []
        self.response = Body(budget, max(kept_bytes, MAX_SHOWN_BYTES))
        self._budget = budget
        self.outcome: Outcome = "unfinished"
        self.error: str | None = None
        self.is_over = False
        self.source: Source = "server"
        self.number = 0
        """How many requests the conversation had begun, including this one."""
        self.turn = 0
        self.order: tuple[int, int] | None = None
        """As in `Recorded`."""
        self.on_end: Callable[[Exchange], None] = lambda _: None
        """Called before the agent gets the last bytes of the response."""
        self.is_private = False
        """Whether it is for a service, a live host or the agent's own server, and so unrecorded."""
        self.is_for_a_service = False
        self.server = "", 0
        """The host and the port that the agent connected to, whatever its request says."""
        self.is_allowed = True
        """Whether the agent's own rules on the network let it reach that server."""
        self.is_delayed = False
        """Whether a fault has held the request up."""
        self._waits: list[tuple[int, int]] = []
        self.started = time.time()
        self._began = time.perf_counter()
        self._seconds: float | None = None
        self._first_piece_after: float | None = None
        self.servers_seconds: tuple[float, float] | None = None
        """As `seconds` in `Recorded`, for an answer that is being replayed."""

    @property
    def seconds(self) -> float:
        return round(self._seconds or time.perf_counter() - self._began, 6)

    def read_request(self) -> None:
        """Look at the request once its body is in. A response that will be read is kept whole."""
        if self.method == "POST":
            self.data = decode_json(body := self.request_body()[0])
            form = self.data or formats.outline_of(body)
            self.codecs = formats.for_request(self.method, self.url, form)
            self.is_to_a_model = formats.looks_like_a_call(self.method, self.url, form) or any(
                codec.is_request(form) for codec in self.codecs
            )
        if self.codecs or mcp.has_calls(self.data):
            self.response = Body(self._budget)

    def change_request(self, data: Any) -> None:
        """Replace the request's JSON, for all who see the request from now on."""
        self.original_data, self.data = self.data, data
        self.request.release()
        self.request = Body(self._budget)
        self.request.add(body := msgspec.json.encode(data))
        kept = [pair for pair in self.request_headers if pair[0] not in _TRANSFER_HEADERS]
        self.request_headers = [*kept, ("content-length", str(len(body)))]

    def add_to_response(self, piece: bytes, requests: int) -> None:
        """Append a piece of the response. `requests` is how many the conversation has begun.

        A stream that is held open can carry the responses to later requests, as MCP's does. A
        replay must hold those lines back until the requests have been made, so their positions are
        noted.
        """
        self._first_piece_after = self._first_piece_after or self.seconds
        later_requests = requests - self.number
        noted = self._waits[-1][1] if self._waits else 0
        if later_requests > noted and self.method == "GET" and self.response.has_room_for(piece):
            is_stream = "event-stream" in header(self.response_headers, "content-type")
            if is_stream and not header(self.response_headers, "content-encoding"):
                line_number = self.response.data.count(b"\n")
                self._waits.append((line_number, later_requests))
        self.response.add(piece)

    def end(self, outcome: Outcome, error: str | None = None) -> None:
        """Mark the exchange as over. Later calls do nothing."""
        if not self.is_over:
            self.outcome, self.error = outcome, error or self.error
            self._seconds = time.perf_counter() - self._began
            self.on_end(self)
            self.is_over = True

    def request_body(self, limit: int = MAX_BODY_BYTES) -> tuple[bytes, bool]:
        """Return the request's body, decompressed, and whether it is whole."""
        return _decoded(self.request, self.request_headers, limit)

    def response_body(self, limit: int = MAX_BODY_BYTES) -> tuple[bytes, bool]:
        """Return the response's body, decompressed, and whether it is whole."""
        return _decoded(self.response, self.response_headers, limit)

    def as_seen(self, *, with_request: bool, with_response: bool) -> Recorded:
        """Return as much of the exchange as is held, which may be only the start of a body."""
        return Recorded(
            method=self.method,
            url=self.url,
            request_headers=self.request_headers,
            request=self.request_body()[0] if with_request else b"",
            response_headers=self.response_headers,
            response=self.response_body()[0] if with_response else b"",
        )

    def as_recorded(self) -> Recorded:
        request, request_headers = _for_recording(self.request, self.request_headers)
        response, response_headers = _for_recording(self.response, self.response_headers)
        is_whole = self.request.is_whole and self.response.is_whole
        return Recorded(
            turn=self.turn,
            order=self.order,
            method=self.method,
            url=self.url,
            request_headers=request_headers,
            request=request if self.request.is_whole else b"",
            status=self.status,
            # The response to HEAD has no body, so all of its headers are kept.
            response_headers=self.response_headers if self.method == "HEAD" else response_headers,
            response=response if is_whole else b"",
            outcome=self.outcome if is_whole else "too large",
            waits=self._waits,
            seconds=self.servers_seconds or (self._first_piece_after or self.seconds, self.seconds),
        )


def _for_recording(body: Body, headers: TextHeaders) -> tuple[bytes, TextHeaders]:
    """Return a body and its headers as a recording stores them.

    The body is decompressed, so that people can read it. If that fails, it is kept as it came.
    """
    data, is_decoded = _decoded(body, headers, MAX_BODY_BYTES)
    dropped = set(_TRANSFER_HEADERS)
    if not is_decoded:
        data = bytes(body.data)
        dropped.remove("content-encoding")
    return data, [(name, value) for name, value in headers if name not in dropped]


def _decoded(body: Body, headers: TextHeaders, limit: int) -> tuple[bytes, bool]:
    data = bytes(body.data)
    try:
        data, is_whole = decompress(
            data, header(headers, "content-encoding") if data else "", limit
        )
    except ValueError:
        return b"", False
    return data, is_whole and body.is_whole
