"""Framing, and a fuzzer for all that the host does with a sandbox's bytes."""

import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spec27._frames import MARKER, BadFrame, FrameReader, FrameTooLarge, frame
from spec27_host.records.conversation_log import ConversationLog
from spec27_host.records.entries import Answered
from spec27_host.records.masking import Masker
from spec27_host.records.transcript import Turn
from spec27_host.runtime.sessions import protocol
from spec27_host.runtime.sessions.exchange import Exchange


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.binary()), st.integers(1, 20))
def test_frames_survive_any_splitting(bodies, step):
    stream, reader, found = b"".join(map(frame, bodies)), FrameReader(), []
    for start in range(0, len(stream), step):
        reader.feed(stream[start : start + step])
        found += iter(reader.next, None)
    assert found == bodies


def test_a_length_is_refused_before_its_body_arrives():
    reader = FrameReader(limit=10)
    reader.feed(MARKER + (11).to_bytes(4, "big"))
    with pytest.raises(FrameTooLarge):
        reader.next()


def test_stray_text_is_refused_at_its_first_byte():
    reader = FrameReader()
    reader.feed(b"h")
    with pytest.raises(BadFrame):
        reader.next()


SAMPLES = [
    ["loaded"],
    ["piece", 0, "some"],
    ["reply", 0, "text é"],
    ["failed", 0, {"type": "E", "message": "m", "traceback": "t", "os_errors": [[13, "/x"]]}],
    ["learned", ["a.b"], ["X"], [], True],
    ["lookup", "localhost", "80"],
    ["paused"],
    ["readcontext"],
    ["reportstools"],
    ["outcome", "completed", None, [["a", "application/json", '{"a": [1]}'], ["b", "c", b"ext"]]],
    ["tool", "search", '{"q": "text"}', "null"],
    ["used", 1, 2, 0.5],
]


def _mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([0, 0, 1, 1, 3])):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.randrange(3)] = rng.choice(
            [rng.randbytes(rng.randrange(3)), b"\x91" * 3000, b"\xdd\xff\xff\xff\xff", b"\xd6\xff"]
        )
    return bytes(data)


def test_mutated_streams_raise_only_value_error():
    rng = random.Random(27)
    answered = refused = 0
    for _ in range(20_000):
        bodies = [_mutated(rng, msgspec.msgpack.encode(s)) for s in rng.choices(SAMPLES, k=2)]
        reader, exchange = (
            FrameReader(4096),
            Exchange(ConversationLog("id", Masker(["ext"]), has_listener=True), 1000),
        )
        exchange.begin_call()
        reader.feed(_mutated(rng, b"".join(map(frame, bodies))))
        try:
            for body in iter(reader.next, None):
                exchange.on_frame(protocol.decode(body))
        except ValueError:
            refused += 1
        reports = exchange.take_reports()
        turn = Turn(index=0, user="", reply=None, task=reports.task, steps=reports.tools())
        exchange.log.append(Answered(turn))
        msgspec.json.encode(exchange.log.transcript)
        answered += exchange.answer is not None
    assert min(answered, refused) > 500
