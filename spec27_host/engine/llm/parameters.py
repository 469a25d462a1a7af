"""Rules for a model's headers and query parameters: which are valid, and which hold a key."""

import re
from collections.abc import Mapping
from urllib.parse import unquote_plus

from spec27_host.records.masking import MASK
from spec27_host.runtime.environment import keys_among

REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
"""`${NAME}`, which stands for the value of an environment variable."""

# "Bearer ${TOKEN}" and "session=${ID}" hold no key: the literal part only labels the reference.
_LABELLED_REFERENCE = re.compile(rf"(^[A-Za-z]+ +|[\w.-]+=)?{REFERENCE.pattern}")
_NAME_OF_A_KEY = re.compile(r"(.*[-_])?(authorization|cookie|(api)?key)", re.I)
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_FRAMING_HEADERS = ("content-length", "transfer-encoding")
_QUERY_PAIR = re.compile(r"([^&=]*)=([^&]*)")


def check_headers(headers: Mapping[str, str]) -> None:
    """Raise ValueError if a header could alter the rest of a request. No value is shown."""
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError("A header's name must be one word, such as X-Team, with no colon.")
        if name.lower() in _FRAMING_HEADERS:
            raise ValueError(f"The header {name} is worked out for each request. Remove it.")
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"The header {name} must be one line of ASCII text.")


def check_query(query: Mapping[str, str]) -> None:
    """Raise ValueError if a query parameter is not one line of text. No value is shown."""
    for name, value in query.items():
        if not name or not name.isprintable():
            raise ValueError("A query parameter's name must be one line of text.")
        if not value.isprintable():
            raise ValueError(f"The query parameter {name} must be one line of text.")


def holds_key(name: str, value: str) -> bool:
    """Whether a value has a key written out in it. A `${NAME}` reference is not one."""
    literal = _LABELLED_REFERENCE.sub("", value).strip(" ;,:")
    if not literal:
        return False
    return bool(_NAME_OF_A_KEY.fullmatch(name) or keys_among({name: literal}))


def mask_keys(values: Mapping[str, str]) -> dict[str, str]:
    """Replace each value that holds a key by the mask."""
    return {name: MASK if holds_key(name, value) else value for name, value in values.items()}


def mask_keys_in_url(url: str) -> str:
    """Mask the keys in a URL's query, and leave every other character as it was written."""

    def masked(pair: re.Match[str]) -> str:
        is_key = holds_key(unquote_plus(pair[1]), unquote_plus(pair[2]))
        return f"{pair[1]}={MASK}" if is_key else pair[0]

    address, separator, query = url.partition("?")
    return address + separator + _QUERY_PAIR.sub(masked, query)
