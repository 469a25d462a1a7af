"""Put real keys in place of their placeholders, and keep them out of what comes back."""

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
    """None for HTTPS on any port, or plain HTTP to this machine."""


def placeholder_for(name: str) -> str:
    return f"spec27-placeholder-{name}"


class Substitution:
    """For one request to the keys' own host. The body is left alone: a model could recite it."""

    def __init__(self, keys: list[Key]) -> None:
        # The longest first, since one placeholder may begin another.
        self._keys = sorted(keys, key=lambda key: -len(key.placeholder))
        self._forms = {form.encode() for key in keys for form in _forms(key.value)}
        self._held = b""

    def in_target(self, target: bytes) -> bytes:
        for key in self._keys:
            target = target.replace(key.placeholder.encode(), quote(key.value, ":").encode())
        return target

    def in_headers(self, headers: Headers) -> Headers:
        """Also asks for an answer that is not compressed, so that a key in it can be found."""
        unwanted = (b"accept-encoding", b"sec-websocket-extensions")
        kept = [pair for pair in headers if pair[0].lower() not in unwanted]
        filled = [
            (name, value if name.lower() == b"host" else self._fill(value)) for name, value in kept
        ]
        return [*filled, (b"Accept-Encoding", b"identity")]

    def _fill(self, value: bytes) -> bytes:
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
        """The length stays the same, so that Content-Length and WebSocket frames stay true."""
        for form in sorted(self._forms, key=len, reverse=True):
            data = data.replace(form, b"*" * len(form))
        return data

    def conceal_stream(self, piece: bytes, *, last: bool = False) -> bytes:
        """An end that may be the start of a key is held back until the next piece."""
        data = self.conceal(self._held + piece)
        end = len(data)
        for start in () if last else range(max(0, end - max(map(len, self._forms))), end):
            if any(form.startswith(data[start:]) for form in self._forms):
                end = start
                break
        self._held = data[end:]
        return data[:end]


def _forms(value: str) -> set[str]:
    """A key as a server is likely to echo it."""
    in_json = json.dumps(value)[1:-1]
    return {value, in_json, in_json.replace("/", "\\/"), quote(value, ":"), quote(value, "")}
