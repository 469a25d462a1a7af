"""Whether an agent may connect to an address: one that `--allow-host` names, or nearly any."""

from __future__ import annotations

import _socket
from contextlib import suppress

from spec27_host.warden.policy import cloud_addresses
from spec27_host.warden.processes import read

DNS_PORT = 53
_LOOKUPS_PER_NAME = 3  # A name with many addresses may give only some of them in each answer.
_MAX_REMEMBERED = 4096


def canonical(address: str) -> str:
    """Return an IP address without its IPv6 zone, and in IPv4's form if it maps an IPv4 address."""
    return address.partition("%")[0].removeprefix("::ffff:")


def _resolve(host: str, flags: int = 0) -> set[str]:
    with suppress(OSError):
        found = _socket.getaddrinfo(host.encode(), None, 0, _socket.SOCK_STREAM, 0, flags)
        return {canonical(str(entry[4][0])) for entry in found}
    return set()


def name_servers() -> set[str]:
    """Return the addresses of the name servers in /etc/resolv.conf."""
    lines = [line.split() for line in read("/etc/resolv.conf").decode("latin-1").splitlines()]
    named = [words[1] for words in lines if len(words) > 1 and words[0] == "nameserver"]
    return {found for server in named for found in _resolve(server, _socket.AI_NUMERICHOST)}


class AllowedHosts:
    """The hosts and ports that an agent may connect to, and the addresses that they resolve to."""

    def __init__(self, hosts: list[tuple[str, int]]) -> None:
        numeric = {(host, port): _resolve(host, _socket.AI_NUMERICHOST) for host, port in hosts}
        self._fixed = {(a, port) for (_, port), found in numeric.items() for a in found}
        self._names = [entry for entry, found in numeric.items() if not found]
        self._resolved: set[tuple[str, int]] = set()

    def knows(self, address: str, port: int) -> bool:
        """Return whether an address is known to be allowed, without looking up any name.

        If any host is allowed by name, so are the machine's name servers.
        """
        if (address, port) in self._fixed or (address, port) in self._resolved:
            return True
        return port == DNS_PORT and bool(self._names) and address in name_servers()

    def look_up(self, address: str, port: int) -> bool:
        """Resolve the allowed names, and return whether one of them has this address.

        This blocks. The agent did its own look-up, and the warden must get the same answer, so each
        name is tried several times.
        """
        if len(self._resolved) > _MAX_REMEMBERED:
            self._resolved = set()
        for host, allowed in self._names * _LOOKUPS_PER_NAME:
            if allowed == port and (address, port) not in self._resolved:
                self._resolved |= {(found, port) for found in _resolve(host)}
        return (address, port) in self._resolved

    def refusal(self, address: str, port: int) -> str | None:
        """Return the cause of a denial, or None if the address is allowed. This may block."""
        return None if self.knows(address, port) or self.look_up(address, port) else "host"


class OpenNetwork:
    """Every address but those of a cloud's metadata service, of which `more` are further ones."""

    def __init__(self, more: list[str]) -> None:
        self._more = more

    def refusal(self, address: str, port: int) -> str | None:
        return "metadata" if cloud_addresses.is_metadata(address, port, self._more) else None
