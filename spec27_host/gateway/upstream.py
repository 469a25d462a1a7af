"""Connect to a real server, directly or through the host's proxy."""

import base64
import select
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

import anyio
import h11
from anyio.abc import ByteStream, SocketAttribute
from anyio.streams.tls import TLSStream

from spec27_host.gateway import trust
from spec27_host.gateway.names import is_address, is_loopback, resolve
from spec27_host.gateway.sockets import TcpStream
from spec27_host.proxies import proxy_for
from spec27_host.records.errors import ConfigError

CONNECTION_ERRORS = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)
_CONNECT_TIMEOUT_SECONDS = 60


class Destination(NamedTuple):
    """The place that the agent connected to."""

    host: str
    """The real address that the agent gave, or the name that a synthetic address stands for."""
    port: int
    names: tuple[str, ...] = ()
    """The names whose lookups gave the agent this address."""
    is_own: bool = False
    """Whether the server is in the agent's own sandbox, and so is part of the agent."""
    is_live: bool = False
    """Whether the server is one of the agent's `live_hosts`."""
    is_from_a_bare_child: bool = False
    """Whether the client's process lacks the variables that make it trust the gateway."""

    @property
    def is_unrecorded(self) -> bool:
        return self.is_own or self.is_live

    def __str__(self) -> str:
        return authority(self.names[-1] if self.names else self.host, self.port)


class Upstream(NamedTuple):
    """An open connection to a server, or to a proxy in front of it."""

    stream: ByteStream
    proxy_headers: list[tuple[bytes, bytes]] | None = None
    """Headers for the proxy, if the stream leads to one that takes requests with whole URLs."""


def authority(host: str, port: int | None) -> str:
    """Return `host:port` as a URL has it, with brackets around an IPv6 address."""
    bracketed = f"[{host}]" if ":" in host else host
    return bracketed if port is None else f"{bracketed}:{port}"


def proxy_to(scheme: str, host: str, port: int | None) -> SplitResult | None:
    """Return this machine's proxy for a server, if any. Raises OSError if it cannot be used."""
    if is_loopback(host):
        return None
    try:
        proxy = proxy_for(urlsplit(f"{scheme}://{authority(host, port)}"))
    except (ConfigError, ValueError) as error:
        raise OSError(str(error)) from None
    if proxy is not None and proxy.url.lower().startswith("socks"):
        raise OSError(f"the gateway needs an HTTP proxy, and {proxy.source} names a SOCKS one")
    return urlsplit(proxy.url) if proxy else None


async def connect(
    destination: Destination,
    host: str,
    scheme: str,
    authority_files: tuple[str, ...],
    refuses: Callable[[str], bool],
) -> Upstream:
    """Connect to a server, through this machine's proxy if one applies. Raises OSError.

    `host` is the name to ask a proxy for. `scheme` is http, https or tcp. The caller starts any TLS
    with the server. `refuses` says whether one of the server's addresses is out of bounds.
    """
    port = destination.port
    proxy = None
    if not (destination.is_own or is_loopback(destination.host)):
        proxy = proxy_to("https" if scheme == "tcp" else scheme, host, port)
    with anyio.fail_after(_CONNECT_TIMEOUT_SECONDS):
        if proxy is None:
            return Upstream(await connect_directly(destination.host, port, refuses))
        proxy_port = proxy.port or (443 if proxy.scheme == "https" else 80)
        stream = await connect_directly(proxy.hostname or "", proxy_port)
        if proxy.scheme == "https":
            stream = await start_tls(stream, proxy.hostname or "", authority_files)
        login = f"{unquote(proxy.username or '')}:{unquote(proxy.password or '')}".encode()
        credentials = (b"Proxy-Authorization", b"Basic " + base64.b64encode(login))
        headers = [credentials] if proxy.username else []
        if scheme == "http":
            return Upstream(stream, headers)
        try:
            await _open_tunnel(stream, authority(host, port), headers)
        except BaseException:
            await anyio.aclose_forcefully(stream)
            raise
        return Upstream(stream)


async def connect_directly(
    host: str, port: int, refuses: Callable[[str], bool] | None = None
) -> ByteStream:
    """Connect to the first of a host's addresses that accepts, or raise the last OSError."""
    error = OSError()
    for address in [host] if is_address(host) else await resolve(host):
        if refuses and refuses(address):
            raise ConnectionRefusedError("the agent may not reach this address")
        try:
            return await TcpStream.connect(address, port)
        except OSError as failure:
            error = failure
    raise error


async def start_tls(stream: ByteStream, name: str, authority_files: tuple[str, ...]) -> ByteStream:
    """Start TLS and verify the server. If that fails, close the stream and raise OSError."""
    context = trust.client_context(authority_files)
    try:
        return await TLSStream.wrap(
            stream, hostname=name, ssl_context=context, standard_compatible=False
        )
    except BaseException as error:
        await anyio.aclose_forcefully(stream)
        if isinstance(error, anyio.EndOfStream | anyio.BrokenResourceError | UnicodeError):
            raise ConnectionResetError("the server ended the TLS handshake") from None
        raise


async def _open_tunnel(stream: ByteStream, target: str, headers: list[tuple[bytes, bytes]]) -> None:
    """Ask an HTTP proxy for a tunnel to `target` with CONNECT. Raises OSError."""
    http = h11.Connection(h11.CLIENT)
    request = h11.Request(
        method="CONNECT", target=target, headers=[(b"Host", target.encode()), *headers]
    )
    try:
        await stream.send(http.send(request) + http.send(h11.EndOfMessage()))
        while not isinstance(event := http.next_event(), h11.Response):
            if event is h11.NEED_DATA:
                # One byte at a time, since what follows the response belongs to the tunnel.
                http.receive_data(await stream.receive(1))
    except (h11.ProtocolError, anyio.EndOfStream, anyio.BrokenResourceError):
        raise ConnectionResetError("the host's proxy did not answer CONNECT") from None
    if not 200 <= event.status_code < 300:
        raise ConnectionRefusedError(f"the host's proxy answered {event.status_code}")


def is_readable(stream: ByteStream) -> bool:
    """Whether an idle connection has closed or sent something, and so cannot be reused."""
    poll = select.poll()
    poll.register(stream.extra(SocketAttribute.raw_socket).fileno(), select.POLLIN)
    return bool(poll.poll(0))


def reset_on_close(stream: ByteStream) -> None:
    """Make closing this stream reset the TCP connection, so that the peer sees an error."""
    with suppress(OSError):
        raw = stream.extra(SocketAttribute.raw_socket)
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
