"""Find the credentials that the host was never told of: by name, by place and by shape."""

import html
import json
import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple
from urllib.parse import unquote, unquote_plus

from spec27_host.records.spellings import spellings

Kind = Literal["secret", "password", "key", "token", "cookie", "signature", "parameter"]
"""A `secret` is one that the host was told of. A `parameter` is a random text under a name such as
`key`, which may be a credential or may only pick a record."""


class Credential(NamedTuple):
    value: str
    kind: Kind

    @property
    def is_a_word(self) -> bool:
        """Whether ordinary text may have the value as part of a longer word or number."""
        is_plain = self.value.isalpha() or self.value.isdigit()
        return self.kind != "secret" and is_plain and len(self.value) < 12


JWT = re.compile(r"(eyJ[\w-]{8,}={0,2}\.[\w-]{2,}={0,2}\.)([\w-]{8,}={0,2})", re.A)
PRIVATE_KEY = re.compile(
    r"(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----)([\w+/=\s:,]{32,})(-----END [A-Z ]+-----)"
)
PREFIX = re.compile(
    r"sk-(?:ant-\w+-|proj-|or-v1-|svcacct-)?|[rs]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_"
    r"|gl(?:pat|dt|rt)-|xox[a-z]-|xapp-|AKIA|ASIA|AIza|ya29\.|GOCSPX-|hf_|gsk_|xai-|pplx-|npm_|SG\."
    r"|pypi-|shpat_|lsv2_|tvly-|sq0csp-"
)
"""How the keys of well-known services begin."""

# Each shape has a mark, a plain text that is much quicker to search for. Group 1 is the value.
_SHAPES: list[tuple[Kind, str, re.Pattern[str]]] = [
    ("token", "eyJ", re.compile(f"({JWT.pattern})", re.A)),
    ("key", "PRIVATE KEY", re.compile(f"({PRIVATE_KEY.pattern})")),
    ("password", "@", re.compile(r"""://[^/\s:@"'<>]*:([^/\s"'<>\\]+)@[\w\[]""")),
    ("token", "Bearer ", re.compile(r"Bearer ((?=[\w.~+/-]*[\d_.-])[\w.~+/-]{11,}\w=*)")),
    ("token", "hooks.slack.com", re.compile(r"hooks\.slack\.com/\w+/(?:\w+/){2,3}(\w{16,})")),
    ("token", "/api/webhooks/", re.compile(r"/api/webhooks/\d+/([\w-]{30,})")),
    ("token", "/bot", re.compile(r"/bot(\d{6,}:[\w-]{30,})")),
]
_WITH_A_PREFIX = re.compile(rf"(?:{PREFIX.pattern})(?=[\w.-]*[A-Z\d])[\w-][\w.-]{{14,}}\w", re.A)
_BASIC = re.compile(r"Basic ([A-Za-z0-9+/]{6,}={0,2})")

# How a name may end, and what then separates it from its value. It is matched in lower case.
_END_OF_A_NAME = re.compile(
    r"(?:key(?:_?id)?|token|secret|pass(?:word|wd|phrase)?|pwd|jwt|assertion|sig(?:nature)?|code"
    r"|credentials?|auth(?:orization)?|verifier|csrf|cookie|appid)"
    r"""(?:(?=["']? ?[:=>]|"\r\n|" [vc]|", ?"value"| [\w:]+="[^<>]*>)|s(?=": ?\[))"""
)
_START_OF_A_NAME = re.compile(r"[\w-]*\Z", re.A)
_VALUE = re.compile(
    r"""(?:["']? ?[:=]\s?(?:\{\s*"value": ?)?|", ?"value": ?)"""
    r"""(?:"(?P<json>(?:[^"\\\n]|\\.)*)"|'(?P<quoted>[^'\n]*)')(?!, ?"logprob)"""
    r"""|": ?(?P<number>\d{4,})(?=\s*[,}])|": ?\[(?P<list>\s*"[^\]]*")\s*\]"""
    r"""|=(?P<form>[^\s&"'<>;,\\]*[^\s&"'<>;,\\.)\]}])"""
    r"""|(?: [\w:]+="[^<>"]*")*>(?:<!\[CDATA\[(?P<cdata>[^\n]+?)\]\]>|(?P<xml>[^<>\n]+))</"""
    r"""|" (?:value|content)="(?P<html>[^"]*)"|"\r\n\r\n(?P<part>[^\r\n]+)\r\n--"""
    r"""|: (?P<bare>(?=[^\s"',;\\]*\d)[^\s"',;\\{\[]{5,}[^\s"',;\\.)\]}])"""
)
_ALWAYS: dict[Kind, str] = {
    "password": r"pass(word|wd|phrase)|pwd|(^|_)pass",
    "key": r"secret|(api|secret|access|private|auth|account|shared|signing|encryption|license"
    r"|subscription|master|app|client|consumer|functions|service)_?key(_?id)?",
    "token": r"(access|refresh|id|identity|auth|session|bearer|security|api|bot|private|[cx]srf\w*)"
    r"_?token|jwt|assertion|code_verifier|csrf",
}
_NO_CREDENTIAL = re.compile(
    r"((page|next|continuation|sync|cursor|idempotency|request|partition|cache|routing|websocket"
    r"|public|publishable|stop|[be]os|pad|progress)_?(token|key)|(boarding|day|first|second)_pass"
    r"|oldpwd)$"
)
_PLACEHOLDER = re.compile(
    r"(?i)string|required|optional|none|null|undefined|true|false|redacted|hidden|changeme|dummy"
    r"|test|fake|empty|ollama|lm-?studio|not[-_ ]?(needed|required|set)|unused|placeholder|invalid"
    r"|missing|[x*.•]+|\*\*\*.*|<.*>|\[.*\]|[$%]?\{.*\}|\$[A-Z_]+|spec27-.*|your[-_ ].*"
    r"|([^\d]* )?(password|secret|key|token)( [^\d]*)?"
)
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16,}")
_A_SESSIONS_COOKIE = re.compile(r"(?i)sess|sid$|auth|token|[cx]srf|jwt|login")
_MIN_CHARACTERS = 4
_MAX_NAME_CHARACTERS = 60
_MAX_NESTING = 3


