"""The way from one connection of an agent's to its real server, or to a service."""

import anyio
from anyio.abc import ByteStream

from spec27_host.gateway import upstream
from spec27_host.gateway.services import Services
from spec27_host.gateway.traffic import Traffic
from spec27_host.gateway.upstream import Destination, Upstream
from spec27_host.records.traffic import Origin


class Route:
    """It connects only when there is something to send, so a replay or a fault needs no server."""

    def __init__(
        self,
        traffic: Traffic,
        services: Services,
        destination: Destination,
        early: ByteStream | None,
    ) -> None:
        """`early` is a connection that was made to learn whether the server is there."""
        self.traffic = traffic
        self.services = services
        self.destination = destination
        self._at_this_address = services.at(destination.host, destination.port)
        self.service: Origin | None = next(iter(self._at_this_address), None)
        """The one that the current request is for. Such a request reaches no real server."""
        self.tls_name: str | None = None
        """The name that the agent asked for, once its TLS is being read."""
        self._early = early
        self._upstream: Upstream | None = None

    @property
    def is_offline(self) -> bool:
        return self.traffic.is_offline and not (self.destination.is_own or self.service)

    async def choose_service(self, name: str) -> None:
        """For a request that names this host. Each request to a service has its own connection."""
        named = self.services.at(name, self.destination.port)
        named.sort(key=lambda origin: origin.host != name)
        previous, self.service = self.service, next(iter(named or self._at_this_address), None)
        if previous or self.service:
            await self.disconnect()

    async def may_ask_for(self, name: str) -> bool:
        """If not, the denial is recorded."""
        if self.service or await self.traffic.access.may_ask_for(name, self.destination):
            return True
        self.traffic.refuse_host(upstream.authority(name, self.destination.port))
        return False

    def use_tls(self, name: str) -> None:
        if self._upstream is not None:  # It was opened while the client was silent.
            self._early, self._upstream = self._upstream.stream, None
        self.tls_name = name

    async def connect(self, scheme: str, name: str | None = None) -> Upstream:
        """The open connection, or a new one. `name` is what the agent asks for. Raises OSError."""
        if self._upstream is not None:
            return self._upstream
        if self.service is not None:
            self._upstream = Upstream(
                self.services.connect(self.service, is_tls=bool(self.tls_name))
            )
            return self._upstream
        destination, files = self.destination, self.traffic.rules.authority_files
        early, self._early = self._early, None
        if early is not None and scheme != "tcp" and upstream.has_spoken(early):
            await anyio.aclose_forcefully(early)
            early = None
        kind, host = "https" if self.tls_name else scheme, self._checked_host(self.tls_name or name)
        rules = self.traffic.rules
        may_use_either = rules.open_network or ("localhost", destination.port) in rules.allow_hosts
        is_localhost = (self.tls_name or name) == "localhost" and destination.host in (
            "::1",
            "127.0.0.1",
        )
        if is_localhost and may_use_either and not destination.is_own:
            # If no server was asked, the agent's first try succeeded, and may be the wrong one.
            destination = destination._replace(host="localhost")
        opened = (
            Upstream(early) if early else await upstream.connect(destination, host, kind, files)
        )
        if self.tls_name is not None:
            opened = Upstream(await upstream.start_tls(opened.stream, self.tls_name, files))
        self._upstream = opened
        return opened

    def _checked_host(self, name: str | None) -> str:
        """What to ask a proxy for: the name, if this address was looked up for it."""
        return name if name and name in self.destination.names else self.destination.host

    def checked_authority(self, name: str) -> str:
        port = self.destination.port
        return upstream.authority(self._checked_host(name), None if port == 80 else port)

    @property
    def is_stale(self) -> bool:
        """Whether the last request's connection has been closed since, by either side."""
        return self._upstream is None or upstream.has_spoken(self._upstream.stream)

    async def disconnect(self) -> None:
        streams = [self._early, self._upstream and self._upstream.stream]
        self._early = self._upstream = None
        for stream in filter(None, streams):
            await anyio.aclose_forcefully(stream)
