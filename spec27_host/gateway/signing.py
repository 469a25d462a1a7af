"""Sign a request to AWS again, after the gateway has changed its body."""

import hashlib
import hmac
import re
from collections.abc import Mapping
from urllib.parse import quote, urlsplit

from spec27_host.gateway.exchange import Exchange, TextHeaders, header

_SIGNED = re.compile(
    r"AWS4-HMAC-SHA256 Credential=[^/]+/(?P<scope>[^,]+), ?SignedHeaders=(?P<names>[^,]+), ?"
    r"Signature=(?P<signature>\w+)"
)


def signed_again(exchange: Exchange, secrets: Mapping[str, str]) -> TextHeaders:
    """Return a request's headers with a new signature, if it has one and its key is a secret."""
    old = _SIGNED.fullmatch(header(exchange.request_headers, "authorization"))
    if old is None or not (secret := secrets.get("AWS_SECRET_ACCESS_KEY")):
        return exchange.request_headers
    digest, url = hashlib.sha256(exchange.request.data).hexdigest(), urlsplit(exchange.url)
    headers = [
        (n, digest if n == "x-amz-content-sha256" else v) for n, v in exchange.request_headers
    ]
    lines = (
        f"{name}:{' '.join(header(headers, name).split())}\n" for name in old["names"].split(";")
    )
    query = "&".join(sorted(url.query.split("&")))
    parts = [exchange.method, quote(url.path), query, "".join(lines), old["names"], digest]
    request = hashlib.sha256("\n".join(parts).encode()).hexdigest()
    signed = "\n".join(["AWS4-HMAC-SHA256", header(headers, "x-amz-date"), old["scope"], request])
    key = f"AWS4{secret}".encode()
    for part in (*old["scope"].split("/"), signed):
        key = hmac.digest(key, part.encode(), "sha256")
    new = old[0].removesuffix(old["signature"]) + key.hex()
    return [(name, new if name == "authorization" else value) for name, value in headers]
