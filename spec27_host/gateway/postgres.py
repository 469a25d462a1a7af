"""Lead an agent's PostgreSQL connections to its own copy of a database, and to no other."""

import ssl
from typing import NamedTuple

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.tls import TLSStream

from spec27_host.gateway import upstream
from spec27_host.gateway.findings import Findings
from spec27_host.gateway.names import is_loopback
from spec27_host.gateway.streams import PrefixedStream, relay
from spec27_host.gateway.upstream import Destination

_CANCEL, _ASK_FOR_TLS, _ASK_FOR_GSS = (number.to_bytes(4) for number in range(80877102, 80877105))
_MAX_START_BYTES = 10_000  # The server's own limit.
_BOUND_TO_TLS = b"SCRAM-SHA-256-PLUS\0"
_REFUSED = (
    "Spec27 lets this conversation reach only its own copy of the database. Connect with the URL "
    "in the variable that the spec's `database` names. List any other server under `live_hosts`."
)


class DatabaseRoute(NamedTuple):
    """A conversation's copy, whose role has the same name, and the server that holds it."""

    name: str
    host: str
    """A name, an address, or the folder of a Unix socket."""
    port: int
    uses_tls: bool
    trusted: str | None
    """The file of authorities that the server's certificate is checked against, or `system`."""
    checks_name: bool

    def takes(self, destination: Destination) -> bool:
        """Whether a connection may be for this server, which can have any number of addresses."""
        is_here = is_loopback(destination.host) or self.host in (
            destination.host,
            *destination.names,
        )
        is_another = destination.is_own or (destination.is_live and not is_here)
        return destination.port == self.port and not is_another


async def serve(client: ByteStream, route: DatabaseRoute, findings: Findings) -> None:
    """Read which database a client asks for, and relay its connection if that is the copy."""
    incoming = BufferedByteReceiveStream(client)
    while (start := await _read_start(incoming)) in (_ASK_FOR_TLS, _ASK_FOR_GSS):
        await client.send(b"N")  # This part of the way is on loopback.
    if not start.startswith(_CANCEL):
        words = start[4:].split(b"\0")
        asked = {key: value for key, value in zip(words[::2], words[1::2], strict=False) if key}
        name = asked.get(b"database") or asked.get(b"user", b"")
        if {name, asked.get(b"user")} != {route.name.encode()}:
            findings.deny(f"the database {name.decode(errors='replace')[:100]}", _REFUSED)
            await client.send(_message(b"E", f"SFATAL\0VFATAL\0C28000\0M{_REFUSED}\0\0".encode()))
            return
        # Written anew, so that the server cannot read it in another way than this did.
        start = start[:4] + b"".join(b"%b\0%b\0" % pair for pair in asked.items()) + b"\0"
    async with await _connect(route) as server:
        await server.send(_message(b"", start))
        greeting = await server.receive()
        if greeting.startswith(b"R") and _BOUND_TO_TLS in greeting:  # The agent's side has no TLS.
            greeting = _message(b"R", greeting[5:].replace(_BOUND_TO_TLS, b""))
        await relay(PrefixedStream(client, incoming.buffer), PrefixedStream(server, greeting))


async def _read_start(incoming: BufferedByteReceiveStream) -> bytes:
    try:
        if 8 <= (size := int.from_bytes(await incoming.receive_exactly(4))) <= _MAX_START_BYTES:
            return await incoming.receive_exactly(size - 4)
    except anyio.IncompleteRead:
        pass
    raise anyio.EndOfStream


def _message(kind: bytes, body: bytes) -> bytes:
    return kind + (len(body) + 4).to_bytes(4) + body


async def _connect(route: DatabaseRoute) -> ByteStream:
    if route.host.startswith("/"):
        return await anyio.connect_unix(f"{route.host}/.s.PGSQL.{route.port}")
    server = await upstream.connect_directly(route.host, route.port)
    if not route.uses_tls:
        return server
    try:
        await server.send(_message(b"", _ASK_FOR_TLS))
        await server.receive(1)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if route.trusted is None:  # As in libpq, which checks a certificate only if asked to.
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif route.trusted == "system":
            context.load_default_certs()
        else:
            context.load_verify_locations(route.trusted)
        context.check_hostname &= route.checks_name
        return await TLSStream.wrap(
            server, hostname=route.host, ssl_context=context, standard_compatible=False
        )
    except BaseException:
        await anyio.aclose_forcefully(server)
        raise
