"""Take out of an exchange what is secret, and what differs every time to no effect."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from spec27_host.gateway.split_secrets import join_split_secrets
from spec27_host.records.traffic import Recorded

CONVERSATION_ID = "{{conversation_id}}"

_CREDENTIAL = (
    r"(?:(?:x[_-])?api[_-]?key|(?:access|refresh|id|auth|session|bearer)[_-]?token"
    r"|(?:client|api)[_-]?secret|secret[_-]?(?:access[_-]?)?key|private[_-]?key)"
)
# Also in JSON that is itself inside a string, as a tool's result is in a prompt.
_IN_JSON = re.compile(rf'("{_CREDENTIAL}\\{{0,3}}"\s*:\s*\\{{0,3}}")(?:[^"\\]|\\[/nu])+', re.I)
_IN_A_FORM = re.compile(
    rf"((?:^|[?&])(?:{_CREDENTIAL}|x-amz-[\w-]*(?:signature|credential|token))=)[\w.~%+/=*-]+", re.I
)
# A short value under these names is more likely a record's key or a page's, which must be compared.
_LONG_IN_A_QUERY = re.compile(r"([?&](?:key|token)=)[\w.~%+/=*-]{20,}")
_MAY_HOLD_ONE = re.compile("key|token|secret|x-amz-")
_CREDENTIAL_HEADER = re.compile(
    r"authorization|cookie|api-?key|secret|signature|subscription-key"
    r"|(?<!page-)(?<!next-)(?<!continuation-)token"
)
_VARYING_IN_A_REQUEST = re.compile(
    r"host|user-agent|connection|keep-alive|expect|te|accept-encoding|date|proxy-.*|sec-.*"
    r"|x-stainless-.*|x-goog-api-client|x-amz-date|amz-sdk-.*|trace(parent|state)|baggage|sentry-trace"
    r"|(x-)?idempotency-key|x-((client|ms-client)-)?(request|correlation)-id|openai-(organization|project)"
)
_VARYING_IN_A_RESPONSE = re.compile(
    r"date|server|connection|keep-alive|age|via|alt-svc|expires|server-timing|report-to|nel|cf-.*"
    r"|.*request-?id|.*ratelimit.*|openai-.*|anthropic-organization-id|x-envoy-.*|x-amzn-.*|x-runtime"
    r"|x-cloud-trace-context|traceresponse|x-(response|process)-time|strict-transport-security"
)


def without_credentials(text: str) -> str:
    """Mask the values whose names say that they are keys, whether or not the host knows them."""
    if not _MAY_HOLD_ONE.search(text.lower()):  # Much quicker than the patterns.
        return text
    text = _IN_A_FORM.sub(r"\1***", _IN_JSON.sub(r"\1***", text))
    return _LONG_IN_A_QUERY.sub(r"\1***", text)


def is_credential(name: str) -> bool:
    return re.fullmatch(_CREDENTIAL, name, re.I) is not None


def is_compared(header: str) -> bool:
    """Whether a request's header is stored, and must match."""
    return not (_CREDENTIAL_HEADER.search(header) or _VARYING_IN_A_REQUEST.fullmatch(header))


def for_storage(exchange: Recorded, conversation_id: str, mask: Callable[[str], str]) -> Recorded:
    def clean(text: str) -> str:
        text = without_credentials(mask(text))
        # A short id that an embedder chose could be part of any word.
        return text.replace(conversation_id, CONVERSATION_ID) if len(conversation_id) > 15 else text

    def clean_body(body: bytes) -> bytes:
        return clean(body.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def clean_header(name: str, value: str) -> str:
        if name == "set-cookie":
            return _cookie_without_value(value)
        return "***" if _CREDENTIAL_HEADER.search(name) else clean(value)

    return replace(
        exchange,
        url=clean(exchange.url),
        request_headers=[(name, clean(value)) for name, value in exchange.request_headers],
        request=clean_body(exchange.request),
        response_headers=[
            (name, clean_header(name, value))
            for name, value in exchange.response_headers
            if not _VARYING_IN_A_RESPONSE.fullmatch(name)
        ],
        response=clean_body(join_split_secrets(exchange.response, mask)),
    )


def _cookie_without_value(cookie: str) -> str:
    """A date of expiry is left out, or the recording would stop working on that day."""
    pair, *attributes = (part.strip() for part in cookie.split(";"))
    lasting = [each for each in attributes if not each.lower().startswith("expires=")]
    is_deleted = any("1970" in each for each in attributes if each not in lasting)
    return "; ".join(
        [f"{pair.partition('=')[0]}=***", *lasting, *(["Max-Age=0"] if is_deleted else [])]
    )
