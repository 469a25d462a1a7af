"""Serve one connection of an agent's: find out what it speaks, and read it if that is HTTP."""

import re
import ssl
from contextlib import suppress

import anyio
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from spec27_host.gateway import upstream
from spec27_host.gateway.authority import Authority
from spec27_host.gateway.hello import Hello, looks_like_tls, read_hello
from spec27_host.gateway.http import serve_http
from spec27_host.gateway.route import Route
from spec27_host.gateway.streams import Rewound, relay
from spec27_host.records.traffic import Recorded

_REQUEST_LINE = re.compile(rb"[A-Z][A-Z-]+ [^\r\n]* HTTP/1\.[01]\r?\n")
_START_OF_ONE = re.compile(rb"[A-Z][A-Z-]*( [/*hH\w\[][^\r\n]*\r?| )?")
_MAX_START = 64 * 1024
_SILENCE_SECONDS = 0.25  # After this, the protocol may be one in which the server speaks first.


async def serve(client: ByteStream, route: Route, authority: Authority) -> None:
    """The caller closes `client` and `route`."""
    data, greeting = await _first_words(client, route)
    if looks_like_tls(data) and route.tls_name is None:
        hello, data = await _read_hello(client, data)
        name = hello and (hello.server_name or route.destination.host)
        if name and not await route.may_ask_for(name):
            return
        # gRPC offers HTTP/2 alone, and often brings authorities of its own.
        if hello and name and (not hello.protocols or b"http/1.1" in hello.protocols):
            if decrypted := await _accept_tls(Rewound(client, data), name, route, authority):
                await serve(decrypted, route, authority)
            return
    elif data:
        while len(data) < _MAX_START and _START_OF_ONE.fullmatch(data):
            if not (more := await _receive_soon(client)):
                break
            data += more
        if _REQUEST_LINE.match(data) or (len(data) >= _MAX_START and _START_OF_ONE.fullmatch(data)):
            await serve_http(Rewound(client, data), route)
            return
    await _pass_on(Rewound(client, data), route, greeting)


async def _receive_soon(client: ByteStream) -> bytes:
    with anyio.move_on_after(_SILENCE_SECONDS):
        return await client.receive()
    return b""


async def _first_words(client: ByteStream, route: Route) -> tuple[bytes, bytes]:
    """What the client has said, or else what the server has."""
    if data := await _receive_soon(client):
        return data, b""
    if route.service:
        return await client.receive(), b""
    if route.is_offline:
        # No recording has a server that speaks first, and the agent would wait for it in vain.
        if not route.traffic.may_have_answers(route.destination):
            route.traffic.cannot_replay(str(route.destination))
        return await client.receive(), b""
    said = [b"", b""]

    async def listen(side: int) -> None:
        # A server that fails is met again when the client speaks, and then explained.
        with suppress(*upstream.BROKEN, anyio.EndOfStream):
            stream = (await route.connect("tcp")).stream if side else client
            said[side] = await stream.receive()
        if said[side] or not side:
            group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        for side in (0, 1):
            group.start_soon(listen, side)
    if not any(said):
        raise anyio.EndOfStream
    return said[0], said[1]


async def _read_hello(client: ByteStream, data: bytes) -> tuple[Hello | None, bytes]:
    with suppress(ValueError):
        while (hello := read_hello(data)) is None and len(data) < _MAX_START:
            data += await client.receive()
        if hello is not None:
            return hello, data
    raise anyio.EndOfStream  # It must not pass as another protocol, with its name unchecked.


async def _accept_tls(
    client: ByteStream, name: str, route: Route, authority: Authority
) -> ByteStream | None:
    try:
        decrypted = await TLSStream.wrap(
            client,
            server_side=True,
            ssl_context=authority.context_for(name),
            standard_compatible=False,
        )
    except ssl.SSLError as error:
        if "ALERT" in str(error.reason):
            route.traffic.deny(
                upstream.authority(name, route.destination.port),
                f"The agent's client does not trust the gateway's certificate for {name}. Have it "
                "use the authorities in SSL_CERT_FILE, or run without the gateway.",
            )
        return None
    route.use_tls(name)
    return decrypted


async def _pass_on(client: ByteStream, route: Route, greeting: bytes) -> None:
    traffic = route.traffic
    tunnel = Recorded(method="TUNNEL", url=f"tcp://{route.destination}")
    if route.service:
        hint = f"The service {route.service} speaks only HTTP/1.1, and this connection does not."
        traffic.deny(str(route.destination), hint)
        return
    if route.is_offline:
        traffic.cannot_replay(str(route.destination))
        return
    if not route.destination.is_own:
        traffic.add_gap(f"The traffic to {route.destination} was not HTTP/1.1.")
        traffic.keep(tunnel)
    try:
        server = (await route.connect("tcp")).stream
    except OSError:
        upstream.reset_on_close(client)
        return
    await relay(client, Rewound(server, greeting))
