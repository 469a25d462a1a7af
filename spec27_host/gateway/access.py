"""Decide which hosts a conversation may reach.

The gateway connects on the agent's behalf, so it must enforce the sandbox's own network rules.
"""

from contextlib import suppress

from spec27_host.gateway.keys import Key
from spec27_host.gateway.names import Names, is_address, is_loopback, resolve
from spec27_host.gateway.rules import Rules
from spec27_host.gateway.upstream import Destination, proxy_to
from spec27_host.warden.policy import cloud_addresses

_MAX_RESOLVED_NAMES = 100


class Access:
    """Applies one conversation's network rules to its name lookups, connections and requests."""

    def __init__(self, rules: Rules, *, is_offline: bool, is_sealed: bool) -> None:
        """With `is_offline`, no name is sent to a name server. With `is_sealed`, a name is sent
        only once a request to it has been let through.
        """
        self.names = Names()
        self._rules = rules
        self._is_offline, self._is_sealed = is_offline, is_sealed
        self._resolved: dict[str, list[str]] = {}
        self._more = cloud_addresses.from_the_environment()

    def destination(self, address: str, port: int, is_own: bool, is_bare: bool) -> Destination:
        """Describe an address that the agent connected to, with the names that led to it."""
        names = tuple(self.names.names_of(address))
        host = names[0] if self.names.is_synthetic(address) else address
        return Destination(host, port, names, is_own, is_from_a_bare_child=is_bare)

    async def is_live(self, destination: Destination) -> bool:
        for host, port in self._rules.live_hosts:
            are_local = is_loopback(host) and destination.host in ("localhost", "127.0.0.1", "::1")
            if port == destination.port and (are_local or await self.belongs_to(host, destination)):
                return True
        return False

    async def look_up(self, name: str) -> list[str]:
        """Return the addresses to give the agent for a name. Raises OSError if it has none.

        A name that the agent may not reach gets a synthetic address. It is never sent to a name
        server, because the name itself could carry data out.
        """
        rules = self._rules
        is_allowed = rules.open_network or any(name == host for host, _ in rules.allow_hosts)
        if self._is_offline or self._is_sealed or not is_allowed or _is_behind_a_proxy(name):
            return self.names.synthesise(name)
        addresses = [address for address in await resolve(name) if ":" not in address]
        return self.names.note(name, addresses) or self.names.synthesise(name)

    async def may_connect(self, destination: Destination) -> bool:
        """Whether any allowed host is at this address. `may_ask_for` later checks the name."""
        if destination.is_live or self._allows_address(destination):
            return True
        for host, port in self._rules.allow_hosts:
            if port == destination.port and await self.belongs_to(host, destination):
                return True
        return False

    def is_kept_from(self, address: str, destination: Destination) -> bool:
        """Whether an address is a cloud's metadata service, and only the open network allows it."""
        is_named = destination.is_live or destination.is_own or not self._rules.open_network
        return not is_named and cloud_addresses.is_metadata(address, destination.port, self._more)

    async def may_ask_for(self, name: str, destination: Destination) -> bool:
        """Whether the agent may name this host, in TLS or in a request, on this connection."""
        is_itself = destination.is_live and (name == destination.host or is_loopback(name))
        if is_itself or self._allows_address(destination):
            return True
        is_listed = (name, destination.port) in self._rules.allow_hosts
        return is_listed and await self.belongs_to(name, destination)

    def _allows_address(self, destination: Destination) -> bool:
        is_listed = (destination.host, destination.port) in self._rules.allow_hosts
        return self._rules.open_network or (is_listed and is_address(destination.host))

    async def belongs_to(self, name: str, destination: Destination) -> bool:
        """Whether the connection really leads to the host `name`, whatever the agent claims."""
        if name == destination.host or name in destination.names:
            return True
        if name == "localhost":
            return destination.host in ("127.0.0.1", "::1")
        is_live = (name, destination.port) in self._rules.live_hosts
        if (self._is_offline and not is_live) or is_address(name):
            return False
        # The agent found the name in /etc/hosts, or connected to an address without a lookup.
        if name not in self._resolved:
            addresses = []
            with suppress(OSError):
                addresses = await resolve(name)
            recent = list(self._resolved.items())[-_MAX_RESOLVED_NAMES:]
            self._resolved = dict(recent) | {name: addresses}
        return destination.host in self._resolved[name]

    async def keys_for(
        self, name: str, destination: Destination, tls_name: str | None
    ) -> list[Key]:
        """Return the keys that a request for the host `name` may carry.

        `tls_name` is the name against which the server's certificate is verified.
        """
        if tls_name not in (None, name) or destination.is_own:
            return []
        is_confidential = tls_name is not None or is_loopback(destination.host)
        keys = [
            key
            for key in self._rules.keys
            if key.host == name and (key.port == destination.port if key.port else is_confidential)
        ]
        return keys if keys and await self.belongs_to(name, destination) else []


def _is_behind_a_proxy(name: str) -> bool:
    """Whether a proxy leads to `name`. The proxy then looks it up, as this machine may not."""
    try:
        return any(proxy_to(scheme, name, None) for scheme in ("https", "http"))
    except OSError:
        return True  # The request will fail, and its error says what is wrong with the proxy.
