"""Find a value in a text however code has escaped or encoded it, and put another in its place."""

import json
import re
from base64 import b64encode
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from html import escape
from urllib.parse import quote, quote_plus

_SHORT_CHARACTERS = 4  # A shorter value is found only where it is a word of its own.
_ENCODED_CHARACTERS = 8  # The base64 of a shorter one would be found by chance.
_LONG_LINE_CHARACTERS = 16
# A word also begins after an escape, such as \n or %20.
_AS_A_WORD = r"(?:(?<!\w)|(?<=\\[nrt])|(?<=%[0-9A-F]{{2}})){}(?!\w)"
_PARTS_OF_A_URL = re.compile(r"\w[\w+]*://(?:[^/\s:@]*:([^/\s]{4,})@)?[^/\s]*(/[^?\s]{15,})?")


@lru_cache(maxsize=256)
def spellings(value: str) -> tuple[str, ...]:
    """Return the ways in which code is likely to write a value, or a telling part of it.

    Each position stands for the same way, whatever the value. It is empty if that does not apply.
    """
    raw = value.encode(errors="surrogateescape")
    value = raw.decode(errors="replace")
    in_json = [_in_json(value), json.dumps(value)[1:-1]]
    in_json += [in_json[1].replace("/", "\\/"), in_json[0].replace("&", "\\u0026")]
    nested = [*map(_in_json, in_json), *(_in_json(_in_json(each)) for each in in_json[:2])]
    # As Python's `quote` and `urlencode` write it, and JavaScript's `encodeURIComponent`.
    in_urls = (quote(raw, safe=""), quote(raw), quote_plus(raw), quote(raw, safe="!*'()"))
    escaped = (repr(value)[1:-1], re.escape(value), escape(value), escape(value, quote=False))
    url = _PARTS_OF_A_URL.match(value)
    lines = [line.strip() for line in value.splitlines() if len(line) >= _LONG_LINE_CHARACTERS]
    return (
        *(value, value.strip(), *in_json, *nested, *in_urls, *escaped),
        *_in_base64(raw),
        *(url.groups("") if url else ("", "")),
        *lines,
    )


def _in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _in_base64(raw: bytes) -> Iterator[str]:
    """Yield a value's own base64, and what it gives at each offset inside a longer text."""
    forms = [b64encode(raw)]
    for offset in range(3):
        start, end = (0, 2, 3)[offset], (offset + len(raw)) * 4 // 3
        forms.append(b64encode(bytes(offset) + raw)[start:end])
    for form in (each.decode() if len(raw) >= _ENCODED_CHARACTERS else "" for each in forms):
        yield from (form, form.replace("+", "-").replace("/", "_"))


def respelled(old: str, new: str) -> dict[str, str]:
    """Map each spelling of one value to the same spelling of another."""
    pairs = zip(spellings(old), spellings(new), strict=False)
    return {ours: theirs or new for ours, theirs in reversed([*pairs]) if ours.strip()}


class Swap:
    """A function that replaces texts in one pass, the longest first.

    Those among `words` are replaced only where they are not part of a longer word.
    """

    def __init__(self, replacements: Mapping[str, str], words: Collection[str] = ()) -> None:
        self.texts = sorted(replacements, key=len, reverse=True)
        self._replacements = replacements
        self._words = words

    def __call__(self, text: str) -> str:
        pattern = self.pattern_for(text)
        return pattern.sub(lambda found: self._replacements[found[0]], text) if pattern else text

    def pattern_for(self, text: str) -> re.Pattern[str] | None:
        """Return a pattern for whatever may be in a text, or None if nothing is."""
        # Plain searches are far quicker than one pattern with many branches.
        present = [each for each in self.texts if each in text]
        return re.compile("|".join(map(self._branch, present))) if present else None

    def _branch(self, text: str) -> str:
        is_a_word = len(text) < _SHORT_CHARACTERS or text in self._words
        return _AS_A_WORD.format(re.escape(text)) if is_a_word else re.escape(text)
