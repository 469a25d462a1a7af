"""Keep secrets out of everything that is shown or stored."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "***"
_SHORT_CHARACTERS = 4  # A shorter value is masked only where it is a word of its own.
_LONG_LINE_CHARACTERS = 16
_MAX_DEPTH = 50


class Masker:
    """A function that replaces each secret in a text with ***. It is falsy if it has no secrets."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {form for secret in secrets for form in _forms(secret) if form.strip()}
        self._forms = sorted(forms, key=len, reverse=True)
        patterns = [
            re.escape(form)
            if len(form) >= _SHORT_CHARACTERS
            else rf"(?<!\w){re.escape(form)}(?!\w)"
            for form in self._forms
        ]
        self._pattern = re.compile("|".join(patterns)) if patterns else None

    def __bool__(self) -> bool:
        return self._pattern is not None

    def __call__(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self._pattern else text

    def may_be_in_json(self, text: bytes) -> bool:
        """Whether a secret may be in this JSON text. It is quick, since it parses nothing."""
        forms = (json.dumps(form, ensure_ascii=False)[1:-1] for form in self._forms)
        # A sandbox may have written any letter as an escape.
        is_escaped = bool(self._forms) and (b"\\u" in text or b"\\/" in text)
        return is_escaped or any(form.encode(errors="replace") in text for form in forms)

    def settled(self, text: str) -> int:
        """Return how many characters of this text can be masked now, whatever text follows it."""
        if self._pattern is None:
            return len(text)
        end = len(text)
        for start in range(max(0, end - len(self._forms[0]) + 1), end):
            tail = text[start:]
            if any(form.startswith(tail) and form != tail for form in self._forms):
                end = start
                break
        for match in self._pattern.finditer(text):
            if match.start() < end < match.end():
                return match.start()
        return end


def mask_data(mask: Callable[[str], str], value: Any, depth: int = 0) -> Any:
    """Mask every key and value in JSON data. Raises RecursionError if it is nested too deep."""
    if depth > _MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return {mask(key): mask_data(mask, item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_data(mask, item, depth + 1) for item in value]
    masked = mask(str(value))  # A secret may be a number.
    return value if masked == str(value) else masked


def mask_bytes(mask: Callable[[str], str], data: bytes) -> bytes:
    return mask(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _forms(secret: str) -> set[str]:
    """Return the forms in which code is likely to print a secret: plain, escaped, or by line."""
    raw = secret.encode(errors="surrogateescape")
    secret = raw.decode(errors="replace")
    lines = [line.strip() for line in secret.splitlines() if len(line) >= _LONG_LINE_CHARACTERS]
    escaped = (repr(secret)[1:-1], json.dumps(secret)[1:-1], re.escape(secret))
    # As Python's `quote` and `urlencode` write it, and JavaScript's `encodeURIComponent`.
    in_urls = (quote(raw, safe=""), quote(raw), quote_plus(raw), quote(raw, safe="!*'()"))
    return {secret, secret.strip(), *escaped, *in_urls, *lines}


class MaskedStream:
    """Masks text that comes in pieces, holding back an end that may begin a secret."""

    def __init__(self, mask: Masker) -> None:
        self._mask = mask
        self._held = ""

    def feed(self, text: str, *, last: bool = False) -> str:
        text = self._held + text
        end = len(text) if last else self._mask.settled(text)
        self._held = text[end:]
        return self._mask(text[:end])