def found_in(text: str) -> list[Credential]:
    """Return the credentials in a URL, a body or any other text."""
    found: dict[str, Kind] = {}
    for _ in range(_MAX_NESTING):
        for value, kind in (*_by_shape(text), *_by_name(text)):
            if _is_a_value(value):
                found.setdefault(value, kind)
        if "\\" not in text:
            break
        text = _unescaped(text)  # JSON may be inside a string, as a tool's result is in a prompt.
    # Reading a value at the wrong depth cuts it short.
    ordered = sorted(found)
    cut = {a for a, b in pairwise(ordered) if b.startswith((f"{a}/", f'{a}"'))}
    return [Credential(value, kind) for value, kind in found.items() if value not in cut]


def in_headers(headers: Iterable[tuple[str, str]]) -> Iterator[Credential]:
    """Yield the credentials in a request's or a response's headers, whose names are lower case."""
    for name, value in headers:
        found: Iterable[Credential]
        if name.endswith("cookie"):
            found = _in_cookies(value.split(";")[: 1 if name == "set-cookie" else None])
        elif name.endswith("authorization"):
            found = _in_a_login(value)
        elif kind := _kind_of(name, value, is_in_a_url=True):
            found = [Credential(value, kind)]
        else:
            found = found_in(value) if len(value) > 16 and not name.startswith(_PLAIN) else ()
        yield from (each for each in found if _is_a_value(each.value))


_PLAIN = ("accept", "content-", "date", "host", "user-agent", "x-stainless-")


def basic_login(encoded: str) -> str | None:
    """Decode the `user:password` of Basic authentication, or return None if it is not that."""
    with suppress(ValueError):
        if ":" in (login := b64decode(encoded, validate=True).decode()) and login.isprintable():
            return login
    return None


def _in_a_login(value: str) -> list[Credential]:
    scheme, _, rest = value.rpartition(" ")
    if scheme.lower() == "basic" and (login := basic_login(rest)):
        user, _, password = login.partition(":")
        is_a_key = len(password) < _MIN_CHARACTERS  # Some services take a key as the user's name.
        return [Credential(user, "key") if is_a_key else Credential(password, "password")]
    if "," in value:  # A signed request, whose parts have names.
        return found_in(value)
    return [Credential(rest, "key" if PREFIX.match(rest) else "token")]


def _in_cookies(pairs: list[str]) -> Iterator[Credential]:
    for name, _, value in (pair.strip().partition("=") for pair in pairs):
        if _A_SESSIONS_COOKIE.search(name) or _is_like_a_token(value, 12):
            yield from (Credential(each, "cookie") for each in _url_decoded(value.strip('"')))


def _by_shape(text: str) -> Iterator[Credential]:
    for kind, mark, pattern in _SHAPES:
        for found in pattern.finditer(text) if mark in text else ():
            yield from (Credential(value, kind) for value in _url_decoded(found[1]))
    for found in _WITH_A_PREFIX.finditer(text):
        before = text[max(0, found.start() - 1) : found.start()]
        if not (before.isalnum() or before in ("_", "-")) and re.search(
            r"[A-Za-z\d]{12}", found[0]
        ):
            yield Credential(found[0], "key")
    for found in _BASIC.finditer(text) if "Basic " in text else ():
        if basic_login(found[1]):
            yield from (*_in_a_login(found[0]), Credential(found[1], "password"))


