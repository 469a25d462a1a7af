"""Connect one of an agent's connections to its real server, or to a service."""

import anyio
from anyio.abc import ByteStream

from spec27_host.gateway import upstream
from spec27_host.gateway.responders.services import Services
from spec27_host.gateway.traffic import Traffic
from spec27_host.gateway.upstream import Destination, Upstream
from spec27_host.records.traffic import Origin
from spec27_host.warden.policy import cloud_addresses


class Route:
    """The server's side of one agent connection.

    It connects only when there is something to send, so a replay or a fault needs no server.
    """

    def __init__(
        self,
        traffic: Traffic,
        services: Services,
        destination: Destination,
    ) -> None:
        self.traffic = traffic
        self.services = services
        self.destination = destination
        self._services_at_address = services.at(destination.host, destination.port)
        self.service: Origin | None = next(iter(self._services_at_address), None)
        """The service that the current request is for. Such a request reaches no real server."""
        self.tls_name: str | None = None
        """The server name that the agent asked for, once the gateway is decrypting its TLS."""
        self.is_allowed = True
        """Whether the agent may reach this server. If not, a sealed guard refuses each request."""
        self.probe: ByteStream | None = None
        """A connection that was opened to learn whether the server is listening."""
        self._upstream: Upstream | None = None

    @property
    def is_offline(self) -> bool:
        return self.traffic.is_offline and not (self.destination.is_unrecorded or self.service)

    @property
    def is_guarded(self) -> bool:
        """Whether an injection's guard keeps the agent from so much as connecting to the server."""
        guard, destination = self.traffic.guard, self.destination
        if not guard.is_sealed or destination.is_unrecorded or self.service:
            return False
        return guard.would_refuse(destination.host, destination.port, self.is_allowed)

    def refuses_metadata_at(self, address: str) -> bool:
        """Whether the server has a cloud's metadata service at this address. Records the denial."""
        if is_refused := self.traffic.access.is_kept_from(address, self.destination):
            target = str(self.destination)
            self.traffic.findings.deny(target, cloud_addresses.hint_for(target))
        return is_refused

    async def choose_service(self, name: str) -> None:
        """Choose the service, if any, for a request to the host `name`.

        Each request to a service gets a new connection.
        """
        named = self.services.at(name, self.destination.port)
        named.sort(key=lambda origin: origin.host != name)
        previous, self.service = self.service, next(iter(named or self._services_at_address), None)
        if previous or self.service:
            await self.disconnect()

    async def may_ask_for(self, name: str) -> bool:
        """Whether the agent may ask for the host `name` here. If not, record the denial."""
        if self.service or await self.traffic.access.may_ask_for(name, self.destination):
            return True
        if self.traffic.guard.is_sealed:  # The guard refuses the request, once it has been read.
            self.is_allowed = False
            return True
        self.traffic.findings.refuse_host(upstream.authority(name, self.destination.port))
        return False

    def use_tls(self, name: str) -> None:
        """Note that the agent uses TLS, so the connection to the server `name` must use it too."""
        if self._upstream is not None:  # It was opened while the client was silent.
            self.probe, self._upstream = self._upstream.stream, None
        self.tls_name = name

    async def connect(self, scheme: str, name: str | None = None) -> Upstream:
        """Return the open connection to the server, or open one. Raises OSError.

        `name` is the host that the agent's request names.
        """
        if self._upstream is not None:
            return self._upstream
        if self.service is not None:
            self._upstream = Upstream(
                self.services.connect(self.service, is_tls=bool(self.tls_name))
            )
            return self._upstream
        if not self.is_allowed:
            raise ConnectionRefusedError("the agent may not reach this server")
        destination, files = self.destination, self.traffic.rules.authority_files
        probe, self.probe = self.probe, None
        if probe is not None and scheme != "tcp" and upstream.is_readable(probe):
            await anyio.aclose_forcefully(probe)
            probe = None
        if self.tls_name:
            scheme, name = "https", self.tls_name
        host = self._checked_host(name)
        rules = self.traffic.rules
        may_use_either = rules.open_network or ("localhost", destination.port) in rules.allow_hosts
        is_localhost = name == "localhost" and destination.host in ("::1", "127.0.0.1")
        if is_localhost and may_use_either and not destination.is_own:
            # The gateway may have accepted the first address that the agent tried without asking
            # the server, which may be listening only on the other one. So try both.
            destination = destination._replace(host="localhost")
        # It counts as down until it answers, since the agent may give up before an error comes.
        self.traffic.findings.note_attempt(self.destination, has_connected=False)
        opened = (
            Upstream(probe)
            if probe
            else await upstream.connect(destination, host, scheme, files, self.refuses_metadata_at)
        )
        self.traffic.findings.note_attempt(self.destination, has_connected=True)
        if self.tls_name is not None:
            opened = Upstream(await upstream.start_tls(opened.stream, self.tls_name, files))
        self._upstream = opened
        return opened

    def _checked_host(self, name: str | None) -> str:
        """Return the host to ask a proxy for: `name` if its lookup gave this address."""
        return name if name and name in self.destination.names else self.destination.host

    def checked_authority(self, name: str) -> str:
        """Return the host and port to put in a plain HTTP request to a proxy."""
        port = self.destination.port
        return upstream.authority(self._checked_host(name), None if port == 80 else port)

    @property
    def is_stale(self) -> bool:
        """Whether either side has closed the connection since the last request."""
        return self._upstream is None or upstream.is_readable(self._upstream.stream)

    async def disconnect(self) -> None:
        streams = [self.probe, self._upstream and self._upstream.stream]
        self.probe = self._upstream = None
        for stream in filter(None, streams):
            await anyio.aclose_forcefully(stream)
