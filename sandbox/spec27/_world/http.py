"""A service's HTTP/1.1, with no I/O. A connection carries one request.

The gateway has parsed each request and written it anew, so a request here is always well formed.
"""

from __future__ import annotations

import time
from urllib.parse import urlsplit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_HOP_BY_HOP_HEADERS = (b"connection", b"keep-alive", b"transfer-encoding", b"upgrade")


class Request:
    """Parses one request. Call `feed` with the connection's bytes until `is_complete`."""

    def __init__(self, scheme: str) -> None:
        self.scheme = scheme
        self.method = ""
        self.path = self.query = b""
        self.headers: list[tuple[bytes, bytes]] = []
        self.body = bytearray()
        self.is_complete = False
        self._unread = bytearray()
        self._length: int | None = None
        """None if the body comes in chunks."""

    def __str__(self) -> str:
        return f"{self.method} {self.path.decode()}"

    def header(self, name: bytes) -> bytes:
        return next((value for key, value in self.headers if key == name), b"")

    @property
    def server(self) -> tuple[str, int]:
        parts = urlsplit(f"//{self.header(b'host').decode('latin-1')}")
        return parts.hostname or "", parts.port or (443 if self.scheme == "https" else 80)

    def feed(self, data: bytes) -> None:
        """Parse more bytes. Empty bytes mean a closed connection, and raise ConnectionError."""
        if not data:
            raise ConnectionError
        self._unread += data
        if not self.method and b"\r\n\r\n" in self._unread:
            head, self._unread = self._unread.split(b"\r\n\r\n", 1)
            self._read_head(bytes(head))
        if self.method and self._length is None:
            self._read_chunks()
        elif self.method and len(self._unread) == self._length:
            self.body, self.is_complete = self._unread, True

    def _read_head(self, head: bytes) -> None:
        first, *lines = head.split(b"\r\n")
        method, target, _ = first.split(b" ")
        if target.startswith((b"http://", b"https://")):
            target = b"/" + b"".join(target.split(b"/", 3)[3:])
        self.method = method.decode()
        self.path, _, self.query = target.partition(b"?")
        pairs = (line.partition(b":") for line in lines)
        self.headers = [(name.lower(), value.strip()) for name, _, value in pairs]
        if not self.header(b"transfer-encoding"):
            self._length = int(self.header(b"content-length") or 0)

    def _read_chunks(self) -> None:
        while (start := self._unread.find(b"\r\n") + 2) > 1:
            size = int(self._unread[:start], 16)
            if len(self._unread) < start + size + 2:
                return
            self.body += self._unread[start : start + size]
            del self._unread[: start + size + 2]
            self.is_complete = size == 0


class Response:
    """Encodes one response.

    Each method returns the bytes to send, and raises ValueError if the app breaks the protocol.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self.has_started = self.is_complete = False
        self.is_subscription = False
        """Whether it is a stream of events that may stay open for as long as the agent likes."""
        self.written_at = time.monotonic()
        self._has_body = True
        self._bytes_left: int | None = None
        """None if the body goes in chunks."""

    def start(self, status: int, reason: str, headers: Iterable[tuple[bytes, bytes]]) -> bytes:
        if self.has_started or not 200 <= status <= 999:
            raise ValueError(f"The app cannot start a response with the status {status} here.")
        kept = [(bytes(k), bytes(v)) for k, v in headers if k.lower() not in _HOP_BY_HOP_HEADERS]
        named = {name.lower(): value for name, value in kept}
        self._has_body = self.request.method != "HEAD" and status not in (204, 304)
        if b"content-length" in named:
            self._bytes_left = int(named[b"content-length"])
        elif self._has_body:
            kept.append((b"transfer-encoding", b"chunked"))
        lines = [f"HTTP/1.1 {status} {reason}".encode("latin-1"), *map(b": ".join, kept)]
        if any(b"\r" in line or b"\n" in line for line in lines):
            raise ValueError("A header of the app's response has a line break in it.")
        is_events = b"event-stream" in named.get(b"content-type", b"")
        self.has_started, self.is_subscription = True, is_events and self.request.method == "GET"
        return b"\r\n".join([*lines, b"", b""])

    def piece(self, data: bytes, *, is_last: bool) -> bytes:
        if not self.has_started or self.is_complete:
            raise ValueError("The app sent a body before its status, or after its last piece.")
        if not isinstance(data, (bytes, bytearray, memoryview)):
            raise ValueError(f"The body of a response must be bytes, not {type(data).__name__}.")
        self.written_at = time.monotonic()
        if not self._has_body:
            data = b""
        elif self._bytes_left is None:
            chunk = b"%x\r\n%b\r\n" % (len(data), data) if data else b""
            data = chunk + b"0\r\n\r\n" if is_last else chunk
        else:
            self._bytes_left -= len(data)
            if self._bytes_left < 0 or (is_last and self._bytes_left):
                raise ValueError("The size of the app's response is not its Content-Length.")
        self.is_complete = is_last
        return data
