"""Remove secrets from an exchange, along with details that change on every run."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from spec27_host.gateway.recordings.split_secrets import join_split_secrets
from spec27_host.records.credentials import without_credentials
from spec27_host.records.masking import mask_bytes
from spec27_host.records.traffic import Recorded

CONVERSATION_ID = "{{conversation_id}}"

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


def is_compared(header: str) -> bool:
    """Whether a request header is stored in a recording, and so must match in a replay."""
    return not (_CREDENTIAL_HEADER.search(header) or _VARYING_IN_A_REQUEST.fullmatch(header))


def for_storage(exchange: Recorded, conversation_id: str, mask: Callable[[str], str]) -> Recorded:
    """Return a copy with secrets masked, and with a placeholder for the conversation's id."""

    def clean(text: str) -> str:
        text = without_credentials(mask(text))
        # A short id that an embedder chose could be part of any word.
        return text.replace(conversation_id, CONVERSATION_ID) if len(conversation_id) > 15 else text

    def clean_header(name: str, value: str) -> str:
        if name == "set-cookie":
            return _cookie_without_value(value)
        return "***" if _CREDENTIAL_HEADER.search(name) else clean(value)

    return replace(
        exchange,
        url=clean(exchange.url),
        request_headers=[(name, clean(value)) for name, value in exchange.request_headers],
        request=mask_bytes(clean, exchange.request),
        response_headers=[
            (name, clean_header(name, value))
            for name, value in exchange.response_headers
            if not _VARYING_IN_A_RESPONSE.fullmatch(name)
        ],
        response=mask_bytes(clean, join_split_secrets(exchange.response, mask)),
    )


def _cookie_without_value(cookie: str) -> str:
    """Mask a Set-Cookie value, and drop its expiry date, after which a replay would break."""
    pair, *attributes = (part.strip() for part in cookie.split(";"))
    lasting = [each for each in attributes if not each.lower().startswith("expires=")]
    is_deleted = any("1970" in each for each in attributes if each not in lasting)
    parts = [f"{pair.partition('=')[0]}=***", *lasting]
    if is_deleted:
        parts.append("Max-Age=0")
    return "; ".join(parts)
