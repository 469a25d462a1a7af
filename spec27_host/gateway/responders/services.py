"""A conversation's services, as the gateway reaches them: an app's sandbox, or canned replies."""

import socket
from contextlib import suppress

import msgspec
from anyio.abc import ByteStream

from spec27_host.gateway.exchange import Exchange
from spec27_host.gateway.responders.responder import Answer
from spec27_host.gateway.sockets import TcpStream
from spec27_host.records.traffic import CannedReply, Origin, Recorded
from spec27_host.wildcards import matches_a_url

_LOOPBACK = ("127.0.0.1", "::1")


class Services:
    """The services of one start of the agent.

    `channels` has a descriptor for each service's sandbox. This object owns and closes them.
    """

    def __init__(
        self, channels: dict[Origin, int], replies: dict[Origin, list[CannedReply]]
    ) -> None:
        self._channels = {origin: socket.socket(fileno=fd) for origin, fd in channels.items()}
        self._replies = replies
        self._addresses = {origin: _addresses_of(origin.host) for origin in (*channels, *replies)}

    def with_host(self, name: str) -> Origin | None:
        """Return a service that has this host name, on any port."""
        return next((origin for origin in self._addresses if origin.host == name), None)

    def at(self, host: str, port: int) -> list[Origin]:
        """Return the services that a connection to this name or address may be for."""
        return [
            origin
            for origin, addresses in self._addresses.items()
            if origin.port == port and (host == origin.host or host in addresses)
        ]

    def connect(self, origin: Origin, *, is_tls: bool) -> ByteStream:
        """Connect to a service for one request. Raises OSError if the service has gone."""
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                channel = self._channels[origin]
                channel.setblocking(False)
                scheme = b"s" if is_tls else b"h"  # Tells the app whether this is HTTPS.
                socket.send_fds(channel, [scheme], [theirs.fileno()])
            except OSError:
                ours.close()
                raise
        return TcpStream(ours)

    def responder_for(self, origin: Origin | None) -> "CannedReplies":
        return CannedReplies(None if origin is None else self._replies.get(origin))

    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()


class CannedReplies:
    """Answers for a service that is a list of replies. With None, it passes every request on."""

    def __init__(self, replies: list[CannedReply] | None) -> None:
        self._replies = replies

    def answer(self, exchange: Exchange) -> Answer | None:
        """Return the first reply that matches, or a 404."""
        if self._replies is None:
            return None
        target = "/" + "".join(exchange.url.split("/", 3)[3:])
        for reply in self._replies:
            method_matches = (reply.method or exchange.method).upper() == exchange.method
            if method_matches and matches_a_url(reply.path, target):
                return Answer(_as_response(reply, exchange))
        reply = CannedReply(status=404, json={"error": "No canned reply matches this request."})
        return Answer(
            _as_response(reply, exchange), source="no route", error="no canned reply matches it"
        )


def _as_response(reply: CannedReply, exchange: Exchange) -> Recorded:
    if reply.json is msgspec.UNSET:
        body, kind = (reply.text or "").encode(), "text/plain; charset=utf-8"
    else:
        body, kind = msgspec.json.encode(reply.json), "application/json"
    headers = {"content-type": kind} | {k.lower(): v for k, v in reply.headers.items()}
    return Recorded(
        method=exchange.method,
        url=exchange.url,
        status=reply.status,
        response_headers=list(headers.items()),
        response=body,
    )


def _addresses_of(name: str) -> set[str]:
    """Return the addresses that an agent finds for a name without asking the gateway."""
    is_local = name in ("localhost", *_LOOPBACK) or name.endswith(".localhost")
    addresses = set(_LOOPBACK) if is_local else set()
    with suppress(OSError), open("/etc/hosts", errors="replace") as hosts:
        entries = (line.partition("#")[0].lower().split() for line in hosts if name in line.lower())
        addresses.update(words[0] for words in entries if name in words[1:])
    return addresses
