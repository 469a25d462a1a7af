"""Read the server's name and the protocols from the start of a TLS connection. No I/O.

`ssl` gives neither until it has answered the client, and the gateway needs both before that.
"""

import re
from typing import NamedTuple

_RECORD_HEADER_BYTES = 5
_SERVER_NAME_EXTENSION, _ALPN_EXTENSION = 0, 16
_HOST_NAME = re.compile(rb"[a-z0-9_]([a-z0-9_.:-]{0,252})")


class Hello(NamedTuple):
    """The server name (SNI) and the protocols (ALPN) that a TLS ClientHello asks for."""

    server_name: str | None
    protocols: list[bytes]


def looks_like_tls(data: bytes) -> bool:
    return data[:1] == b"\x16" and data[1:2] in (b"", b"\x03")


def read_hello(data: bytes) -> Hello | None:
    """Parse the ClientHello at the start of `data`. Return None if more bytes are needed.

    Raises ValueError if the bytes are not a ClientHello.
    """
    # A message is a 1-byte type, a 3-byte length and a body. It may span several records.
    message = b""
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4]):
        end = _RECORD_HEADER_BYTES + int.from_bytes(data[3:_RECORD_HEADER_BYTES])
        if data and not looks_like_tls(data):
            raise ValueError("not a handshake")
        if len(data) < max(end, _RECORD_HEADER_BYTES):
            return None
        message, data = message + data[_RECORD_HEADER_BYTES:end], data[end:]
    if message[0] != 1:
        raise ValueError("not a ClientHello")
    rest = _split(message[1:], 3)[0][34:]  # After the version and the random bytes.
    for size in (1, 2, 1):  # The session, the ciphers and the methods of compression.
        rest = _split(rest, size)[1]
    extensions = _split(rest, 2)[0] if rest else b""
    name, protocols = None, []
    while extensions:
        kind = int.from_bytes(extensions[:2])
        content, extensions = _split(extensions[2:], 2)
        if kind == _SERVER_NAME_EXTENSION:
            written = _split(_split(content, 2)[0][1:], 2)[0].lower().rstrip(b".")
            if name is not None or not _HOST_NAME.fullmatch(written):
                raise ValueError("not one host name")
            name = written.decode()
        elif kind == _ALPN_EXTENSION:
            listed = _split(content, 2)[0]
            while listed:
                protocol, listed = _split(listed, 1)
                protocols.append(protocol)
    return Hello(name, protocols)


def _split(data: bytes, size: int) -> tuple[bytes, bytes]:
    """Split `data` into a field with a length prefix of `size` bytes, and what follows it."""
    end = size + int.from_bytes(data[:size])
    if len(data) < end:
        raise ValueError("a field is cut off")
    return data[size:end], data[end:]
