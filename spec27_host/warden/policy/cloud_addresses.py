"""Recognize the addresses at which a cloud hands out the machine's credentials.

An open network does not include them. The warden and the gateway both ask here.
"""

from __future__ import annotations

import _socket
import os
from collections.abc import Collection

_DNS_PORT = 53  # Several clouds have their name server at such an address.
_LINK_LOCAL_V4 = bytes([169, 254])
_IPV4_INSIDE = (bytes(10) + b"\xff\xff", bytes.fromhex("0064ff9b") + bytes(8))  # Mapped, and NAT64.
_OTHERS = (
    "100.100.100.200",  # Alibaba Cloud.
    "168.63.129.16",  # Azure's WireServer.
    "192.0.0.192",  # Oracle Cloud, as is the next.
    "fd00:c1::a9fe:a9fe",
    "fd00:ec2::254",  # Amazon's instances, and then its pods.
    "fd00:ec2::23",
    "fd20:ce::254",  # Google Cloud.
)


def from_the_environment() -> list[str]:
    """Return the further addresses that this machine's operator has named."""
    return os.environ.get("SPEC27_METADATA_ADDRESSES", "").replace(",", " ").split()


def is_metadata(address: str, port: int, more: Collection[str] = ()) -> bool:
    """Whether an IP address is link-local, or is a cloud's metadata service. A name is neither."""
    if port == _DNS_PORT or not (packed := _packed(address)):
        return False
    if len(packed) == 4:
        is_link_local = packed.startswith(_LINK_LOCAL_V4)
    else:
        is_link_local = packed[0] == 0xFE and packed[1] & 0xC0 == 0x80
    return is_link_local or packed in map(_packed, (*_OTHERS, *more))


def hint_for(target: str) -> str:
    return (
        f"The sandbox refused a connection to {target}, which is link-local or a cloud's metadata "
        "service, and could give out this machine's credentials. Give the agent a key of its own "
        f"with --secret. Or, to allow it, add --live-host {target}."
    )


def _packed(address: str) -> bytes:
    family = _socket.AF_INET6 if ":" in address else _socket.AF_INET
    try:
        packed: bytes = _socket.inet_pton(family, address.partition("%")[0])
    except (OSError, ValueError):
        return b""
    return packed[12:] if packed.startswith(_IPV4_INSIDE) else packed
