"""Store a conversation's responses with it, for an agent that is edited later."""

import hashlib

import msgspec
from msgspec.structs import replace

from spec27_host.gateway.recordings.tape import Tape
from spec27_host.records.traffic import Recorded, StandIn

MAX_STORED_BYTES = 8 * 2**20
"""The limit on one conversation's stored responses, before compression."""


class StoredTraffic(msgspec.Struct):
    """The responses that the store keeps with a conversation, so that it can be reopened."""

    answers: list[Recorded]
    obstacle: str | None = None
    """Why the conversation cannot be rewound safely. The requests that show it are not stored."""
    stand_ins: list[StandIn] = []


def as_stored(tape: Tape, exchanges: list[Recorded]) -> list[Recorded]:
    """Return the exchanges in the form that is stored with a conversation, without secrets.

    A request is kept only as a hash, because each prompt repeats the one before.
    """
    room, stored = MAX_STORED_BYTES, []
    for each in exchanges:
        if len(each.response) > room:
            each = replace(each, response=b"", outcome="too large")
        room -= len(each.response)
        stored.append(replace(each, request=b"", request_headers=[], order=None))
    tape.stand_ins.cover(stored, lambda _: False)
    return [
        replace(tape.for_storage(answer), request=digest_of_request(tape, each))
        for answer, each in zip(stored, exchanges, strict=True)
    ]


def pack(stored: StoredTraffic) -> bytes:
    from zstandard import compress

    return compress(msgspec.msgpack.encode(stored))


def unpack(packed: bytes) -> StoredTraffic:
    from zstandard import decompress

    return msgspec.msgpack.decode(decompress(packed), type=StoredTraffic)


def digest_of_request(tape: Tape, exchange: Recorded) -> bytes:
    return hashlib.sha256(tape.describe_loosely(exchange).encode(errors="replace")).digest()
