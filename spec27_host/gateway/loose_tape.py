"""The answers that are stored with a conversation, and their use for an agent that was edited."""

import hashlib
from collections.abc import Callable
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from spec27_host.gateway.tape import Tape
from spec27_host.records.traffic import Recorded

MAX_STORED_BYTES = 8 * 2**20
"""Of one conversation's answers, before they are compressed."""


class StoredTraffic(msgspec.Struct):
    answers: list[Recorded]
    obstacle: str | None = None
    """Why the requests, which are not stored, showed that it cannot be rewound safely."""


def as_stored(tape: Tape, exchanges: list[Recorded]) -> list[Recorded]:
    """With no secrets. A request is kept only as a hash, since each prompt repeats the last."""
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
    """Gives each request the answer to the same one, or else its turn's next from that place.

    `exchanges` are what `as_stored` gave. `tape` is an empty one, which knows the conversation.
    """

    def __init__(self, exchanges: list[Recorded], tape: Tape, turn: Callable[[], int]) -> None:
        self.differing = 0
        """How many requests got the answer to another."""
        self._unused = exchanges.copy()
        self._tape = tape
        self._turn = turn

    def take(self, request: Recorded, *, exactly: bool = False) -> Recorded | None:
        digest, turn = _digest(self._tape, request), self._turn()
        url = urlsplit(self._tape.normalise(replace(request, request=b"")).url)
        same = [each for each in self._unused if each.request == digest]
        is_http = request.method not in ("LOOKUP", "CONNECT", "TUNNEL")
        if not same and is_http and not exactly:
            own = [e for e in self._unused if (e.turn, e.method) == (turn, request.method)]
            of_the_host = [each for each in own if urlsplit(each.url)[:2] == url[:2]]
            same = [e for e in of_the_host if urlsplit(e.url).path == url.path] or of_the_host
            self.differing += bool(same)
        if not same or same[0].outcome == "too large":
            return None
        self._unused.remove(same[0])
        return self._tape.for_this_conversation(same[0])

    def has_port(self, port: int) -> bool:
        return bool(self._unused)

    def unused(self) -> list[Recorded]:
        return []  # An edited agent may need fewer.

    def explain_miss(self, request: Recorded) -> tuple[str, str]:
        what = self._tape.describe(request).partition("\n")[0][:200]
        return f"No answer is stored for its request {what}.", ""
