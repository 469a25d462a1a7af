"""Tell what a request's signature covers, so that a replay notices one over the wrong bytes.

The signature itself cannot be compared, since a replay may have another secret.
"""

import hmac
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from itertools import product

from msgspec.structs import replace

from spec27_host.records.traffic import Recorded

LABEL = "{{hmac-"
"""How the value begins that takes the place of a signature which was recognised."""
# What webhooks commonly sign, as GitHub, Stripe and Slack do.
_PREFIXES = ("", "{time}.", "v0:{time}:", "{time}")
_DIGESTS = ("sha256", "sha1", "sha512")
_TIME = re.compile(r"(?<!\w)\d{10}(?:\d{3})?(?!\w)")


def described(exchange: Recorded, secrets: Mapping[str, str]) -> Recorded:
    """Return an exchange in which each HMAC of the body by one of `secrets` says just that."""
    headers = exchange.request_headers
    if not (secrets and any("signature" in name for name, _ in headers)):
        return exchange
    labels = dict(_signatures(exchange, secrets))

    def label_for(value: str) -> str:
        return next((label for signature, label in labels.items() if signature in value), value)

    headers = [(name, label_for(v) if "signature" in name else v) for name, v in headers]
    return replace(exchange, request_headers=headers)


def _signatures(exchange: Recorded, secrets: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    times = [t for _, value in exchange.request_headers for t in _TIME.findall(value)][:3]
    prefixes = {form.format(time=time): form for form in _PREFIXES for time in times} | {"": ""}
    for (name, secret), prefix, kind in product(secrets.items(), prefixes, _DIGESTS):
        key = secret.encode(errors="replace")
        digest = hmac.digest(key, prefix.encode() + exchange.request, kind)
        label = f"{LABEL}{kind} by {name} of {prefixes[prefix].format(time='TIME')}BODY"
        yield digest.hex(), label + ", in hex}}"
        yield b64encode(digest).decode(), label + ", in base64}}"
