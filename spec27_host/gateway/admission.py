"""Accept or refuse each connection that an agent makes, and serve the accepted ones."""

import errno
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
from anyio.abc import ByteStream

from spec27_host.gateway import connection, postgres, upstream
from spec27_host.gateway.authority import CertificateAuthority
from spec27_host.gateway.names import is_loopback, serve_lookups
from spec27_host.gateway.responders.services import Services
from spec27_host.gateway.route import Route
from spec27_host.gateway.stop import GATEWAY_ERROR, Stop, cannot_replay
from spec27_host.gateway.traffic import Traffic
from spec27_host.gateway.upstream import Destination
from spec27_host.log import logger, warn_once
from spec27_host.records.traffic import Recorded

MAX_CONNECTIONS = 256
_DNS_PORT = 53
_LOOPBACK_TIMEOUT_SECONDS = 0.5
_WRONG_PORT_FOR_SERVICE = (
    "The sandbox refused a connection to {0}. The service {1} has that host and another port, so "
    "correct its scheme or port if it was meant. To reach a real server, add --allow-host {0}."
)
_NOT_LISTENING = "The agent could not connect to {0}. Start the server that should listen there."
_NOT_FOUND = "The agent could not look up the name {0}. Check the name, and the network."
_REFUSED_WHEN_RECORDED = (
    "When this was recorded, the agent could not connect to {0}, and the replay repeats that. "
    "Start the server that should listen there, and record again."
)

Accept = Callable[[int], Awaitable[ByteStream | None]]
"""Completes the agent's `connect` with an error number, or 0, and returns the stream if any."""


class Admission:
    """Accepts or refuses the connections of one sandbox."""

    def __init__(
        self, traffic: Traffic, services: Services, authority: CertificateAuthority
    ) -> None:
        self.traffic = traffic
        self._services = services
        self._authority = authority
        self._open_connections = 0

    async def serve(self, destination: Destination, accept: Accept) -> None:
        """Decide on one connection, tell the agent through `accept`, and serve it to its end."""
        self._open_connections += 1
        route = client = None
        try:
            destination = destination._replace(
                is_live=await self.traffic.access.is_live(destination)
            )
            route = Route(self.traffic, self._services, destination)
            error = await self._decide(route)
            if (client := await accept(error)) is None:
                return
            with suppress(*upstream.CONNECTION_ERRORS, anyio.EndOfStream):
                if destination.port == _DNS_PORT:
                    await serve_lookups(client, self._look_up)
                elif (database := self.traffic.database) and database.takes(destination):
                    await postgres.serve(client, database, self.traffic.findings)
                else:
                    await connection.serve(client, route, self._authority)
        except Exception:
            logger.exception("The gateway failed on a connection to %s", destination)
            # The agent would see a broken connection, and be blamed for what it then does.
            message = f"The gateway failed on a connection to {destination}."
            self.traffic.end(Stop(GATEWAY_ERROR, message))
        finally:
            self._open_connections -= 1
            with anyio.CancelScope(shield=True):
                if route is not None:
                    await route.disconnect()
                if client is not None:
                    await client.aclose()

    async def _decide(self, route: Route) -> int:
        """Return the error number for the agent's `connect`, or 0 to accept it."""
        traffic, destination = self.traffic, route.destination
        if self._open_connections > MAX_CONNECTIONS:
            hint = f"The gateway takes {MAX_CONNECTIONS} connections at once. Close some first."
            traffic.findings.deny(str(destination), hint)
            return errno.EMFILE
        if destination.port == _DNS_PORT or self._services.at(destination.host, destination.port):
            return 0
        if traffic.database and traffic.database.takes(destination):
            return 0
        if route.refuses_metadata_at(destination.host):
            return errno.EACCES
        route.is_allowed = await traffic.access.may_connect(destination)
        if route.is_guarded:  # Accepted, so that the request that is refused can be recorded.
            return 0
        if not route.is_allowed:
            if similar := self._services.with_host(destination.host):
                traffic.findings.deny(
                    str(destination), _WRONG_PORT_FOR_SERVICE.format(destination, similar)
                )
                warn_once(_WRONG_PORT_FOR_SERVICE.format(destination, similar))
            else:
                traffic.findings.refuse_host(str(destination))
            return errno.EACCES
        # A server may start or stop, so a recorded refusal applies only after the same
        # number of requests to that port.
        url = f"tcp://{destination}"
        earlier_requests = traffic.requests_by_port[destination.port]
        refusal = Recorded(
            method="CONNECT", url=f"{url} after {earlier_requests} requests", outcome="reset"
        )
        if (replayer := traffic.replayer) and not destination.is_unrecorded:
            if replayer.take(refusal):
                traffic.note_failed_connection(refusal, destination, _REFUSED_WHEN_RECORDED)
                return errno.ECONNREFUSED
            if replayer.is_offline and replayer.take(Recorded(method="TUNNEL", url=url)):
                traffic.end(cannot_replay(destination))
            if replayer.is_offline or traffic.may_have_answers(destination.port):
                return 0
        # Programs wait for a local server, and choose between ::1 and 127.0.0.1, by trying to
        # connect, so they need the real result. A local server gives it at once. Waiting for a
        # remote server would block the agent's event loop.
        if is_loopback(destination.host):
            try:
                with anyio.move_on_after(_LOOPBACK_TIMEOUT_SECONDS):
                    route.probe = await upstream.connect_directly(
                        *destination[:2], route.refuses_metadata_at
                    )
            except OSError as error:
                if traffic.faults.names_port(destination.port):
                    return 0
                kept = None if destination.is_live else refusal
                traffic.findings.note_attempt(destination, has_connected=False)
                traffic.note_failed_connection(kept, destination, _NOT_LISTENING)
                return error.errno or errno.ECONNREFUSED
            traffic.findings.note_attempt(destination, has_connected=True)
        return 0

    async def _look_up(self, name: str) -> list[str]:
        """Return the addresses to give the agent for a name, or none if the name does not exist."""
        traffic, names = self.traffic, self.traffic.access.names
        if self._services.with_host(name):
            return names.synthesise(name)
        failure = Recorded(method="LOOKUP", url=name, outcome="reset")
        if replayer := traffic.replayer:
            if replayer.take(failure):
                traffic.note_failed_connection(failure, name, _NOT_FOUND)
                return []
            return names.synthesise(name)
        try:
            return await traffic.access.look_up(name)
        except OSError:
            if traffic.faults.may_apply_to(name):
                return names.synthesise(name)
            if any(name == host for host, _ in traffic.rules.live_hosts):
                traffic.findings.live_host_down = name
            traffic.note_failed_connection(failure, name, _NOT_FOUND)
            return []