def _by_name(text: str) -> Iterator[Credential]:
    lower = text.replace("İ", "i").lower()  # That letter alone grows, and would move the others.
    for end in _END_OF_A_NAME.finditer(lower):
        if (given := _VALUE.match(text, end.end())) is None:
            continue
        start = _START_OF_A_NAME.search(text[max(0, end.end() - _MAX_NAME_CHARACTERS) : end.end()])
        assert start is not None
        # In code, as a traceback shows it, what follows a name and `=` is seldom the value itself.
        before = text[end.end() - len(start[0]) - 1] if given["form"] else "&"
        is_in_a_form = before in "?&;\"'" or end.end() == len(start[0])
        if not is_in_a_form and not re.fullmatch(r"[^(\[]*\d[^(\[]*", given["form"]):
            continue
        for value in _decoded(given):
            name = start[0].removesuffix("s") if given["list"] else start[0]
            kind = _kind_of(name, value, is_in_a_url=given.lastgroup == "form")
            # A number under any other name is an id or a count, as of tokens.
            if kind and (kind == "password" or not given["number"]):
                yield Credential(value, kind)


def _decoded(given: re.Match[str]) -> list[str]:
    written = given[given.lastgroup or 0]
    if given.lastgroup == "list":  # A model's list of tokens holds no credential.
        return [each for each in re.findall(r'"([^"\\]*)"', written) if _is_like_a_token(each, 16)]
    if given.lastgroup == "json":
        with suppress(ValueError):
            return [json.loads(f'"{written}"', strict=False).encode(errors="replace").decode()]
    if given.lastgroup in ("xml", "html") and written in spellings(plain := html.unescape(written)):
        return [plain]
    return _url_decoded(written) if given.lastgroup == "form" else [written]


def _url_decoded(written: str) -> list[str]:
    """Return the value that a URL's text stands for. Add the text too, if it is spelt oddly."""
    if "%" not in written:
        return [written]
    values = [unquote(written), unquote_plus(written)]
    return [value for value in values if written in spellings(value)][:1] or [written, values[0]]


def names_one(name: str) -> bool:
    """Whether a name says that its value may be a credential, however that value looks."""
    snake, kind = _classify(name)
    return kind is not None or bool(re.search("(^|_)(pin|otp|key|token|code)$", snake))


def _kind_of(name: str, value: str, *, is_in_a_url: bool) -> Kind | None:
    """Return the kind of credential that a named value is, or None if it is none."""
    name, kind = _classify(name)
    if kind is not None:
        return None if " " in value and kind == "token" else kind
    if name.endswith("token") or re.search("(^|_)(auth|authorization|credentials?)$", name):
        return "token" if _is_like_a_token(value, 8) else None
    # In JSON these mostly name other things, such as the signature of a model's thinking.
    if is_in_a_url and re.search("(^|_)sig(nature)?$", name):
        return "signature" if len(value) >= 8 and " " not in value else None
    if is_in_a_url and re.search("(^|_)key$|^code$|^appid$", name):
        is_a_path = "/" in value or re.search(r"\.\w{2,4}$", value)
        return "parameter" if _RANDOM_RUN.search(value) and not is_a_path else None
    return None


@lru_cache(maxsize=1024)
def _classify(name: str) -> tuple[str, Kind | None]:
    """Return a name in snake case, and the kind that it gives any value. Ordinary ones are ""."""
    name = re.sub(r"(?<=[a-z\d])(?=[A-Z])|-", "_", name).lower()
    if _NO_CREDENTIAL.search(name):
        return "", None
    return name, next((k for k, ends in _ALWAYS.items() if re.search(f"({ends})$", name)), None)


def _is_like_a_token(value: str, least: int) -> bool:
    is_mixed = any(map(str.isdigit, value)) or len(value) >= 16
    return len(value) >= least and is_mixed and " " not in value and "://" not in value


def _is_a_value(value: str) -> bool:
    return len(value.strip()) >= _MIN_CHARACTERS and not _PLACEHOLDER.fullmatch(value)


def _unescaped(text: str) -> str:
    """Take one level of JSON's common escapes out of a text."""
    parts = text.split("\\\\")
    for old, new in (('\\"', '"'), ("\\/", "/"), ("\\n", "\n"), ("\\r", "\r"), ("\\u0026", "&")):
        parts = [part.replace(old, new) for part in parts]
    return "\\".join(parts)
