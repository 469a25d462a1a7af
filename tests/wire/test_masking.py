import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spec27_host.records.masking import MaskedStream, Masker
from spec27_host.runtime.environment import keys_among
from support import ECHO, replies


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.lists(st.text("ab", min_size=4, max_size=7), max_size=3), st.lists(st.text("ab ")))
def test_a_stream_is_masked_as_the_whole_text_would_be(secrets, pieces):
    mask = Masker(secrets)
    stream = MaskedStream(mask)
    assert "".join(map(stream.feed, pieces)) + stream.feed("", last=True) == mask("".join(pieces))


@pytest.mark.parametrize("form", [str, repr, json.dumps, lambda text: quote(text, safe="")])
def test_a_secret_is_masked_as_code_prints_it(form):
    secret = 'pä/ss"wo\\rd'
    assert Masker([secret])(form(secret)).strip("'\"") == "***"


def test_a_short_secret_does_not_wreck_other_words():
    assert Masker(["ab"])("ab about") == "*** about"


def test_only_values_that_look_like_keys_are_secret():
    values = {
        "OPENAI_API_KEY": "plainwords",
        "THING": "sk-abcdef",
        "DATABASE_URL": "postgres://me:hunter22@db/shop",
        "MODEL": "gpt-4o-mini-2024-07-18",
        "MAX_TOKENS": "100000",
        "AUTH": "true",
    }
    assert keys_among(values) == ["plainwords", "sk-abcdef", "hunter22"]


@pytest.mark.parametrize(
    "name",
    [
        "APIKEY",
        "apiKey",
        "OPENAI_API_KEY2",
        "PGPASSWORD",
        "DB_PASS",
        "MYSQL_PWD",
        "AUTHORIZATION",
        "BASIC_AUTH",
        "AUTHTOKEN",
        "SECRETVALUE",
        "GPG_PASSPHRASE",
        "AWS_CREDENTIALS",
        "SESSION_COOKIE",
        "X_BASIC_AUTHENTICATION",
        "AUTHHEADER",
        "TOKENVALUE",
        "ACCESSKEYID",
        "DB_PWDPROD",
        "KEYSTORE_PIN",
    ],
)
def test_a_name_that_says_secret(name):
    assert keys_among({name: "plainwords"}) == ["plainwords"]


@pytest.mark.parametrize(
    "name",
    [
        "AUTHOR",
        "AUTHORITY",
        "KEYBOARD",
        "KEYWORDS",
        "MONKEY",
        "PASSENGER",
        "COMPASS",
        "TOKENIZER",
        "SECRETARY",
        "AUTH_MODE",
        "TOKEN_TYPE",
    ],
)
def test_a_name_that_only_holds_the_letters(name):
    assert keys_among({name: "Tolkien"}) == []


def test_keys_are_masked_even_in_a_dotenv_file_that_cannot_be_read_whole(host, write):
    write("NAME=café\n".encode() + b"OLD=caf\xe9\nAPI_KEY=plainwords\n", ".env")
    assert replies(host, write(ECHO), "plainwords") == ["***"]


def test_a_secret_in_a_regular_expression():
    assert Masker(["sk-live-ABC.123"])(r"never regex sk\-live\-ABC\.123") == "never regex ***"
