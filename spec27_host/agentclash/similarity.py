"""Normalise texts, and measure how much two of them overlap."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

DEFAULT_STEPS = ("trim", "lowercase", "collapse_whitespace")


def _without(category: str) -> Callable[[str], str]:
    """Return a function that removes the characters of a Unicode category."""
    return lambda text: "".join(c for c in text if not unicodedata.category(c).startswith(category))


STEPS: dict[str, Callable[[str], str]] = {
    "trim": str.strip,
    "lowercase": str.lower,
    "collapse_whitespace": lambda text: re.sub(r"\s+", " ", text),
    "strip_punctuation": _without("P"),
    "strip_currency": _without("Sc"),
    "strip_formatting": lambda text: re.sub(r"[*_`~#]|(?<=\d),(?=\d)", "", text),
    "normalize_unicode": lambda text: unicodedata.normalize("NFKC", text),
    "remove_articles": lambda text: re.sub(r"(?i)\b(an?|the)\b ?", "", text),
    "sort_words": lambda text: " ".join(sorted(text.split())),
    "sort_lines": lambda text: "\n".join(sorted(text.splitlines())),
}


def normalize(text: str, steps: Iterable[str]) -> str:
    """Apply the named steps of AgentClash's normalization to a text, in order."""
    for step in steps:
        text = STEPS[step](text)
    return text


def _ngrams(items: Sequence[str], size: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(items[start:] for start in range(size)), strict=False))


def overlap(found: Sequence[str], wanted: Sequence[str], size: int = 1) -> tuple[float, float]:
    """Return the precision and the recall of the n-grams of this size."""
    found_ngrams, wanted_ngrams = _ngrams(found, size), _ngrams(wanted, size)
    shared = (found_ngrams & wanted_ngrams).total()
    if not shared:
        return 0.0, 0.0
    return shared / found_ngrams.total(), shared / wanted_ngrams.total()


def f_score(precision: float, recall: float, beta: float = 1) -> float:
    if not precision:
        return 0.0
    return (1 + beta**2) * precision * recall / (beta**2 * precision + recall)
