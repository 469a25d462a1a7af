"""One request of an agent's, and as much of its answer as has come."""

import time
from typing import Literal

from spec27_host.gateway import formats
from spec27_host.gateway.bodies import MAX_BODY, SHOWN, Body, Budget, decompress
from spec27_host.records.traffic import Recorded

Outcome = Literal["complete", "closed", "reset", "unfinished"]
TextHeaders = list[tuple[str, str]]

# These describe how a body travelled, and a recorded one is whole and decompressed.
_OF_THE_TRANSFER = ("content-length", "content-encoding", "transfer-encoding")


def header(headers: TextHeaders, name: str) -> str:
    return ", ".join(value for key, value in headers if key == name)


def as_text(headers: list[tuple[bytes, bytes]]) -> TextHeaders:
    return [(name.decode().lower(), value.decode("latin-1")) for name, value in headers]


class Exchange:
    def __init__(
        self, method: str, url: str, headers: TextHeaders, budget: Budget, *, kept_bytes: int
    ) -> None:
        """`kept_bytes` is how much of its answer is needed to replay it, which may be none."""
        self.method = method
        self.url = url
        self.format = formats.for_request(method, url)
        self.request_headers = headers
        self.request = Body(budget)
        self.status: int | None = None
        self.response_headers: TextHeaders = []
        self.response = Body(budget, MAX_BODY if self.format else max(kept_bytes, SHOWN))
        self.outcome: Outcome = "unfinished"
        self.error: str | None = None
        self.is_over = False
        self.source: Literal["server", "recording", "fault"] = "server"
        self.number = 0
        """How many requests the conversation had begun, with this one."""
        self.turn = 0
        self.is_private = False
        """Whether it is for a service or a server of the agent's own, which is never recorded."""
        self.is_for_a_service = False
        self._waits: list[tuple[int, int]] = []
        self.started = time.time()
        self._began = time.perf_counter()
        self._seconds: float | None = None

    @property
    def seconds(self) -> float:
        return round(self._seconds or time.perf_counter() - self._began, 6)

    def add_to_response(self, piece: bytes, requests: int) -> None:
        """`requests` is how many the conversation has begun by now.

        A stream that is held open can carry the answers to later requests, as MCP's does. A replay
        must hold those back until the requests have been made.
        """
        later = requests - self.number
        is_news = later > (self._waits[-1][1] if self._waits else 0)
        if is_news and self.method == "GET" and self.response.has_room_for(piece):
            headers = self.response_headers
            if "event-stream" in header(headers, "content-type") and not header(
                headers, "content-encoding"
            ):
                self._waits.append((self.response.data.count(b"\n"), later))
        self.response.add(piece)

    def end(self, outcome: Outcome, error: str | None = None) -> None:
        """Only the first call counts."""
        if not self.is_over:
            self.outcome, self.error = outcome, error or self.error
            self._seconds = time.perf_counter() - self._began
            self.is_over = True

    def request_body(self, limit: int = MAX_BODY) -> tuple[bytes, bool]:
        """Decompressed, and whether it is whole."""
        return _decoded(self.request, self.request_headers, limit)

    def response_body(self, limit: int = MAX_BODY) -> tuple[bytes, bool]:
        return _decoded(self.response, self.response_headers, limit)

    def as_recorded(self) -> Recorded:
        request, request_headers = _for_recording(self.request, self.request_headers)
        response, response_headers = _for_recording(self.response, self.response_headers)
        is_whole = self.request.is_whole and self.response.is_whole
        return Recorded(
            method=self.method,
            url=self.url,
            request_headers=request_headers,
            request=request if self.request.is_whole else b"",
            status=self.status,
            # The answer to HEAD has no body, so its headers are all that it says.
            response_headers=self.response_headers if self.method == "HEAD" else response_headers,
            response=response if is_whole else b"",
            outcome=self.outcome if is_whole else "too large",
            waits=self._waits,
        )


def _for_recording(body: Body, headers: TextHeaders) -> tuple[bytes, TextHeaders]:
    """Decompressed, so that people can read it. If that cannot be done, it is kept as it came."""
    data, is_decoded = _decoded(body, headers, MAX_BODY)
    dropped = _OF_THE_TRANSFER if is_decoded else set(_OF_THE_TRANSFER) - {"content-encoding"}
    return data if is_decoded else bytes(body.data), [h for h in headers if h[0] not in dropped]


def _decoded(body: Body, headers: TextHeaders, limit: int) -> tuple[bytes, bool]:
    data = bytes(body.data)
    try:
        data, is_whole = decompress(
            data, header(headers, "content-encoding") if data else "", limit
        )
    except ValueError:
        return b"", False
    return data, is_whole and body.is_whole
