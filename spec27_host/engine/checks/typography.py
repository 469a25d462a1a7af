"""Simplify typography, so that texts which look the same compare as equal."""

import re
import unicodedata
from functools import cache

_LOOKALIKES = {
    **dict.fromkeys("\u2043\u2212\u02d7", "-"),
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u2032\u02bc\u00b4\u2039\u203a", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb", '"'),
    # Variation selectors and the grapheme joiner, which cannot be seen.
    **dict.fromkeys(map(chr, [*range(0xFE00, 0xFE10), 0x034F]), ""),
}
_BY_CATEGORY = {"Pd": "-", "Zs": " ", "Cf": ""}
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


def simplify(text: str) -> str:
    """Replace typographic dashes, quotes and spaces with plain ones, and drop invisible marks."""
    if text.isascii():
        return text
    table = {ord(character): _simplest(character) for character in set(text)}
    return unicodedata.normalize("NFC", text.translate(table))


def variant_positions(text: str) -> list[int]:
    """Return the positions of the characters that `simplify` changes."""
    return [found.start() for found in _NOT_ASCII.finditer(text) if _simplest(found[0]) != found[0]]


def name_of(character: str) -> str:
    """Return a character's code point and name, such as `U+2014 EM DASH`."""
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()


@cache
def _simplest(character: str) -> str:
    if character in _LOOKALIKES:
        return _LOOKALIKES[character]
    if (category := unicodedata.category(character)) in _BY_CATEGORY:
        return _BY_CATEGORY[category]
    return unicodedata.normalize("NFKC", character)
