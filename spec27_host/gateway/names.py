"""Answer a conversation's name lookups, and remember which name each address was given for."""

import ipaddress
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

# A synthetic address stands for a name that is not really looked up. The gateway intercepts every
# connection, so nothing is ever sent to one. The range is public, because some agents refuse to
# connect to private addresses.
_SYNTHETIC_NETWORK = ipaddress.IPv4Network("11.27.0.0/16")
_MAX_NAMES = 10_000
_MAX_NAMES_PER_ADDRESS = 100


def is_address(host: str) -> bool:
    """Whether `host` is an IP address, and not a name."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def is_loopback(address: str) -> bool:
    with suppress(ValueError):
        parsed = ipaddress.ip_address(address)
        return parsed.is_loopback or parsed.is_unspecified
    return address == "localhost"


async def resolve(name: str) -> list[str]:
    """Look up the real addresses of a name. Raises OSError if it has none."""
    try:
        found = await anyio.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (UnicodeError, ValueError):
        raise socket.gaierror(socket.EAI_NONAME, "not a host name") from None
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


class Names:
    """Remembers which names an agent looked up, and the addresses that it was given for them."""

    def __init__(self) -> None:
        self._names: dict[str, list[str]] = {}
        self._synthetic: dict[str, str] = {}

    def names_of(self, address: str) -> list[str]:
        """Return the names whose lookups gave this address."""
        return self._names.get(address, [])

    def is_synthetic(self, address: str) -> bool:
        return any(self._synthetic.get(name) == address for name in self.names_of(address))

    def note(self, name: str, addresses: list[str]) -> list[str]:
        """Remember that a lookup of `name` gave these addresses, and return them."""
        for address in addresses:
            if len(self._names) < _MAX_NAMES and name not in self.names_of(address):
                self._names[address] = [*self.names_of(address)[-_MAX_NAMES_PER_ADDRESS:], name]
        return addresses

    def synthesise(self, name: str) -> list[str]:
        """Return a list of one synthetic address for this name, or none if there are too many."""
        if name not in self._synthetic and len(self._synthetic) < _MAX_NAMES:
            self._synthetic[name] = str(_SYNTHETIC_NETWORK[len(self._synthetic) + 1])
        return self.note(name, [self._synthetic[name]]) if name in self._synthetic else []


async def serve_lookups(client: ByteStream, answer: Callable[[str], Awaitable[list[str]]]) -> None:
    """Answer a client's DNS queries over TCP.

    `answer` returns a name's IPv4 addresses, or none if the name does not exist.
    """
    import dns.exception
    import dns.message
    import dns.rcode
    import dns.rdatatype
    import dns.rrset

    queries = BufferedByteReceiveStream(client)
    with suppress(anyio.IncompleteRead, dns.exception.DNSException, IndexError, ValueError):
        while True:
            size = int.from_bytes(await queries.receive_exactly(2))
            query = dns.message.from_wire(await queries.receive_exactly(size))
            question = query.question[0]
            response = dns.message.make_response(query, recursion_available=True)
            name = question.name.to_text(omit_final_dot=True).lower()
            # Some servers look up their own address as they start. The agent wants no host then.
            addresses = [] if question.rdtype == dns.rdatatype.PTR else await answer(name)
            if not addresses:
                response.set_rcode(dns.rcode.NXDOMAIN)
            elif question.rdtype == dns.rdatatype.A:
                response.answer.append(
                    dns.rrset.from_text(question.name, 60, "IN", "A", *addresses)
                )
            await client.send(response.to_wire(prepend_length=True))
