"""Read the values that an agent reported as their Python repr, since they have no JSON form."""

import re
from contextlib import suppress
from typing import Any

_DECIMAL = re.compile(r"Decimal\('([-+.\dE]+)'\)")
_TEXT = re.compile(r"(?:\w*Path|UUID|\w*Url|URL)\('([^'\\]*)'\)|b'([^'\\]*)'")
_DATE = re.compile(r"datetime\.date\((\d{4}), (\d\d?), (\d\d?)\)")
# A class's name with its fields, or Python's default: <shop.Order object at 0x7f…>.
_OBJECT = re.compile(
    r"(?:(?:\w+\.)*[A-Z][A-Z\d]*[a-z]\w*|datetime\.\w+|namespace|frozenset|deque|array)\(.*\)"
    r"|<[^<>]* at 0x[\da-f]+>",
    re.S,
)


def value_of(text: str) -> Any:
    """Return the text or number that a repr stands for. Any other text is returned as it is."""
    if number := _DECIMAL.fullmatch(text):
        with suppress(ValueError):
            return int(number[1]) if number[1].lstrip("-").isdigit() else float(number[1])
    if quoted := _TEXT.fullmatch(text):
        return quoted[1] or quoted[2] or ""
    if date := _DATE.fullmatch(text):
        return f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}"
    return text


def is_opaque(text: str, wanted: Any) -> bool:
    """Whether the text is the repr of an object that cannot be compared with `wanted`."""
    if isinstance(wanted, dict | list) and text.endswith((")", ">", "}")):
        return True
    return value_of(text) == text and bool(_OBJECT.fullmatch(text))
