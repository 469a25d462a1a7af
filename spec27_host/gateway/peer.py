"""One side of an HTTP/1.1 connection: h11 on a stream."""

from contextlib import suppress
from typing import Any

import anyio
import h11
from anyio.abc import ByteStream

from spec27_host.gateway.upstream import CONNECTION_ERRORS

MAX_HEADER_BYTES = 64 * 1024


class Peer:
    """An HTTP/1.1 connection to a client or a server. Events are queued, then sent together."""

    def __init__(self, stream: ByteStream, our_role: Any) -> None:
        self.stream = stream
        self.http = h11.Connection(our_role, max_incomplete_event_size=MAX_HEADER_BYTES)
        self._unsent: list[bytes] = []

    async def next_event(self) -> Any:
        """Return the next h11 event. Raises h11.RemoteProtocolError for invalid or cut-off HTTP."""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            await self.read_more()
        return event

    async def read_more(self) -> bool:
        """Feed the stream's next bytes to h11. Return False at the end of the stream."""
        try:
            data = await self.stream.receive()
        except anyio.EndOfStream:
            data = b""
        self.http.receive_data(data)
        return bool(data)

    async def wait_for_hang_up(self) -> None:
        """Wait until the peer closes. Anything that it sends is kept for its next request."""
        with suppress(*CONNECTION_ERRORS):
            while len(self.http.trailing_data[0]) < MAX_HEADER_BYTES:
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
        """Prepare for another request. Return False if the connection cannot be used again."""
        if (self.http.our_state, self.http.their_state) != (h11.DONE, h11.DONE):
            return False
        self.http.start_next_cycle()
        return True
