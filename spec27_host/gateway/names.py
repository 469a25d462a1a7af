"""Answer a conversation's name lookups, and remember which name each address was given for."""

import ipaddress
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

# No connection leaves a sandbox, so these are never used for real. They are public ones, because
# an agent that guards against requests to private addresses must not take them for that.
_MADE_UP = ipaddress.IPv4Network("11.27.0.0/16")
_MAX_NAMES = 10_000


def is_address(host: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(host).version)
    return False


def is_loopback(address: str) -> bool:
    with suppress(ValueError):
        parsed = ipaddress.ip_address(address)
        return parsed.is_loopback or parsed.is_unspecified
    return address == "localhost"


async def resolve(name: str) -> list[str]:
    """The real addresses of a name. Raises OSError if it has none."""
    try:
        found = await anyio.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (UnicodeError, ValueError):
        raise socket.gaierror(socket.EAI_NONAME, "not a host name") from None
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


class Names:
    def __init__(self) -> None:
        self._names: dict[str, list[str]] = {}
        self._made_up: dict[str, str] = {}

    def of(self, address: str) -> list[str]:
        """The names that this address was an answer for."""
        return self._names.get(address, [])

    def is_made_up(self, address: str) -> bool:
        return any(self._made_up.get(name) == address for name in self.of(address))

    def note(self, name: str, addresses: list[str]) -> list[str]:
        for address in addresses:
            if len(self._names) < _MAX_NAMES and name not in self.of(address):
                self._names[address] = [*self.of(address)[-100:], name]
        return addresses

    def make_up(self, name: str) -> list[str]:
        """An address that stands for this name alone."""
        if name not in self._made_up and len(self._made_up) < _MAX_NAMES:
            self._made_up[name] = str(_MADE_UP[len(self._made_up) + 1])
        return self.note(name, [self._made_up[name]]) if name in self._made_up else []


async def serve_lookups(client: ByteStream, answer: Callable[[str], Awaitable[list[str]]]) -> None:
    """Speak DNS over TCP. `answer` gives a name's IPv4 addresses, or none if it does not exist."""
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
            addresses = await answer(question.name.to_text(omit_final_dot=True).lower())
            if not addresses:
                response.set_rcode(dns.rcode.NXDOMAIN)
            elif question.rdtype == dns.rdatatype.A:
                response.answer.append(
                    dns.rrset.from_text(question.name, 60, "IN", "A", *addresses)
                )
            await client.send(response.to_wire(prepend_length=True))
