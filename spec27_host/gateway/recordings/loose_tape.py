"""Store a conversation's responses, and replay them to an agent that has since been edited."""

import hashlib
from collections.abc import Callable
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from spec27_host.gateway.recordings.tape import Tape
from spec27_host.records.traffic import Recorded

MAX_STORED_BYTES = 8 * 2**20
"""The limit on one conversation's stored responses, before compression."""


class StoredTraffic(msgspec.Struct):
    """The responses that the store keeps with a conversation, so that it can be reopened."""

    answers: list[Recorded]
    obstacle: str | None = None
    """Why the conversation cannot be rewound safely. The requests that show it are not stored."""


def as_stored(tape: Tape, exchanges: list[Recorded]) -> list[Recorded]:
    """Return the exchanges in the form that is stored with a conversation, without secrets.

    A request is kept only as a hash, because each prompt repeats the one before.
    """
    room, stored = MAX_STORED_BYTES, []
    for each in exchanges:
        if len(each.response) > room:
            each = replace(each, response=b"", outcome="too large")
        room -= len(each.response)
        answer = tape.normalise(replace(each, request=b"", request_headers=[]))
        stored.append(replace(answer, request=_digest(tape, each)))
    return stored


def pack(stored: StoredTraffic) -> bytes:
    from zstandard import compress

    return compress(msgspec.msgpack.encode(stored))


def unpack(packed: bytes) -> StoredTraffic:
    from zstandard import decompress

    return msgspec.msgpack.decode(decompress(packed), type=StoredTraffic)


def _digest(tape: Tape, exchange: Recorded) -> bytes:
    return hashlib.sha256(tape.describe(exchange).encode(errors="replace")).digest()


class LooseTape:
    """Replays stored responses to an edited agent, whose requests may have changed.

    A request gets the response to an identical request. Failing that, it gets the next response
    that the same host gave in the same turn, preferably for the same path.

    `exchanges` come from `as_stored`. `tape` is an empty tape of the new conversation, which is
    used to normalise requests. `turn` returns the current turn.
    """

    def __init__(self, exchanges: list[Recorded], tape: Tape, turn: Callable[[], int]) -> None:
        self.differing = 0
        """How many requests got the response to a different request."""
        self._unused = exchanges.copy()
        self._tape = tape
        self._turn = turn

    def take(self, request: Recorded, *, exactly: bool = False) -> Recorded | None:
        """Use up and return the best response. With `exactly`, only an identical request counts."""
        digest, turn = _digest(self._tape, request), self._turn()
        url = urlsplit(self._tape.normalise(replace(request, request=b"")).url)
        matches = [each for each in self._unused if each.request == digest]
        is_http = request.method not in ("LOOKUP", "CONNECT", "TUNNEL")
        if not matches and is_http and not exactly:
            same_turn = [e for e in self._unused if (e.turn, e.method) == (turn, request.method)]
            same_host = [each for each in same_turn if urlsplit(each.url)[:2] == url[:2]]
            same_path = [each for each in same_host if urlsplit(each.url).path == url.path]
            matches = same_path or same_host
            if matches:
                self.differing += 1
        if not matches or matches[0].outcome == "too large":
            return None
        self._unused.remove(matches[0])
        return self._tape.for_this_conversation(matches[0])

    def has_port(self, port: int) -> bool:
        return bool(self._unused)

    def unused(self) -> list[Recorded]:
        return []  # An edited agent may make fewer requests, which is no error.

    def explain_miss(self, request: Recorded) -> tuple[str, str]:
        what = self._tape.describe(request).partition("\n")[0][:200]
        return f"No answer is stored for its request {what}.", ""
