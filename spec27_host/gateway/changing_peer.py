"""The agent's side of a connection, on which a response can be changed before it is sent."""

import re
from collections.abc import Callable

import h11
from anyio.abc import ByteStream

from spec27_host.gateway.bodies import MAX_BODY_BYTES, decompress
from spec27_host.gateway.exchange import as_bytes, as_text, declares_a_stream, header
from spec27_host.gateway.peer import Peer

# These describe the body as it was, and a client may check it against them.
_OF_THE_OLD_BODY = re.compile(
    r"content-(length|encoding|md5|digest)|transfer-encoding|(repr-)?digest|x-goog-hash"
    r"|x-amz-(checksum-.*|crc32)"
)


class ChangingPeer(Peer):
    """Holds back the next response if `change` is set, whoever sends that response.

    `change` gets its whole body, or None if it has none to change. It returns another, or None.
    """

    def __init__(self, stream: ByteStream) -> None:
        super().__init__(stream, h11.SERVER)
        self.change: Callable[[bytes | None], bytes | None] | None = None
        self._head: h11.Response | None = None
        self._body = bytearray()

    def queue(self, event: h11.Event) -> None:
        if self.change is None or isinstance(event, h11.InformationalResponse):
            super().queue(event)
        elif isinstance(event, h11.Response):
            self._head = event
            is_stream = declares_a_stream(as_text(list(event.headers)))
            if event.status_code not in (200, 201, 202, 203) or is_stream:
                self._release(None)
        elif isinstance(event, h11.Data):
            self._body += event.data
            if len(self._body) > MAX_BODY_BYTES:
                self._release(None)
        else:
            self._release(self._decompressed())
            super().queue(event)

    def _decompressed(self) -> bytes | None:
        assert self._head is not None
        encoding = header(as_text(list(self._head.headers)), "content-encoding")
        try:
            data, is_whole = decompress(bytes(self._body), encoding)
        except ValueError:
            return None
        return data if is_whole and data else None

    def _release(self, whole_body: bytes | None) -> None:
        """Send on what has been held, changed if it can be."""
        change, head, body = self.change, self._head, bytes(self._body)
        assert change is not None and head is not None
        self.change, self._head, self._body = None, None, bytearray()
        if (changed := change(whole_body)) is not None:
            kept = [h for h in as_text(list(head.headers)) if not _OF_THE_OLD_BODY.fullmatch(h[0])]
            body, headers = changed, as_bytes([*kept, ("content-length", str(len(changed)))])
            head = h11.Response(status_code=head.status_code, headers=headers, reason=head.reason)
        super().queue(head)
        if body:
            super().queue(h11.Data(body))
