"""Keep secrets out of everything that is shown or stored."""

import json
import threading
from collections.abc import Callable, Iterable
from typing import Any

from spec27_host.records.credentials import Credential
from spec27_host.records.spellings import Swap, spellings

MASK = "***"
_MAX_DEPTH = 50


class Masker:
    """A function that replaces each secret in a text with ***. It is falsy if it has no secrets.

    A conversation's masker also learns the credentials that turn up in it, from any thread.
    """

    def __init__(self, secrets: Iterable[str], found: Iterable[Credential] = ()) -> None:
        self.credentials: list[Credential] = []
        """All that is masked, in the order in which it became known."""
        self._values: set[str] = set()
        self._swap = Swap({})
        self._in_json: list[bytes] = []
        self._lock = threading.Lock()
        self.learn([*(Credential(secret, "secret") for secret in secrets), *found])

    def learn(self, credentials: Iterable[Credential]) -> None:
        new = {each.value: each for each in credentials if each.value not in self._values}
        if not (new := {value: each for value, each in new.items() if value.strip()}):
            return
        with self._lock:
            forms = [form for value in new for form in spellings(value) if form.strip()]
            known = self.credentials + list(new.values())
            words = {each.value for each in known if each.is_a_word}
            self._swap = Swap(dict.fromkeys([*self._swap.texts, *forms], MASK), words)
            in_json = (json.dumps(form, ensure_ascii=False)[1:-1] for form in self._swap.texts)
            self._in_json = [form.encode(errors="replace") for form in in_json]
            self.credentials, self._values = known, self._values | new.keys()

    def __bool__(self) -> bool:
        return bool(self.credentials)

    def __call__(self, text: str) -> str:
        return self._swap(text) if self.credentials else text

    def may_be_in_json(self, text: bytes) -> bool:
        """Whether a secret may be in this JSON text. It is quick, since it parses nothing."""
        # A sandbox may have written any letter as an escape.
        is_escaped = bool(self) and b"\\" in text and (b"\\u" in text or b"\\/" in text)
        return is_escaped or any(form in text for form in self._in_json)

    def settled(self, text: str) -> int:
        """Return how many characters of this text can be masked now, whatever text follows it."""
        swap, end = self._swap, len(text)
        for form in swap.texts:
            start = text.find(form[0], max(0, len(text) - len(form) + 1))
            while 0 <= start < end and not form.startswith(text[start:]):
                start = text.find(form[0], start + 1)
            end = start if 0 <= start < end else end
        for match in pattern.finditer(text) if (pattern := swap.pattern_for(text)) else ():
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
