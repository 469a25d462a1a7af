"""Choose the proxy for a server from HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY.

The HTTP library can read these itself, but it fails on a bad variable that no request would use,
and its errors do not name the variable.
"""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from spec27_host.records.errors import ConfigError

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_MAX_SOCKS_LOGIN_BYTES = 255


class Proxy(NamedTuple):
    """A proxy server, as the environment names it."""

    url: str
    password: str
    source: str
    """The variable that named this proxy. Messages show it, since the URL may hold a password."""


def proxy_for(server: SplitResult) -> Proxy | None:
    """Return the proxy for `server`, if any. Raises ConfigError if that proxy cannot be used."""
    from urllib.request import getproxies  # Slow to import, and most commands call no model.

    proxies = getproxies()
    kind = server.scheme if server.scheme in proxies else "all"
    written = proxies.get(kind, "").strip()
    exemptions = proxies.get("no", "").lower().replace(",", " ").split()
    if not written or any(_exempts(entry, server) for entry in exemptions):
        return None
    variables = (f"{kind}_proxy", f"{kind.upper()}_PROXY")
    source = next(filter(os.environ.get, variables), "the system's settings")
    url = written if "://" in written else f"http://{written}"
    parts = split_url(url)
    if parts is None or parts.scheme not in _PROXY_SCHEMES:
        raise ConfigError(
            f"The proxy in {source} cannot be used. Give an address such as http://HOST:3128 or "
            f"socks5://HOST:1080, or add {server.hostname} to NO_PROXY."
        )
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    longest = max(len(user.encode()), len(password.encode()))
    if parts.scheme.startswith("socks") and longest > _MAX_SOCKS_LOGIN_BYTES:
        raise ConfigError(
            f"The proxy in {source} cannot be used. SOCKS allows a name and a password of at most "
            f"{_MAX_SOCKS_LOGIN_BYTES} bytes each."
        )
    return Proxy(url, password, source)


def split_url(url: str) -> SplitResult | None:
    """Return the parts of a URL, or None if its host or its port is not valid."""
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        is_valid = host and b" " not in host and parts.port != 0 and url.isprintable()
    except ValueError:
        return None
    return parts if is_valid else None


def _exempts(entry: str, server: SplitResult) -> bool:
    """Whether one entry of NO_PROXY covers `server`. An entry that makes no sense covers none."""
    host = (server.hostname or "").rstrip(".")
    if entry == "*" or _is_in_network(host, entry):
        return True
    scheme, _, address = entry.rpartition("://")
    exempt = split_url("//" + address.lstrip("*."))
    if exempt is None or scheme not in ("", "all", server.scheme):
        return False
    if exempt.port not in (None, server.port or _DEFAULT_PORTS[server.scheme]):
        return False
    name = (exempt.hostname or "").rstrip(".")
    return host == name or host.endswith(f".{name}") or _is_in_network(host, name)


def _is_in_network(host: str, network: str) -> bool:
    """Whether `host` is an IP address within `network`, which is one address or a CIDR range."""
    with suppress(ValueError):
        unbracketed = network.replace("[", "").replace("]", "")
        return ip_address(host) in ip_network(unbracketed, strict=False)
    return False
