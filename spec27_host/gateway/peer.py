"""One side of an HTTP/1.1 connection: h11 on a stream."""

from contextlib import suppress
from typing import Any

import anyio
import h11
from anyio.abc import ByteStream

from spec27_host.gateway.upstream import BROKEN

MAX_HEADERS = 64 * 1024


class Peer:
    def __init__(self, stream: ByteStream, our_role: Any) -> None:
        self.stream = stream
        self.http = h11.Connection(our_role, max_incomplete_event_size=MAX_HEADERS)
        self._unsent: list[bytes] = []

    async def next_event(self) -> Any:
        """Raises h11.RemoteProtocolError for what is not HTTP, or ends too soon."""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            await self.read_more()
        return event

    async def read_more(self) -> bool:
        """False at the end of the stream."""
        try:
            data = await self.stream.receive()
        except anyio.EndOfStream:
            data = b""
        self.http.receive_data(data)
        return bool(data)

    async def wait_for_hang_up(self) -> None:
        """Meanwhile, what it sends is kept for its next request."""
        with suppress(*BROKEN):
            while len(self.http.trailing_data[0]) < MAX_HEADERS:
                if not await self.read_more():
                    return
            await anyio.sleep_forever()

    def queue(self, event: h11.Event) -> None:
        self._unsent.append(self.http.send(event) or b"")

    async def flush(self) -> None:
        data, self._unsent = b"".join(self._unsent), []
        if data:
            await self.stream.send(data)

    def start_next_request(self) -> bool:
        """False if the connection cannot be used again."""
        if (self.http.our_state, self.http.their_state) != (h11.DONE, h11.DONE):
            return False
        self.http.start_next_cycle()
        return True
