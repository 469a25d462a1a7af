"""Take out of an exchange what changes on every run without effect, so that two can be compared."""

import re
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from spec27_host import formats
from spec27_host.formats import stream_pieces
from spec27_host.formats.stream_pieces import Piece
from spec27_host.gateway.exchange import TextHeaders, header
from spec27_host.gateway.recordings import signatures
from spec27_host.gateway.recordings.patterns import IGNORED
from spec27_host.gateway.recordings.streamed_text import swapped
from spec27_host.records.credentials import basic_login
from spec27_host.records.traffic import Recorded

_VARYING_IN_A_REQUEST = re.compile(
    r"host|user-agent|connection|keep-alive|expect|te|accept-encoding|date|proxy-.*|sec-.*"
    r"|x-(stainless|fern)-.*|x-goog-api-client|x-(amz|ms)-date|amz-sdk-.*|trace(parent|state)|baggage"
    r"|sentry-trace|x-amz-(security-token|content-sha256)|x-amzn-trace-id|x-allowed-locations"
    r"|x-((client|ms-client)-)?(request|correlation)-id|openai-(organization|project)"
)
# What the servers and proxies on the way add. An agent may read any other header.
_VARYING_IN_A_RESPONSE = re.compile(
    r"date|server|connection|keep-alive|age|via|alt-svc|expires|server-timing|report-to|nel|cf-.*"
    r"|openai-.*|anthropic-organization-id|x-envoy-.*|x-runtime|x-amzn-trace-id|x-amz-cf-.*"
    r"|x-cloud-trace-context|traceresponse|x-(response|process)-time|strict-transport-security"
)
# A provider sends these with each of a conversation's many calls, for its own support and routing.
_VARYING_IN_A_MODELS_ANSWER = re.compile(r".*request-?id|set-cookie|x-amzn-bedrock-.*latency")
_OF_A_BALANCER = re.compile(r"\s*(__cf\w+|_cfuvid|cf_clearance|AWSALB\w*|ARRAffinity\w*)=")
# Each event of a model's stream may have random padding, which hides its length, and its own time.
_PADDING = re.compile(rb', ?"(obfuscation|p)": ?"\w*"(?=[,}])')
_TIME = re.compile(rb'"(created|created_at)": ?("[^"]*"|\d+)')
# A signature covers the real time, and so is new in every request.
_IS_SIGNED = re.compile(r"(?i)(^|&)([\w-]*(signature|assertion)|sig)=((?!%20)[^&+ ]){16,}(&|$)")
_OF_A_SIGNATURE = re.compile(
    r"(?i)[\w-]*(signature|assertion)|sig|x-(amz|goog)-(date|credential|security-token)|expires"
    r"|policy|sk?[et]|oauth_(nonce|timestamp)"
)


def normal_request(exchange: Recorded, swap: Callable[[str], str]) -> Recorded:
    """Return an exchange whose request is in the one form that all equivalent requests have.

    `swap` replaces its credentials. That comes before the sorting, since one may be a whole URL.
    """
    headers = _request_headers(exchange.request_headers, _is_to_a_model(exchange))
    exchange = with_request_swapped(replace(exchange, request_headers=headers), swap)
    body, headers = exchange.request, exchange.request_headers
    kind = header(headers, "content-type")
    if boundary := re.search(r'boundary="?([^";]+)', kind):
        body = body.replace(boundary[1].encode("latin-1"), b"boundary")
        headers = [(name, value.replace(boundary[1], "boundary")) for name, value in headers]
    try:
        body = msgspec.json.encode(msgspec.json.decode(body), order="sorted")
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        if "x-www-form-urlencoded" in kind and re.fullmatch(rb"[\w.%\[\]-]+=\S*", body):
            body = _parameters(body.decode("latin-1")).encode("latin-1")
    place, mark, query = exchange.url.partition("?")
    url = place + mark + _parameters(query)
    return replace(exchange, url=url, request_headers=sorted(headers), request=body)


def _request_headers(headers: TextHeaders, is_to_a_model: bool) -> TextHeaders:
    kept = []
    for name, value in headers:
        if name == "cookie":
            cookies = [] if is_to_a_model else value.split(";")
            value = "; ".join(sorted(c.strip() for c in cookies if not _OF_A_BALANCER.match(c)))
        elif name == "authorization":
            scheme, _, rest = value.partition(" ")
            login = basic_login(rest) if scheme.lower() == "basic" else None
            value = f"{scheme} {login or IGNORED}" if login or "," in rest else value
        elif name.endswith("idempotency-key") and is_to_a_model:  # Some send it only in a retry.
            continue
        elif "signature" in name or name.endswith(("dpop", "idempotency-key")):
            value = value if value.startswith(signatures.LABEL) else IGNORED
        if not _VARYING_IN_A_REQUEST.fullmatch(name) and (value or name != "cookie"):
            kept.append((name, value))
    return kept


def _parameters(query: str) -> str:
    """Sort a query or a form by name. The values of one name keep their order."""
    pairs = sorted((pair.partition("=") for pair in query.split("&")), key=lambda pair: pair[0])
    if _IS_SIGNED.search(query):
        pairs = [(n, is_, IGNORED if _OF_A_SIGNATURE.fullmatch(n) else v) for n, is_, v in pairs]
    return "&".join(map("".join, pairs))


def normal_response(exchange: Recorded) -> Recorded:
    """Return an exchange without the parts of its response that are not worth recording."""
    is_from_a_model, body = _is_to_a_model(exchange), exchange.response
    if is_from_a_model and (stream := stream_pieces.split(body)) is not None:
        times: dict[bytes, bytes] = {}

        def steady(piece: Piece) -> Piece:
            payload = _PADDING.sub(b"", piece.payload)
            first_time = _TIME.sub(lambda found: times.setdefault(found[1], found[0]), payload, 1)
            return piece._replace(payload=first_time)

        body = stream._replace(pieces=list(map(steady, stream.pieces))).body()
    headers = [
        (name, _without_expiry(value) if name == "set-cookie" else value)
        for name, value in exchange.response_headers
        if not _VARYING_IN_A_RESPONSE.fullmatch(name)
        and not (is_from_a_model and _VARYING_IN_A_MODELS_ANSWER.fullmatch(name))
        and not (name == "set-cookie" and _OF_A_BALANCER.match(value))
    ]
    return replace(exchange, response_headers=headers, response=body)


def _is_to_a_model(exchange: Recorded) -> bool:
    return bool(formats.for_request(exchange.method, exchange.url))


def _without_expiry(cookie: str) -> str:
    """Drop a cookie's expiry date, after which a replay would break."""
    parts = [part.strip() for part in cookie.split(";")]
    lasting = [each for each in parts if not each.lower().startswith("expires=")]
    is_deleted = any("1970" in each for each in parts if each not in lasting)
    return "; ".join(lasting + ["Max-Age=0"] * is_deleted)


def with_request_swapped(exchange: Recorded, swap: Callable[[str], str]) -> Recorded:
    body = swapped(exchange.request, swap, may_be_split=False)
    headers = [(name, swap(value)) for name, value in exchange.request_headers]
    return replace(exchange, url=swap(exchange.url), request_headers=headers, request=body)


def with_response_swapped(
    exchange: Recorded, swap: Callable[[str], str], *, may_be_split: bool
) -> Recorded:
    body = swapped(exchange.response, swap, may_be_split=may_be_split)
    headers = [(name, swap(value)) for name, value in exchange.response_headers]
    return replace(exchange, response_headers=headers, response=body)
