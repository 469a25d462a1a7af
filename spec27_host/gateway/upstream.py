"""Connect to a real server, directly or through the host's proxy."""

import base64
import select
import socket
import struct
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

BROKEN = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)
_CONNECT_TIMEOUT_SECONDS = 60


class Destination(NamedTuple):
    """Where the agent connected to."""

    host: str
    """The real address that it gave, or the name that a made-up address stands for."""
    port: int
    names: tuple[str, ...] = ()
    """The names that it was given this address for."""
    is_own: bool = False
    """Whether it is a server in the agent's own sandbox, which is part of the agent."""

    def __str__(self) -> str:
        return authority(self.names[-1] if self.names else self.host, self.port)


class Upstream(NamedTuple):
    stream: ByteStream
    proxy_headers: list[tuple[bytes, bytes]] | None = None
    """Not None if it leads to a proxy that takes each request with its whole URL."""


def authority(host: str, port: int | None) -> str:
    bracketed = f"[{host}]" if ":" in host else host
    return bracketed if port is None else f"{bracketed}:{port}"


def proxy_to(scheme: str, host: str, port: int | None) -> SplitResult | None:
    """The host's proxy for a server. Raises OSError if it cannot be used."""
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
    destination: Destination, host: str, scheme: str, authority_files: tuple[str, ...]
) -> Upstream:
    """`host` is what a proxy is asked for. `scheme` is http, https or tcp.

    Raises OSError. TLS with the server is the caller's to start.
    """
    port = destination.port
    proxy = (
        None
        if destination.is_own or is_loopback(destination.host)
        else proxy_to(scheme.replace("tcp", "https"), host, port)
    )
    with anyio.fail_after(_CONNECT_TIMEOUT_SECONDS):
        if proxy is None:
            return Upstream(await connect_directly(destination.host, port))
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


async def connect_directly(host: str, port: int) -> ByteStream:
    """Raises the OSError of the last address that was tried."""
    error = OSError()
    for address in [host] if is_address(host) else await resolve(host):
        try:
            return await TcpStream.connect(address, port)
        except OSError as failure:
            error = failure
    raise error


async def start_tls(stream: ByteStream, name: str, authority_files: tuple[str, ...]) -> ByteStream:
    """Verifies the server's certificate. Raises OSError, and closes the stream, if that fails."""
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
    http = h11.Connection(h11.CLIENT)
    request = h11.Request(
        method="CONNECT", target=target, headers=[(b"Host", target.encode()), *headers]
    )
    try:
        await stream.send(http.send(request) + http.send(h11.EndOfMessage()))
        while not isinstance(event := http.next_event(), h11.Response):
            if event is h11.NEED_DATA:
                # One byte at a time, since what follows the answer belongs to the tunnel.
                http.receive_data(await stream.receive(1))
    except (h11.ProtocolError, anyio.EndOfStream, anyio.BrokenResourceError):
        raise ConnectionResetError("the host's proxy did not answer CONNECT") from None
    if not 200 <= event.status_code < 300:
        raise ConnectionRefusedError(f"the host's proxy answered {event.status_code}")


def has_spoken(stream: ByteStream) -> bool:
    """Whether an idle connection has closed or sent something, and so cannot be reused."""
    poll = select.poll()
    poll.register(stream.extra(SocketAttribute.raw_socket).fileno(), select.POLLIN)
    return bool(poll.poll(0))


def reset_on_close(stream: ByteStream) -> None:
    with suppress(OSError):
        raw = stream.extra(SocketAttribute.raw_socket)
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
