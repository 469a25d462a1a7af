"""Send a request to its real server, and stream the response back to the agent."""

import asyncio
import os
import ssl
from contextlib import suppress

import anyio
import h11

from spec27_host.gateway import upstream
from spec27_host.gateway.bodies import Body, Budget, decompress
from spec27_host.gateway.exchange import Exchange, as_bytes, as_text, header
from spec27_host.gateway.keys import Headers, Substitution
from spec27_host.gateway.peer import Peer
from spec27_host.gateway.route import Route
from spec27_host.gateway.streams import PrefixedStream, relay

_PROXY_LOGIN_REQUIRED = 407
_WATCH_AFTER_SECONDS = 0.02


class Forwarder:
    """Forwards the requests of one agent connection, reusing its connection to the server."""

    def __init__(self, client: Peer, route: Route) -> None:
        self.route = route
        self._client = client
        self._server: Peer | None = None
        self._keys: Substitution | None = None
        self._is_via_proxy = False

    async def forward(
        self, request: h11.Request, host: str, exchange: Exchange, unread: bytes | None
    ) -> None:
        """Forward one request and its response, and fill in `exchange`.

        If the request's body was too large to read ahead, `unread` is its next piece.
        """
        route = self.route
        access = route.traffic.access
        keys = []
        if not route.service:
            keys = await access.keys_for(host, route.destination, route.tls_name)
        self._keys = Substitution(keys) if keys and request.target.startswith(b"/") else None
        if self._server is not None and (not self._server.start_next_request() or route.is_stale):
            await route.disconnect()
            self._server = None
        is_switched = False
        watching: list[asyncio.Task[None]] = []

        async def watch_client() -> None:
            await self._client.wait_for_hang_up()
            scope.cancel()

        def start_watching() -> None:
            if unread is None:  # Otherwise the client is still being read.
                watching.append(asyncio.create_task(watch_client()))

        # The agent may give up at any time, and the server's connection must then close too.
        # The task that watches for that starts late, so that a quick response does not pay for it.
        timer = asyncio.get_running_loop().call_later(_WATCH_AFTER_SECONDS, start_watching)
        try:
            with anyio.CancelScope() as scope:
                is_switched = await self._exchange(request, host, exchange, unread)
        finally:
            timer.cancel()
            for task in watching:
                task.cancel()
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([task])
        if is_switched and self._server is not None:
            await self._relay(self._server, exchange)

    async def _exchange(
        self, request: h11.Request, host: str, exchange: Exchange, unread: bytes | None
    ) -> bool:
        """Send the request and return the response to the agent. Record any error in `exchange`.

        Returns True if the connection has switched to another protocol.
        """
        try:
            server = await self._send(request, host, exchange, unread)
            return await self._pass_on_response(server, exchange)
        except h11.RemoteProtocolError as error:
            is_closed = self._server is not None and self._server.http.trailing_data[1]
            problem = f"the response is not valid HTTP ({error})"[:200]
            exchange.end("closed", None if is_closed else problem)
        except h11.LocalProtocolError:
            exchange.end("reset", "one of its headers is not valid HTTP")
        except upstream.CONNECTION_ERRORS as error:
            exchange.end("reset", _describe(error))
        with suppress(*upstream.CONNECTION_ERRORS):
            await self._client.flush()
        if exchange.outcome == "reset":
            upstream.reset_on_close(self._client.stream)
        return False

    async def _send(
        self, request: h11.Request, host: str, exchange: Exchange, unread: bytes | None
    ) -> Peer:
        """Send the request, with real keys in place of placeholders. Return the server's side."""
        opened = await self.route.connect("http", host)
        server = self._server = self._server or Peer(opened.stream, h11.CLIENT)
        target = request.target
        is_changed = exchange.original_data is not None
        given = as_bytes(exchange.request_headers) if is_changed else request.headers.raw_items()
        headers: Headers = [pair for pair in given if pair[0].lower() != b"expect"]
        if not any(name.lower() == b"host" for name, _ in headers):
            headers.append((b"Host", host.encode()))
        if self._keys is not None:
            target, headers = self._keys.in_target(target), self._keys.in_headers(headers)
        if opened.proxy_headers is not None:
            # Ask the proxy for the host that was checked, whatever host the request itself names.
            path = target if target.startswith(b"/") else b"/" + b"".join(target.split(b"/", 3)[3:])
            target = f"http://{self.route.checked_authority(host)}".encode() + path
            headers += opened.proxy_headers
        server.queue(h11.Request(method=request.method, target=target, headers=headers))
        if exchange.request.data:
            server.queue(h11.Data(bytes(exchange.request.data)))
        # A server may answer before it has read everything, and then close.
        with suppress(anyio.BrokenResourceError, ConnectionError):
            while unread is not None:
                server.queue(h11.Data(unread))
                await server.flush()
                event = await self._client.next_event()
                unread = bytes(event.data) if isinstance(event, h11.Data) else None
                exchange.request.size += len(unread or b"")
            server.queue(h11.EndOfMessage())
            await server.flush()
        self._is_via_proxy = opened.proxy_headers is not None
        return server

    async def _pass_on_response(self, server: Peer, exchange: Exchange) -> bool:
        """Pass the response to the agent, with keys masked.

        Returns True if the connection has switched to another protocol.
        """
        client = self._client
        while isinstance(head := await server.next_event(), h11.InformationalResponse):
            if head.status_code == 101:
                break
            # An interim response loses its headers, because they have not been searched for keys.
            client.queue(h11.InformationalResponse(status_code=head.status_code, headers=[]))
            await client.flush()
        if not isinstance(head, h11.Response | h11.InformationalResponse):
            exchange.end("closed")
            return False
        if head.status_code == _PROXY_LOGIN_REQUIRED and self._is_via_proxy:
            raise ConnectionRefusedError("the host's proxy answered 407")
        conceal = self._keys.conceal if self._keys else bytes
        headers = [(name, conceal(value)) for name, value in head.headers.raw_items()]
        encoding = header(as_text(headers), "content-encoding")
        whole_body = None
        if self._keys is not None and encoding not in ("", "identity"):
            whole_body = conceal(await _read_decompressed(server, encoding))
            dropped = (b"content-encoding", b"content-length")
            headers = [pair for pair in headers if pair[0].lower() not in dropped]
        exchange.status, exchange.response_headers = head.status_code, as_text(headers)
        client.queue(
            type(head)(status_code=head.status_code, headers=headers, reason=conceal(head.reason))
        )
        is_switched = server.http.their_state is h11.SWITCHED_PROTOCOL
        if whole_body is not None:
            self._queue_piece(exchange, whole_body)
        elif not is_switched:
            await self._pass_on_body(server, exchange)
        if not is_switched:
            client.queue(h11.EndOfMessage())
        # End the exchange first, because the agent may finish its turn once it has the last bytes.
        exchange.end("complete")
        await client.flush()
        return is_switched

    async def _pass_on_body(self, server: Peer, exchange: Exchange) -> None:
        while not isinstance(event := server.http.next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Data):
                piece = bytes(event.data)
                self._queue_piece(
                    exchange, self._keys.conceal_stream(piece) if self._keys else piece
                )
            else:
                await self._client.flush()
                await server.read_more()
        if self._keys is not None:
            self._queue_piece(exchange, self._keys.conceal_stream(b"", last=True))

    def _queue_piece(self, exchange: Exchange, piece: bytes) -> None:
        if piece:
            exchange.add_to_response(piece, self.route.traffic.requests)
            self._client.queue(h11.Data(piece))

    async def _relay(self, server: Peer, exchange: Exchange) -> None:
        """Relay a connection that has become a WebSocket, or a tunnel to the agent's own proxy."""
        traffic, client = self.route.traffic, self._client
        traffic.findings.add_gap(
            f"The traffic to {exchange.url.partition('?')[0]} went on in another protocol."
        )
        traffic.settle()
        await relay(
            PrefixedStream(client.stream, client.http.trailing_data[0]),
            PrefixedStream(server.stream, server.http.trailing_data[0]),
            self._keys.conceal_stream if self._keys else bytes,
        )


async def _read_decompressed(server: Peer, encoding: str) -> bytes:
    """Read and decompress a whole response, so that it can be searched for keys.

    This is for a server that compresses although it was asked not to. Raises OSError if the body is
    too large or cannot be decompressed.
    """
    body = Body(Budget())
    while body.is_whole and isinstance(event := await server.next_event(), h11.Data):
        body.add(event.data)
    with suppress(ValueError):
        data, is_whole = decompress(bytes(body.data), encoding if body.size else "")
        if is_whole and body.is_whole:
            return data
    raise OSError("the response is compressed, and could not be searched for the key")


def _describe(error: BaseException) -> str | None:
    """Return the text that a step shows for a connection error, or None if there is none."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"the server's certificate is not trusted ({error.verify_message}). "
            "To trust its authority, add --env SSL_CERT_FILE=FILE"
        )
    if isinstance(error, TimeoutError):
        return "the server did not accept the connection"
    if isinstance(error, OSError):
        is_numbered = error.errno and error.errno > 0 and not isinstance(error, ssl.SSLError)
        return os.strerror(error.errno or 0) if is_numbered else str(error)
    return None
