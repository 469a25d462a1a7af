"""The two ways in which a sandbox's connections reach the gateway."""

import base64
import hmac
import os
import socket
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import anyio
import h11
from anyio.abc import ByteStream, SocketListener
from msgspec import msgpack

from spec27._link import Link
from spec27_host.gateway import upstream
from spec27_host.gateway.admission import Admission
from spec27_host.gateway.peer import Peer
from spec27_host.gateway.sockets import TcpStream
from spec27_host.gateway.stop import unobserved_child
from spec27_host.gateway.streams import PrefixedStream
from spec27_host.gateway.upstream import Destination

_HEAD_TIMEOUT_SECONDS = 30
_WRONG_PASSWORD = b"HTTP/1.1 407 Wrong Password\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class WardenIngress:
    """Receives a sandbox's connections from the warden, which intercepts each `connect`.

    The warden hands each connection over on the sandbox's own channel. The gateway therefore has no
    port, and one conversation cannot pose as another. `warden/supervisor/diverter.py` lists the
    messages.
    """

    def __init__(self, channel: int) -> None:
        self.variables: dict[str, str] = {}
        """The environment variables that the sandbox needs in order to reach the gateway."""
        self._link = Link(channel, blocking=False, takes_descriptors=True)
        self._link.encode, self._link.decode = msgpack.encode, msgpack.decode
        self._waiting: dict[int, anyio.Event] = {}
        self._arrived: dict[int, list[int]] = {}

    async def serve(self, admission: Admission) -> None:
        """Serve the sandbox's connections until the sandbox has gone."""
        admission.traffic.kill = lambda: self._link.send(["kill"])
        try:
            async with anyio.create_task_group() as group:
                with suppress(EOFError, ValueError):
                    while True:
                        await anyio.wait_readable(self._link.fd)
                        self._link.flush()
                        for name, ticket, *details in self._link.receive():
                            if name == "connect":
                                destination = admission.traffic.access.destination(*details)
                                group.start_soon(
                                    admission.serve, destination, partial(self._accept, ticket)
                                )
                            elif name == "bare lookup":
                                admission.traffic.end(unobserved_child("tried to look up a name"))
                            elif ticket in self._waiting:
                                self._arrived[ticket] = (
                                    self._link.take_descriptors() if details[0] else []
                                )
                                self._waiting.pop(ticket).set()
                group.cancel_scope.cancel()
        finally:
            for descriptors in self._arrived.values():
                for descriptor in descriptors:
                    os.close(descriptor)
            self._link.close()

    async def _accept(self, ticket: int, error: int) -> ByteStream | None:
        """Send the warden the decision on one `connect`, and return the connection if made."""
        self._link.send(["decided", ticket, error])
        if error:
            return None
        self._waiting[ticket] = arrival = anyio.Event()
        await arrival.wait()
        for descriptor in self._arrived.pop(ticket):
            accepted = socket.socket(fileno=descriptor)
            try:
                return TcpStream(accepted)
            except OSError:  # The agent has closed its end already.
                accepted.close()
        return None


class ProxyIngress:
    """Receives a sandbox's connections as an HTTP proxy on loopback.

    This is the fallback for a machine with no seccomp supervisor. It sees only the clients that
    follow the proxy variables. Its password keeps other conversations and other programs out.
    """

    def __init__(self) -> None:
        self._socket = socket.create_server(("127.0.0.1", 0))
        login = f"spec27:{os.urandom(16).hex()}"
        self._credentials = b"Basic " + base64.b64encode(login.encode())
        url = f"http://{login}@127.0.0.1:{self._socket.getsockname()[1]}"
        names = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
        self.variables = dict.fromkeys(names, url) | {"NO_PROXY": "", "no_proxy": ""}

    async def serve(self, admission: Admission) -> None:
        """Serve the sandbox's connections until this task is cancelled."""
        with self._socket:
            async with await SocketListener.from_socket(self._socket) as listener:
                await listener.serve(partial(self._serve_client, admission))

    async def _serve_client(self, admission: Admission, stream: ByteStream) -> None:
        async with stream:
            with suppress(*upstream.CONNECTION_ERRORS, h11.ProtocolError, ValueError):
                await self._admit(admission, stream)

    async def _admit(self, admission: Admission, stream: ByteStream) -> None:
        """Check the password in a client's first request, then hand it to `admission`."""
        client = Peer(stream, h11.SERVER)
        with anyio.fail_after(_HEAD_TIMEOUT_SECONDS):
            request = await client.next_event()
        if not isinstance(request, h11.Request):
            return
        if not hmac.compare_digest(
            dict(request.headers).get(b"proxy-authorization", b""), self._credentials
        ):
            await stream.send(_WRONG_PASSWORD)
            return
        is_tunnel = request.method == b"CONNECT"
        url = urlsplit(f"//{request.target.decode()}" if is_tunnel else request.target.decode())

        async def accept(error: int) -> ByteStream | None:
            if error:
                upstream.reset_on_close(stream)
                return None
            if is_tunnel:
                await stream.send(b"HTTP/1.1 200 OK\r\n\r\n")
            head = b"" if is_tunnel else _as_direct(request, url.path, url.query)
            return PrefixedStream(stream, head + client.http.trailing_data[0])

        await admission.serve(Destination(url.hostname or "", url.port or 80), accept)


def _as_direct(request: h11.Request, path: str, query: str) -> bytes:
    """Rewrite the head of a request to a proxy into the form that its server expects.

    The head asks to close the connection, because the client's next request may be for another
    server.
    """
    kept = [
        pair
        for pair in request.headers.raw_items()
        if not pair[0].lower().startswith((b"proxy-", b"connection"))
    ]
    target = (path or "/") + (f"?{query}" if query else "")
    direct = h11.Request(
        method=request.method, target=target, headers=[*kept, (b"Connection", b"close")]
    )
    return h11.Connection(h11.CLIENT).send(direct)
