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
        self, method: str, url: str, headers: TextHeaders, budget: Budget, *, is_kept: bool
    ) -> None:
        """`is_kept` says that its whole answer is needed, for a recording."""
        self.method = method
        self.url = url
        self.format = formats.for_request(method, url)
        self.request_headers = headers
        self.request = Body(budget)
        self.status: int | None = None
        self.response_headers: TextHeaders = []
        self.response = Body(budget, MAX_BODY if is_kept or self.format else SHOWN)
        self.outcome: Outcome = "unfinished"
        self.error: str | None = None
        self.is_over = False
        self.source: Literal["server", "recording", "fault"] = "server"
        self.started = time.time()
        self._began = time.perf_counter()
        self._seconds: float | None = None

    @property
    def seconds(self) -> float:
        return round(self._seconds or time.perf_counter() - self._began, 6)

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

    def as_recorded(self, turn: int = 0) -> Recorded:
        request, has_request = self.request_body()
        response, has_response = self.response_body()
        # The answer to HEAD has no body, so its headers are all that it says.
        dropped = () if self.method == "HEAD" else _OF_THE_TRANSFER
        is_whole = has_request and has_response
        return Recorded(
            turn=turn,
            method=self.method,
            url=self.url,
            request_headers=[h for h in self.request_headers if h[0] not in _OF_THE_TRANSFER],
            request=request if has_request else b"",
            status=self.status,
            response_headers=[h for h in self.response_headers if h[0] not in dropped],
            response=response if is_whole else b"",
            outcome=self.outcome if is_whole else "too large",
        )


def _decoded(body: Body, headers: TextHeaders, limit: int) -> tuple[bytes, bool]:
    data = bytes(body.data)
    try:
        data, is_whole = decompress(
            data, header(headers, "content-encoding") if data else "", limit
        )
    except ValueError:
        return b"", False
    return data, is_whole and body.is_whole
