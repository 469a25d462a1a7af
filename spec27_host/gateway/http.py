"""Serve the requests on one connection, from a responder or from the real server."""

from contextlib import suppress
from http import HTTPStatus
from urllib.parse import urlsplit

import h11
from anyio.abc import ByteStream

from spec27_host.gateway import upstream
from spec27_host.gateway.changing_peer import ChangingPeer
from spec27_host.gateway.exchange import Exchange, as_text
from spec27_host.gateway.peer import MAX_HEADER_BYTES, Peer
from spec27_host.gateway.responders import playback
from spec27_host.gateway.responders.forwarding import Forwarder
from spec27_host.gateway.route import Route
from spec27_host.gateway.stop import would_repeat
from spec27_host.records.traffic import SAFE_METHODS


async def serve_http(stream: ByteStream, route: Route) -> None:
    """Serve HTTP/1.1 requests until the connection ends, or one of them is refused."""
    client, traffic = ChangingPeer(stream), route.traffic
    forwarder = Forwarder(client, route)
    try:
        while isinstance(request := await client.next_event(), h11.Request):
            host, url = _host_and_url(request, route)
            await route.choose_service(host)
            if (
                traffic.stop
                or _evades_a_service(request, host, route)
                or not await route.may_ask_for(host)
            ):
                upstream.reset_on_close(stream)
                return
            method, headers = request.method.decode(), as_text(list(request.headers))
            if route.destination.is_live and traffic.repeats_turns and method not in SAFE_METHODS:
                traffic.end(would_repeat(route.destination, f"a {method} request"))
                return
            is_private = route.destination.is_unrecorded or route.service is not None
            exchange = traffic.begin(method, url, headers, route.destination.port, is_private)
            exchange.is_for_a_service = route.service is not None
            exchange.server = route.destination.host, route.destination.port
            exchange.is_allowed = route.is_allowed
            try:
                await _answer(client, forwarder, request, host, exchange)
            finally:
                exchange.end("unfinished")
                traffic.settle()
                if traffic.stop:
                    traffic.kill()
            if not client.start_next_request():
                return
    except h11.RemoteProtocolError as error:
        if error.error_status_hint == HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE:
            hint = f"The gateway takes up to {MAX_HEADER_BYTES // 1024} KB of headers. Send fewer."
        elif client.http.trailing_data[1]:
            return  # The client hung up in mid-request.
        else:
            hint = f"The gateway refused a request that is not valid HTTP ({error})."
        traffic.findings.deny(str(route.destination), hint[:300])
        with suppress(h11.LocalProtocolError):
            client.queue(h11.Response(status_code=error.error_status_hint, headers=[]))
            client.queue(h11.EndOfMessage())
            await client.flush()


def _evades_a_service(request: h11.Request, host: str, route: Route) -> bool:
    """Whether a request asks the agent's own proxy for a host that a service replaces.

    If it does, a denial is recorded.
    """
    if request.method == b"CONNECT":  # It may have no Host header.
        host = request.target.decode().rpartition(":")[0].lower()
    if route.service or request.target.startswith(b"/") or not route.services.with_host(host):
        return False
    hint = f"The agent's own proxy would reach the real {host}, and not its service."
    route.traffic.findings.deny(host, f"{hint} Add --env NO_PROXY={host}.")
    return True


def _host_and_url(request: h11.Request, route: Route) -> tuple[str, str]:
    """Return the host and the full URL of a request.

    Raises RemoteProtocolError unless the request names exactly one host.
    """
    if sum(len(name) + len(value) for name, value in request.headers) > MAX_HEADER_BYTES:
        raise h11.RemoteProtocolError("too large", HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
    scheme = "https" if route.tls_name else "http"
    target = request.target.decode()
    host_header = dict(request.headers).get(b"host", b"").decode("latin-1") or str(
        route.destination
    )
    url = target if target.startswith(("http://", "https://")) else f"{scheme}://{host_header}"
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").rstrip(".")
        _ = parts.port  # Raises ValueError if the port is invalid.
    except ValueError:
        host = ""
    # If the URL and the header differed, the gateway could check one and the server use the other.
    if not host or parts.netloc.lower() != host_header.lower() or "@" in host_header:
        raise h11.RemoteProtocolError("its Host header is invalid, or differs from its URL's host")
    if url == target:
        return host, url
    # Use the port that was connected to, whatever the header says.
    port = route.destination.port
    default_port = 443 if route.tls_name else 80
    authority = upstream.authority(host, None if port == default_port else port)
    return host, f"{scheme}://{authority}{target if target.startswith('/') else ''}"


async def _answer(
    client: ChangingPeer, forwarder: Forwarder, request: h11.Request, host: str, exchange: Exchange
) -> None:
    """Answer one request from the first responder that will, or else from its server."""
    route, traffic = forwarder.route, forwarder.route.traffic
    unread = await _read_body(client, exchange)
    exchange.read_request()
    for responder in traffic.responders(route.services.responder_for(route.service)):
        answer = responder.answer(exchange)
        client.change = exchange.change_response
        if answer is None:
            continue
        if answer.delay:
            exchange.is_delayed = True
            exchange.error = f"a fault held it up for {answer.delay:g} s"
            if not await playback.pause(client, answer.delay):
                return
        if answer.is_due is not None:
            await playback.wait_until(answer.is_due)
        answer = (answer.instead and answer.instead()) or answer
        exchange.source, exchange.error = answer.source, answer.error or exchange.error
        if answer.stop is not None:
            traffic.end(answer.stop)
            return
        if answer.response is not None:
            await playback.play(client, exchange, answer.response, traffic)
            return
    await forwarder.forward(request, host, exchange, unread)


async def _read_body(client: Peer, exchange: Exchange) -> bytes | None:
    """Read the request's body into `exchange`, and return None.

    If the body is too large to hold, stop and return the first piece that did not fit.
    """
    if client.http.they_are_waiting_for_100_continue:
        client.queue(h11.InformationalResponse(status_code=100, headers=[]))
        await client.flush()
    while isinstance(event := await client.next_event(), h11.Data):
        if not exchange.request.has_room_for(event.data):
            exchange.request.size += len(event.data)
            return bytes(event.data)
        exchange.request.add(event.data)
    return None
