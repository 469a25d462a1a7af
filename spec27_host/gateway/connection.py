"""Serve one of an agent's connections: detect its protocol, and read it if that is HTTP."""

import re
import ssl
from contextlib import suppress

import anyio
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from spec27_host.gateway import upstream
from spec27_host.gateway.authority import CertificateAuthority
from spec27_host.gateway.hello import Hello, looks_like_tls, read_hello
from spec27_host.gateway.http import serve_http
from spec27_host.gateway.route import Route
from spec27_host.gateway.stop import cannot_replay, unobserved_child, would_repeat
from spec27_host.gateway.streams import PrefixedStream, relay
from spec27_host.records.traffic import Recorded

_REQUEST_LINE = re.compile(rb"[A-Z][A-Z-]+ [^\r\n]* HTTP/1\.[01]\r?\n")
_PARTIAL_REQUEST_LINE = re.compile(rb"[A-Z][A-Z-]*( [/*hH\w\[][^\r\n]*\r?| )?")
_MAX_PEEK_BYTES = 64 * 1024
_LONG_SILENCE_SECONDS = 2
_SILENCE_SECONDS = 0.25  # After this, the protocol may be one in which the server speaks first.


async def serve(client: ByteStream, route: Route, authority: CertificateAuthority) -> None:
    """Serve a connection as TLS, as HTTP/1.1, or as bytes that are relayed unread.

    The caller closes `client` and `route`.
    """
    data, greeting = await _first_bytes(client, route)
    if looks_like_tls(data) and route.tls_name is None:
        hello, data = await _read_hello(client, data)
        name = hello.server_name or route.destination.host
        if name and not await route.may_ask_for(name):
            return
        # A client that does not offer HTTP/1.1 is relayed unread. gRPC is one: it offers only
        # HTTP/2, and often brings its own certificate authorities.
        if name and (not hello.protocols or b"http/1.1" in hello.protocols):
            if decrypted := await _accept_tls(PrefixedStream(client, data), name, route, authority):
                await serve(decrypted, route, authority)
            return
    elif data:
        while len(data) < _MAX_PEEK_BYTES and _PARTIAL_REQUEST_LINE.fullmatch(data):
            if not (more := await _receive_soon(client)):
                break
            data += more
        is_overlong_line = len(data) >= _MAX_PEEK_BYTES and _PARTIAL_REQUEST_LINE.fullmatch(data)
        if _REQUEST_LINE.match(data) or is_overlong_line:
            await serve_http(PrefixedStream(client, data), route)
            return
    await _relay_unread(PrefixedStream(client, data), route, greeting)


async def _receive_soon(client: ByteStream) -> bytes:
    """Return the client's next bytes, or nothing if it is silent for a moment."""
    with anyio.move_on_after(_SILENCE_SECONDS):
        return await client.receive()
    return b""


async def _first_bytes(client: ByteStream, route: Route) -> tuple[bytes, bytes]:
    """Wait until either side sends something. Return the client's bytes and the server's."""
    if data := await _receive_soon(client):
        return data, b""
    if route.service:
        return await client.receive(), b""
    if route.is_guarded:  # If the client waits for the server to speak first, it is refused.
        with anyio.move_on_after(_LONG_SILENCE_SECONDS):
            return await client.receive(), b""
        return b"", b""
    if route.is_offline:
        # No recording has a server that speaks first, and the agent would wait for it in vain.
        if not route.traffic.may_have_answers(route.destination.port):
            route.traffic.end(cannot_replay(route.destination))
        return await client.receive(), b""
    from_client = from_server = b""

    async def listen_to_client() -> None:
        nonlocal from_client
        with suppress(*upstream.CONNECTION_ERRORS, anyio.EndOfStream):
            from_client = await client.receive()
        group.cancel_scope.cancel()

    async def listen_to_server() -> None:
        nonlocal from_server
        # If the server fails, it is tried again when the client sends, and the error is shown then.
        with suppress(*upstream.CONNECTION_ERRORS, anyio.EndOfStream):
            server = await route.connect("tcp")
            from_server = await server.stream.receive()
        if from_server:
            group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(listen_to_client)
        group.start_soon(listen_to_server)
    if not (from_client or from_server):
        raise anyio.EndOfStream
    return from_client, from_server


async def _read_hello(client: ByteStream, data: bytes) -> tuple[Hello, bytes]:
    """Read on from `data` to the end of the TLS ClientHello. Return it and all the bytes read."""
    with suppress(ValueError):
        while (hello := read_hello(data)) is None and len(data) < _MAX_PEEK_BYTES:
            data += await client.receive()
        if hello is not None:
            return hello, data
    # Relaying a malformed hello as some other protocol would leave its server name unchecked.
    raise anyio.EndOfStream


async def _accept_tls(
    client: ByteStream, name: str, route: Route, authority: CertificateAuthority
) -> ByteStream | None:
    """Complete the TLS handshake as the server `name`. Return the decrypted stream, or None."""
    try:
        decrypted = await TLSStream.wrap(
            client,
            server_side=True,
            ssl_context=authority.context_for(name),
            standard_compatible=False,
        )
    except (*upstream.CONNECTION_ERRORS, anyio.EndOfStream) as error:
        if route.destination.is_from_a_bare_child:
            route.traffic.end(
                unobserved_child(f"did not trust the gateway's certificate for {name}")
            )
        elif isinstance(error, ssl.SSLError) and "ALERT" in str(error.reason):
            route.traffic.findings.deny(
                upstream.authority(name, route.destination.port),
                f"The agent's client does not trust the gateway's certificate for {name}. Have it "
                "use the authorities in SSL_CERT_FILE, or run without the gateway.",
            )
        return None
    route.use_tls(name)
    return decrypted


async def _relay_unread(client: ByteStream, route: Route, greeting: bytes) -> None:
    """Relay a connection that is not HTTP/1.1. `greeting` is what the server has already sent."""
    traffic = route.traffic
    tunnel = Recorded(method="TUNNEL", url=f"tcp://{route.destination}")
    if route.service:
        hint = f"The service {route.service} speaks only HTTP/1.1, and this connection does not."
        traffic.findings.deny(str(route.destination), hint)
        return
    host, port = (*route.destination.names, route.destination.host)[0], route.destination.port
    traffic.findings.note_reached(host, port)
    if not route.destination.is_unrecorded and traffic.guard.refuses(
        host, port, "traffic that is not HTTP", route.is_allowed
    ):
        upstream.reset_on_close(client)
        return
    if route.is_offline:
        traffic.end(cannot_replay(route.destination))
        return
    if route.destination.is_live and traffic.repeats_turns:
        traffic.end(would_repeat(route.destination, "traffic that may hold writes"))
        return
    if not route.destination.is_unrecorded:
        traffic.findings.add_gap(f"The traffic to {route.destination} was not HTTP/1.1.")
        traffic.keep(tunnel)
    try:
        server = (await route.connect("tcp")).stream
    except OSError:
        upstream.reset_on_close(client)
        return
    await relay(client, PrefixedStream(server, greeting))
