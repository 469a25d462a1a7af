"""Find the requests that may have been meant for a service, and went to a real server.

A service may have the wrong origin, or its backend a second one. The world tries these requests
out on it after its last state has been read, to see whether they would have changed that state.
"""

from collections.abc import Collection, Iterable, Iterator
from urllib.parse import urlsplit

from spec27_host import formats
from spec27_host.gateway.outages import codecs_of
from spec27_host.records.traffic import SAFE_METHODS, Origin, Recorded

MAX_TRIED = 100
_MAX_PREFIX_PARTS = 3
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


def addressed_to(origin: Origin, stray: Recorded) -> Iterator[bytes]:
    """Yield the arguments of a service's `try out`: a scheme, and a request in HTTP/1.1.

    A fake that never got the request may also lack its prefix, such as /v1, or its last slash.
    """
    url = urlsplit(stray.url)
    parts = url.path.strip("/").split("/")
    ends = ("/".join(parts[cut:]) for cut in range(min(len(parts), _MAX_PREFIX_PARTS + 1)))
    paths = [url.path or "/", *(f"/{end}{slash}" for end in ends if end for slash in ("", "/"))]
    headers = [pair for pair in stray.request_headers if pair[0] not in _OF_THE_CONNECTION]
    headers += [("host", origin.authority), ("content-length", str(len(stray.request)))]
    for path in dict.fromkeys(paths):
        first = f"{origin.scheme} {stray.method} {path}{url.query and '?'}{url.query} HTTP/1.1"
        head = "\r\n".join([first, *map(": ".join, headers), "", ""])
        yield head.encode("latin-1", "replace") + stray.request


def doubt_about(stray: Recorded) -> str:
    """Return a sentence that follows the name of the service."""
    place = stray.url.partition("?")[0][:200]
    what = f"a connection to {place}" if stray.method == "TUNNEL" else f"{stray.method} {place}"
    return (
        f"could have been changed by {what}, which went to a real server. Correct the service's "
        "origin, or give that server a service of its own."
    )
