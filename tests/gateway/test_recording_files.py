"""The files of recordings: they give back their bytes, and read well in a diff."""

import difflib
import json
import struct
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_replay import files

from spec27_host import ConfigError
from spec27_host.formats import stream_pieces
from spec27_host.gateway.recordings import recording_file
from spec27_host.gateway.recordings.recording_file import Content
from spec27_host.gateway.recordings.shared_texts import share_texts
from spec27_host.records.traffic import Recorded

KEYS = st.sampled_from(["tools", "system", "$text", "$$shared", "$repeats", "role", "a"])
LONG = st.lists(st.sampled_from(["One thing. ", "x" * 170, "\n", "é and more ", '"']), max_size=30)
TEXT = st.text(max_size=5) | LONG.map("".join)
DATA = st.recursive(
    TEXT | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
EVENT = st.builds(dict, delta=st.text("aé\n", max_size=3), n=st.integers(0, 2))
STREAM = st.tuples(st.lists(EVENT, max_size=6), st.sampled_from(["data: %s\n\n", "%s\n"]))
BODY = st.one_of(
    st.binary(max_size=30),
    DATA.map(lambda value: json.dumps(value).encode()),
    STREAM.map(lambda s: "".join(s[1] % json.dumps(event) for event in s[0]).encode()),
)


def write(path, *pairs):
    exchanges = [
        Recorded(turn=n, method="POST", url="u", request=request, status=200, response=response)
        for n, (request, response) in enumerate(pairs)
    ]
    recording_file.write(path, Content(spec27_recording=2, exchanges=exchanges))
    return exchanges


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(BODY, max_size=4))
def test_recordings_give_back_their_bytes(tmp_path_factory, bodies):
    folder = tmp_path_factory.mktemp("tapes")
    written = {n: write(folder / f"{n}.json", *((b, b) for b in bodies[n:])) for n in range(2)}
    for _ in range(2):
        assert {n: recording_file.read(folder / f"{n}.json").exchanges for n in written} == written
        share_texts(folder)


def frame(payload):
    headers = b"\x0b:event-type\x07\x00\x11contentBlockDelta"
    start = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    start += struct.pack(">I", zlib.crc32(start)) + headers + payload
    return start + struct.pack(">I", zlib.crc32(start))


@pytest.mark.parametrize("framed", [b"event: a\r\ndata: %s\r\n\r\n".__mod__, frame])
def test_a_stream_is_stored_as_what_it_said(tmp_path, framed):
    words = [f"word{n % 7} " for n in range(300)]
    events = [{"delta": {"text": word}, "sequence_number": n} for n, word in enumerate(words)]
    body = b"".join(framed(json.dumps(event).encode()) for event in events)
    written = write(path := tmp_path / "one.json", (b"", body))
    assert recording_file.read(path).exchanges == written
    assert len(stream_pieces.split(body).encoded()) == 300
    lines = path.read_text().splitlines()
    assert len(lines) < 70 and "word0 word1 word2" in path.read_text()


PROMPT = " ".join(f"Rule {n} is to be kind to each customer of the shop." for n in range(60))
TOOLS = [{"name": f"tool_{n}", "description": "Does a thing. " * 30} for n in range(5)]


def record_six(folder, prompt):
    for case in range(6):
        pairs = []
        for turn in range(4):
            text = prompt.replace("Rule 30 ", f"You talk to customer {case}. Rule 30 ")
            asked = {"instructions": text, "tools": TOOLS, "input": f"{case} {turn}"}
            echo = asked | {"output": "x" * 3000, "vector": [0.123456] * 999}
            pairs.append((json.dumps(asked).encode(), json.dumps(echo).encode()))
        write(folder / f"{case}.json", *pairs)
    share_texts(folder)
    return [line for _, text in sorted(files(folder).items()) for line in text.splitlines()]


@pytest.mark.parametrize("prompt", [PROMPT, PROMPT.replace(". ", ".\n"), "Be kind to each guest."])
@pytest.mark.parametrize("word", ["Rule 0 is to be kind", "Rule 45 is to be kind"])
def test_one_word_of_a_prompt_changes_few_lines(tmp_path, prompt, word):
    word = word if word in prompt else "Be kind"
    before = record_six(tmp_path, prompt)
    after = record_six(tmp_path, prompt.replace(word, word.replace("kind", "gentle")))
    changed = [line for line in difflib.unified_diff(before, after, n=0) if line[0] in "+-"]
    assert 0 < len(changed) - 2 < 20
    assert sum("gentle" in line for line in after) == 1 and max(map(len, after)) < 200


def test_an_edited_or_missing_shared_text_is_refused(tmp_path):
    record_six(tmp_path, PROMPT)
    shared = tmp_path / "@shared.json"
    shared.write_text(shared.read_text().replace("Rule 7 ", "Rule seven "))
    for _ in range(2):
        with pytest.raises(ConfigError, match=r"@shared\.json beside it.*record that case again"):
            recording_file.read(tmp_path / "0.json")
        shared.unlink(missing_ok=True)
