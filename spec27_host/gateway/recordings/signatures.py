"""Tell what a request's signature covers, so that a replay notices one over the wrong bytes.

The signature itself cannot be compared, since a replay may have another secret.
"""

import hmac
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from itertools import product

from msgspec.structs import replace

from spec27_host import formats
from spec27_host.gateway.recordings.patterns import IGNORED
from spec27_host.records.traffic import Recorded, StandIn

LABEL = "{{hmac-"
"""How the value begins that takes the place of a signature which was recognised."""
# What webhooks commonly sign, as GitHub, Stripe and Slack do.
_PREFIXES = ("", "{time}.", "v0:{time}:", "{time}")
_DIGESTS = ("sha256", "sha1", "sha512")
_TIME = re.compile(r"(?<!\w)\d{10}(?:\d{3})?(?!\w)")
_IGNORED_SIGNATURE = re.compile(
    rf"(?i)(signature[\w-]*|\bsig|assertion|dpop|authorization)(=|: (\S+ )?){re.escape(IGNORED)}"
)
_WEB_TOKEN = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]+")


def has_an_unchecked_one(stored: Recorded, stand_ins: Iterable[StandIn]) -> bool:
    """Whether a recorded request has a signature in whose place a replay would accept any other."""
    if stored.role != "agent" or formats.for_request(stored.method, stored.url):
        return False  # The provider's own library signs a call to a model.
    headers = map(": ".join, stored.request_headers)
    text = "\n".join([stored.url, *headers, stored.request.decode(errors="replace")])
    given = "\n".join(each.text for each in stand_ins if each.is_issued or each.secret)
    is_self_signed = any(token not in given for token in _WEB_TOKEN.findall(text))
    return is_self_signed or _IGNORED_SIGNATURE.search(text) is not None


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
