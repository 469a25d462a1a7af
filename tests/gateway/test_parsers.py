"""The gateway's own parsers, against data that an agent or a server could make up."""

import json
import ssl
from contextlib import suppress

import providers
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spec27_host.gateway import reading, steps
from spec27_host.gateway.bodies import Budget
from spec27_host.gateway.exchange import Exchange
from spec27_host.gateway.hello import Hello, read_hello
from spec27_host.gateway.keys import Key, Substitution
from spec27_host.records.repeats import Expander, Shortener

quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)
LEAVES = (
    st.none() | st.booleans() | st.integers(-2, 2**70) | st.sampled_from(["", "x", "{", "tool_use"])
)
JSON = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["type", "id", "$repeats", "$continues", "text"]), inner, max_size=3
        )
    ),
    max_leaves=6,
)


def client_hello():
    context, sent = ssl.create_default_context(), ssl.MemoryBIO()
    context.set_alpn_protocols(["h2", "http/1.1"])
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="Shop.test").do_handshake()
    return sent.read()


HELLO = client_hello()


def test_a_hello_is_read_however_it_is_cut_up():
    expected, body = Hello("shop.test", [b"h2", b"http/1.1"]), HELLO[5:]
    assert read_hello(HELLO) == expected
    assert {read_hello(HELLO[:end]) for end in range(len(HELLO))} == {None}
    records = [body[start : start + 3] for start in range(0, len(body), 3)]
    assert read_hello(b"".join(HELLO[:3] + len(r).to_bytes(2) + r for r in records)) == expected


@quick
@given(
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), max_size=6),
    st.binary(max_size=20),
)
def test_a_damaged_hello_raises_only_value_error(changes, more):
    data = bytearray(HELLO + more)
    for position, value in changes:
        data[position] = value
    with suppress(ValueError):
        found = read_hello(bytes(data))
        assert found is None or found.server_name is None or found.server_name.isascii()


def places_in(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places_in(value[key])


APIS = {
    "/chat/completions": providers.chat,
    "/responses": providers.responses,
    "/messages": providers.messages,
    "/models/m:generateContent": providers.gemini,
}


@pytest.mark.parametrize("path", APIS)
@settings(quick, max_examples=100)
@given(stream=st.booleans(), data=st.data())
def test_any_part_of_a_models_exchange_may_have_any_shape(path, stream, data):
    result = {
        "type": "tool_result",
        "tool_use_id": "a",
        "content": "x",
        "functionResponse": {"name": "n"},
    }
    history = [
        {"role": "assistant", "type": "function_call", "call_id": "a", "tool_calls": [{"id": "a"}]}
    ]
    history.append(
        {"role": "tool", "type": "function_call_output", "content": [result], "parts": [result]}
    )
    request = {
        "model": "gpt-4o",
        "stream": stream,
        **dict.fromkeys(["messages", "input", "contents"], history),
    }
    both = json.loads(json.dumps([request, APIS[path](request, True)]))
    for _ in range(3):
        holder, key = data.draw(
            st.sampled_from([*places_in(both[0]), *places_in(both[1])] or [(both, 0)])
        )
        holder[key] = data.draw(JSON)
    exchange = Exchange("POST", f"http://m.test{path}", [], Budget(), kept_bytes=0)
    exchange.request.add(json.dumps(both[0]).encode())
    events = both[1] if stream else []
    text = "".join(f"data: {json.dumps(e)}\n\n" for e in events) or json.dumps(both[1])
    exchange.status = 200
    exchange.response.add(text.encode())
    exchange.end("complete")
    found = reading.read(exchange)
    assert len(steps.tool_steps([found, found])) == 2 * len(found.calls) and found.tokens >= 0


TEXTS = st.sampled_from(["a", "b" * 300, "c" * 1200, "c" * 1200 + "d" * 900, "c" * 700 + "e" * 700])
MESSAGES = st.lists(
    st.fixed_dictionaries({"content": TEXTS | st.lists(TEXTS, max_size=2)}) | JSON, max_size=6
)


@quick
@given(
    st.lists(
        st.fixed_dictionaries({"messages": MESSAGES, "system": TEXTS | JSON}) | JSON, max_size=5
    )
)
def test_shortened_requests_expand_to_themselves(requests):
    shorten, expand = Shortener().shorten, Expander().expand
    stored = json.loads(json.dumps(list(map(shorten, requests))))
    assert json.dumps(list(map(expand, stored))) == json.dumps(requests)


def test_a_history_in_one_growing_text_is_stored_once():
    shorten = Shortener().shorten
    lines = [f"Line {number} of the conversation so far. " * 5 for number in range(100)]
    stored = [shorten({"messages": [{"content": "".join(lines[:end])}]}) for end in range(100)]
    assert len(json.dumps(stored)) < 2 * len("".join(lines))


@quick
@given(
    st.lists(st.sampled_from([b"key-key-1", b"key-", b"k", b"ey-1", b"-1", b" "]), max_size=8),
    st.integers(1, 9),
)
def test_a_key_is_concealed_wherever_a_stream_is_cut(parts, size):
    whole, keys = b"".join(parts), Substitution([Key("p", "key-key-1", "h", None)])
    pieces = [
        keys.conceal_stream(whole[start : start + size]) for start in range(0, len(whole), size)
    ]
    assert b"".join(pieces) + keys.conceal_stream(b"", last=True) == whole.replace(
        b"key-key-1", b"*" * 9
    )
