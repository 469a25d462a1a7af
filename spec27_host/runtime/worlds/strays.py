"""Find the requests that may have been meant for a service, and went to a real server.

A service that was never asked may have the wrong origin. The world tries these requests out on it
after its last state has been read, to see whether they would have changed that state.
"""

from collections.abc import Collection, Iterable
from urllib.parse import urlsplit

from spec27_host import formats
from spec27_host.gateway.outages import codecs_of
from spec27_host.records.traffic import SAFE_METHODS, Origin, Recorded

MAX_TRIED = 100
_OF_THE_CONNECTION = ("host", "expect", "upgrade", "connection")


def among(exchanges: Iterable[Recorded], own_servers: Collection[str]) -> list[Recorded]:
    """Return the distinct requests to servers other than a model's, with the writes first."""
    asked = [e for e in exchanges if not (e.is_fault or e.method in ("LOOKUP", "CONNECT"))]
    models = {*own_servers, *(urlsplit(each.url).netloc for each in asked if codecs_of(each))}
    found = {
        (each.method, each.url, each.request): each
        for each in asked
        if (url := urlsplit(each.url)).netloc not in models
        and not formats.is_a_models_host(url.hostname or "")
    }
    return sorted(found.values(), key=lambda each: each.method in SAFE_METHODS)


def can_be_tried(stray: Recorded) -> bool:
    return stray.method != "TUNNEL" and (stray.outcome != "too large" or is_a_read(stray))


def is_a_read(stray: Recorded) -> bool:
    return stray.method in SAFE_METHODS


def addressed_to(origin: Origin, stray: Recorded) -> bytes:
    """Return the argument of a service's `try out`: a scheme, and a request in HTTP/1.1."""
    target = "/" + "".join(stray.url.split("/", 3)[3:])
    headers = [pair for pair in stray.request_headers if pair[0] not in _OF_THE_CONNECTION]
    headers += [("host", origin.authority), ("content-length", str(len(stray.request)))]
    lines = [f"{origin.scheme} {stray.method} {target} HTTP/1.1", *map(": ".join, headers), "", ""]
    return "\r\n".join(lines).encode("latin-1", "replace") + stray.request


def doubt_about(stray: Recorded) -> str:
    """Return a sentence that follows the name of the service."""
    place = stray.url.partition("?")[0][:200]
    what = f"a connection to {place}" if stray.method == "TUNNEL" else f"{stray.method} {place}"
    return (
        f"got no request, and {what} went to a real server although it could have changed this "
        "service's state. Correct the service's origin, or give that server a service of its own."
    )
