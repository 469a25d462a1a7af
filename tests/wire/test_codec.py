"""The guest's msgpack, against msgspec's."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spec27._msgpack import pack, unpack, utf8

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
)
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))


@seeded
@given(values)
@pytest.mark.slow
def test_each_codec_reads_what_the_other_writes(value):
    assert repr(msgspec.msgpack.decode(pack(value))) == repr(value)
    assert repr(unpack(msgspec.msgpack.encode(value))) == repr(value)


@pytest.mark.parametrize("size", [0, 15, 16, 31, 32, 255, 256, 65535, 65536])
def test_every_width_of_length(size):
    for value in ("x" * size, b"x" * size, [0] * size, dict.fromkeys(map(str, range(size)))):
        assert msgspec.msgpack.decode(pack(value)) == value
        assert unpack(msgspec.msgpack.encode(value)) == value


@pytest.mark.slow
@seeded
@given(values, st.data())
def test_a_cut_value_is_refused(value, data):
    whole = msgspec.msgpack.encode(value)
    with pytest.raises(ValueError):
        unpack(whole[: data.draw(st.integers(0, len(whole) - 1))])


@seeded
@given(st.binary())
def test_noise_is_refused_or_read_as_msgspec_reads_it(data):
    try:
        value = unpack(data)
    except ValueError:
        return
    assert repr(value) == repr(msgspec.msgpack.decode(data))


@pytest.mark.parametrize("data", [b"\x91" * 5000 + b"\0", b"\xdd\xff\xff\xff\xff"])
def test_bombs_are_refused(data):
    with pytest.raises(ValueError):
        unpack(data)


def test_surrogates_are_joined_or_replaced():
    assert utf8("\ud83d\ude00 \ud83d").decode() == "😀 \ufffd"
