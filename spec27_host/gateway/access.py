"""Decide what a conversation may reach. The gateway must lend it nothing that it lacks."""

from contextlib import suppress

from spec27_host.gateway.keys import Key
from spec27_host.gateway.names import Names, is_address, is_loopback, resolve
from spec27_host.gateway.rules import Rules
from spec27_host.gateway.upstream import Destination, proxy_to


class Access:
    def __init__(self, rules: Rules, *, is_offline: bool) -> None:
        """`is_offline` rules out every real lookup."""
        self.names = Names()
        self._rules = rules
        self._is_offline = is_offline
        self._resolved: dict[str, list[str]] = {}

    def destination(self, address: str, port: int, is_own: bool) -> Destination:
        names = tuple(self.names.of(address))
        return Destination(
            names[0] if self.names.is_made_up(address) else address, port, names, is_own
        )

    async def look_up(self, name: str) -> list[str]:
        """The addresses to give the agent. Raises OSError if the name does not exist.

        A name that it may not reach is never sent to a name server, where it could carry data.
        """
        rules = self._rules
        is_allowed = rules.open_network or any(name == host for host, _ in rules.allow_hosts)
        if self._is_offline or not is_allowed or _is_behind_a_proxy(name):
            return self.names.make_up(name)
        addresses = [address for address in await resolve(name) if ":" not in address]
        return self.names.note(name, addresses) or self.names.make_up(name)

    async def may_connect(self, destination: Destination) -> bool:
        """Whether some allowed host is at this address. `may_ask_for` then checks which."""
        if self._allows_address(destination):
            return True
        for host, port in self._rules.allow_hosts:
            if port == destination.port and await self.belongs_to(host, destination):
                return True
        return False

    async def may_ask_for(self, name: str, destination: Destination) -> bool:
        """Whether the agent may name this host, in TLS or in a request, on this connection."""
        if self._allows_address(destination):
            return True
        is_listed = (name, destination.port) in self._rules.allow_hosts
        return is_listed and await self.belongs_to(name, destination)

    def _allows_address(self, destination: Destination) -> bool:
        is_listed = (destination.host, destination.port) in self._rules.allow_hosts
        return self._rules.open_network or (is_listed and is_address(destination.host))

    async def belongs_to(self, name: str, destination: Destination) -> bool:
        """Whether a connection really leads to this host, whatever the agent claims."""
        if name == destination.host or name in destination.names:
            return True
        if name == "localhost":
            return destination.host in ("127.0.0.1", "::1")
        if self._is_offline or is_address(name):
            return False
        if name not in self._resolved:  # The agent found it in /etc/hosts, or gave an address.
            addresses = []
            with suppress(OSError):
                addresses = await resolve(name)
            self._resolved = dict([*self._resolved.items()][-100:]) | {name: addresses}
        return destination.host in self._resolved[name]

    async def keys_for(
        self, name: str, destination: Destination, tls_name: str | None
    ) -> list[Key]:
        """The keys that a request for this host may carry. `tls_name` is what TLS verifies."""
        if tls_name not in (None, name) or destination.is_own:
            return []
        is_private = tls_name is not None or is_loopback(destination.host)
        keys = [
            key
            for key in self._rules.keys
            if key.host == name and (key.port == destination.port if key.port else is_private)
        ]
        return keys if keys and await self.belongs_to(name, destination) else []


def _is_behind_a_proxy(name: str) -> bool:
    """Then the host may be unable to look it up, and the proxy does that."""
    try:
        return any(proxy_to(scheme, name, None) for scheme in ("https", "http"))
    except OSError:
        return True  # The request then says what is wrong with the proxy.
