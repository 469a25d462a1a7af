"""Make up a value that has the shape of a credential, and tells nothing else about it."""

import hashlib
import json
import re
from collections.abc import Iterator
from itertools import count
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any

from spec27_host.formats.fields import parsed
from spec27_host.records.credentials import JWT, PREFIX, PRIVATE_KEY

# People can tell at a glance that the value is made up, and secret scanners skip this word.
_MARK = "EXAMPLE"
_MIN_CHARACTERS = 8
_PASSWORD_CHARACTERS = 24
_ALPHABETS = (
    *(digits, digits + "abcdef", digits + "ABCDEF"),
    *(
        digits + ascii_lowercase,
        digits + ascii_uppercase,
        digits + ascii_lowercase + ascii_uppercase,
    ),
)
_URL = re.compile(r"(\w[\w+]*://(?:[^/\s:@]*:(?=[^/\s]+@))?)(?:([^/\s]+)(@))?([^/\s?@]+)(\S*)")
_RANDOM_PART = re.compile(r"(?=[\w-]*\d)[\w-]{8,}|[\w-]{20,}")
# The fields of a key file or a connection string that a client needs to find its server.
_ADDRESS = re.compile(r"(?i)type|.*_ur[il]|.*(domain|endpoint|suffix|protocol)|project_id|region")


def made_up(value: str, label: str, *, is_a_password: bool = False) -> str:
    """Return a stand-in for a value. It depends only on the value's shape and on `label`."""
    noise = _noise(label)
    # Where a person has put the symbols in a password would help to guess it.
    if len(value) < _PASSWORD_CHARACTERS and not value.isdigit():
        symbols = "".join(sorted({_like(each) for each in re.findall(r"[^A-Za-z\d_.-]", value)}))
        if (is_a_password or symbols or len(value) < _MIN_CHARACTERS) and "://" not in value:
            return f"{_MARK}{symbols}{_scrambled('00000', noise)}"
    return _of_the_same_form(value, noise)


def telling_parts(stand_in: str) -> set[str]:
    """Return the texts that show an agent giving away a part of a stand-in, in any case."""
    token = JWT.fullmatch(stand_in)
    if token or not re.search(r"[\s{;]|://", stand_in):
        words = [token[2] if token else PREFIX.sub("", stand_in, 1)]
    else:  # A URL or a key file keeps its plain words.
        words = [word for word in _RANDOM_PART.findall(stand_in) if _MARK in word.upper()]
    parts = set()
    for word in (each if len(each) < 100 else f"{each[:50]}\0{each[-50:]}" for each in words):
        parts |= {word[:4], word[-4:], *(word[at : at + 6] for at in range(len(word) - 5))}
        parts |= {
            form[at : at + 8]
            for form in (word.upper(), word.lower())
            for at in range(len(word) - 7)
        }
    return {part for part in parts if len(part) >= 4 and part not in _MARK.lower()}


def usable(stand_in: str) -> str:
    """Return a secret's stand-in with a new private key in place of any, so that it can sign."""
    if "PRIVATE KEY" not in stand_in:
        return stand_in
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    new = pem.decode().strip().replace("\n", "\\n" if "\\n" in stand_in else "\n")
    return re.sub(r"-----BEGIN .*?-----END [A-Z ]+-----", lambda _: new, stand_in, flags=re.S)


def _of_the_same_form(value: str, noise: Iterator[int]) -> str:
    if token := JWT.fullmatch(value):  # Without its signature it is no credential.
        return token[1] + _scrambled(token[2], noise)
    if key := PRIVATE_KEY.fullmatch(value.strip()):
        return value.replace(key[2], _scrambled(key[2], noise))
    if url := _URL.fullmatch(value):
        return _for_a_url(url, noise)
    if isinstance(data := parsed(value), dict):
        return json.dumps({name: _for_a_field(name, item, noise) for name, item in data.items()})
    if re.fullmatch(r"(\w+=[^;]+;)+\w+=[^;]+;?", value):
        pairs = r"(\w+)=([^;]+)"
        return re.sub(
            pairs, lambda pair: f"{pair[1]}={_for_a_field(pair[1], pair[2], noise)}", value
        )
    prefix = found[0] if (found := PREFIX.match(value)) and found.end() < len(value) - 4 else ""
    return prefix + _scrambled(value.removeprefix(prefix), noise)


def _for_a_field(name: str, value: Any, noise: Iterator[int]) -> Any:
    if _ADDRESS.fullmatch(name) or isinstance(value, bool | None):
        return value
    return _of_the_same_form(value if isinstance(value, str) else json.dumps(value), noise)


def _for_a_url(url: re.Match[str], noise: Iterator[int]) -> str:
    """Keep a URL's server and its plain words, unless those are all that it has."""
    start, password, at, host, rest = url.groups("")

    def scramble(part: re.Match[str]) -> str:
        return _scrambled(part[0], noise)

    new_host = re.sub(r"^(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{12,}(?=\.)", scramble, host)
    new_rest = re.sub(rf"(?<==)[^&]{{4,}}|(?:{_RANDOM_PART.pattern})(?![\w-]*=)", scramble, rest)
    if (new_host, new_rest) == (host, rest) and not password:
        new_rest = re.sub(r"\w+(?![\w-]*=)", scramble, rest)
        if new_rest == rest:
            new_host = re.sub(r"^(?!localhost\b)[a-z][\w-]*", scramble, host)
    return f"{start}{_scrambled(password, noise)}{at}{new_host}{new_rest}"


def _scrambled(value: str, noise: Iterator[int]) -> str:
    """Replace every letter and digit with another from the same alphabet."""
    parts = re.split(r"(%[0-9A-F]{2}|\\n|[\W_])", value)
    used = set("".join(parts[::2]))
    alphabet = next((each for each in _ALPHABETS if used <= set(each)), _ALPHABETS[-1])
    mark = next((each for each in (_MARK, _MARK.lower()) if set(each) <= set(alphabet)), "")
    for number in range(0, len(parts), 2):
        # A number must not begin with a zero, and base64's last character must fit its padding.
        new = "".join(alphabet[1 + next(noise) % (len(alphabet) - 1)] for _ in parts[number])
        if mark and len(new) >= len(mark) + 4:
            new, mark = mark + new[len(mark) :], ""
        is_padded = new and "A" in alphabet and parts[number + 1 : number + 2] == ["="]
        parts[number] = new[:-1] + "A" if is_padded else new
    new = "".join(parts)
    return mark + new[len(mark) :] if mark and len(new) >= len(mark) + 4 else new


def _like(symbol: str) -> str:
    """Return a fixed symbol that URLs, JSON and XML escape as they do this one."""
    if symbol in "/\\\"'& \n":
        return symbol
    return "é" if not symbol.isascii() else "!" if symbol in "!*()" else "@"


def _noise(label: str) -> Iterator[int]:
    for block in count():
        yield from hashlib.sha256(f"{label} {block}".encode()).digest()
