"""Replace placeholders with real keys in a request, and mask those keys in the response."""

import base64
import binascii
import json
from typing import NamedTuple
from urllib.parse import quote

Headers = list[tuple[bytes, bytes]]


class Key(NamedTuple):
    """A secret that the agent knows only by its placeholder."""

    placeholder: str
    value: str
    host: str
    port: int | None
    """None allows HTTPS on any port, and plain HTTP to this machine."""


def placeholder_for(name: str) -> str:
    return f"spec27-placeholder-{name}"


class Substitution:
    """Fills in the keys for one request to their host, and masks them in its response.

    The request's body is left alone, because a model could repeat a key that it found there.
    """

    def __init__(self, keys: list[Key]) -> None:
        # The longest first, since one placeholder may begin another.
        self._keys = sorted(keys, key=lambda key: -len(key.placeholder))
        self._forms = {form.encode() for key in keys for form in _forms(key.value)}
        self._held = b""

    def in_target(self, target: bytes) -> bytes:
        """Return the request's path and query with the keys filled in."""
        for key in self._keys:
            target = target.replace(key.placeholder.encode(), quote(key.value, ":").encode())
        return target

    def in_headers(self, headers: Headers) -> Headers:
        """Return the request's headers with the keys filled in.

        They also ask for an uncompressed response, so that a key in it can be found.
        """
        unwanted = (b"accept-encoding", b"sec-websocket-extensions")
        kept = [pair for pair in headers if pair[0].lower() not in unwanted]
        filled = [
            (name, value if name.lower() == b"host" else self._fill(value)) for name, value in kept
        ]
        return [*filled, (b"Accept-Encoding", b"identity")]

    def _fill(self, value: bytes) -> bytes:
        """Fill the keys into one header's value, also inside a base64 Basic login."""
        if value[:6].lower() == b"basic ":
            try:
                login = base64.b64decode(value[6:], validate=True)
            except binascii.Error:
                return self._replace(value)
            if (filled := self._replace(login)) != login:
                self._forms.add(base64.b64encode(filled))
                return value[:6] + base64.b64encode(filled)
        return self._replace(value)

    def _replace(self, text: bytes) -> bytes:
        for key in self._keys:
            text = text.replace(key.placeholder.encode(), key.value.encode())
        return text

    def conceal(self, data: bytes) -> bytes:
        """Replace each key with as many asterisks, so that lengths and frame sizes stay true."""
        for form in sorted(self._forms, key=len, reverse=True):
            data = data.replace(form, b"*" * len(form))
        return data

    def conceal_stream(self, piece: bytes, *, last: bool = False) -> bytes:
        """Mask the keys in the next piece of a stream.

        Trailing bytes that may be the start of a key are held back until the next piece.
        """
        data = self.conceal(self._held + piece)
        end = len(data) if last else self._start_of_partial_key(data)
        self._held = data[end:]
        return data[:end]

    def _start_of_partial_key(self, data: bytes) -> int:
        """Return where an unfinished key may begin at the end of `data`, or else its length."""
        longest = max(map(len, self._forms))
        for start in range(max(0, len(data) - longest), len(data)):
            if any(form.startswith(data[start:]) for form in self._forms):
                return start
        return len(data)


def _forms(value: str) -> set[str]:
    """Return the encodings in which a server is likely to echo a key."""
    in_json = json.dumps(value)[1:-1]
    return {value, in_json, in_json.replace("/", "\\/"), quote(value, ":"), quote(value, "")}
