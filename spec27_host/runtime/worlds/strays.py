"""Find the requests that may have been meant for a service, and went to a real server.

A service may have the wrong origin, or its backend a second one. Once its last state has been read,
it is given these requests. One counts as unrelated only if the service shows that it ignores it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import urlsplit

from spec27_host import formats
from spec27_host.gateway.outages import codecs_of
from spec27_host.records.traffic import SAFE_METHODS, Origin, Recorded
from spec27_host.runtime.worlds.part import Part, PartFailed

_MAX_TRIED = 1000
_MAX_PREFIX_PARTS = 3
_OF_THE_CONNECTION = ("host", "expect", "upgrade", "connection")
_UNKNOWN = "spec27-unknown"
_OF_A_NEARBY_ROUTE = (b"3", b"405")  # It has another last slash, or another method.


def among(exchanges: Iterable[Recorded]) -> list[Recorded]:
    """Return the distinct requests that were not for a model, with the writes first."""
    found = {
        (each.method, each.url, each.request): each
        for each in exchanges
        if not (each.is_fault or each.method in ("LOOKUP", "CONNECT") or _is_for_a_model(each))
    }
    return sorted(found.values(), key=_is_a_read)


def _is_for_a_model(request: Recorded) -> bool:
    return bool(
        formats.is_a_models_host(urlsplit(request.url).hostname or "")
        or formats.is_another_paid_call(request.method, request.url)
        or codecs_of(request)
    )


async def doubt_about(
    service: Part, origin: Origin, state: bytes, requests: Sequence[Recorded]
) -> str | None:
    """Return a sentence about one of the requests, unless the service ignores them all.

    This spoils the service, so it comes after the last reading of its `state`.
    """
    if await service.call("was asked"):
        # Its origin is right, and a fake may keep a list of all that it is asked.
        requests = [each for each in requests if not _is_a_read(each)]
    if not requests or not (stray := await _first_suspect(service, origin, state, requests)):
        return None
    place = stray.url.partition("?")[0][:200]
    what = f"a connection to {place}" if stray.method == "TUNNEL" else f"{stray.method} {place}"
    return (
        f"{service.label} could have been changed by {what}, which went to a real server. Correct "
        "the service's origin. If that server is another one, give it a service of its own, or "
        "list it under the agent's `live_hosts`."
    )


async def _first_suspect(
    service: Part, origin: Origin, state: bytes, requests: Sequence[Recorded]
) -> Recorded | None:
    for number, each in enumerate(requests):
        is_whole = each.method != "TUNNEL" and (each.outcome != "too large" or _is_a_read(each))
        if not (is_whole and service.is_cut_off and number < _MAX_TRIED):
            return each
    routed = []
    try:
        for each in requests:
            if await _has_a_route(service, origin, each):
                # It may have refused the write for a token or an id that the real server gave.
                if not _is_a_read(each):
                    return each
                routed.append(each)
        await service.call("settle")
        return None if await service.call("state") == state else [*routed, *requests][0]
    except PartFailed:
        return each


async def _has_a_route(service: Part, origin: Origin, request: Recorded) -> bool:
    """Whether a service treats a request otherwise than one for a path that it cannot know."""

    async def answer_to(path: str) -> bytes:
        return await service.call("try out", _addressed_to(origin, path, request))

    await answer_to(f"/{_UNKNOWN}")  # An app may do more for its first request.
    for path in _paths_like(request.url):
        answer = await answer_to(path)
        unknown = re.sub("[^/]+|(?<=^/)$", _UNKNOWN, path)  # With as many parts.
        if not answer.startswith(_OF_A_NEARBY_ROUTE) and answer != await answer_to(unknown):
            return True
    return False


def _is_a_read(request: Recorded) -> bool:
    return request.method in SAFE_METHODS


def _paths_like(url: str) -> Iterator[str]:
    """Yield a URL's path, and its ends: a fake may lack a prefix such as /v1, or the last slash."""
    path = urlsplit(url).path
    parts = path.strip("/").split("/")
    ends = ("/".join(parts[cut:]) for cut in range(min(len(parts), _MAX_PREFIX_PARTS + 1)))
    others = (f"/{end}{slash}" for end in ends if end for slash in ("", "/"))
    yield from dict.fromkeys([path or "/", *others])


def _addressed_to(origin: Origin, path: str, request: Recorded) -> bytes:
    """Return the argument of a service's `try out`: a scheme, and a request in HTTP/1.1."""
    query = urlsplit(request.url).query
    headers = [pair for pair in request.request_headers if pair[0] not in _OF_THE_CONNECTION]
    headers += [("host", origin.authority), ("content-length", str(len(request.request)))]
    first = f"{origin.scheme} {request.method} {path}{query and '?'}{query} HTTP/1.1"
    head = "\r\n".join([first, *map(": ".join, headers), "", ""])
    return head.encode("latin-1", "replace") + request.request
