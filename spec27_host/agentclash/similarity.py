"""How alike two texts are, from 0 to 1."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

DEFAULT_STEPS = ("trim", "lowercase", "collapse_whitespace")


def _without(category: str) -> Callable[[str], str]:
    """Return a function that removes the characters of a Unicode category."""
    return lambda text: "".join(c for c in text if not unicodedata.category(c).startswith(category))


_STEPS: dict[str, Callable[[str], str]] = {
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
        text = _STEPS[step](text)
    return text


def fuzzy(found: str, wanted: str) -> float:
    """Return 1 minus the edit distance as a share of the two texts' total length."""
    from rapidfuzz.distance import Levenshtein

    total = len(found) + len(wanted)
    return (total - Levenshtein.distance(found, wanted)) / total if total else 1.0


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


def rouge_l(found: list[str], wanted: list[str]) -> float:
    from rapidfuzz.distance import LCSseq

    shared = LCSseq.similarity(found, wanted)
    return f_score(shared / len(found), shared / len(wanted)) if shared else 0.0


def bleu(found: list[str], wanted: list[str], order: int) -> float:
    """Return unsmoothed BLEU, over the n-gram sizes that both texts are long enough to have."""
    sizes = range(1, min(order, len(found), len(wanted)) + 1)
    precisions = [overlap(found, wanted, size)[0] for size in sizes]
    if not (precisions and all(precisions)):
        return 0.0
    brevity = min(0.0, 1 - len(wanted) / len(found))
    return math.exp(brevity + sum(map(math.log, precisions)) / len(precisions))


def chrf(found: str, wanted: str, order: int) -> float:
    found, wanted = "".join(found.split()), "".join(wanted.split())
    pairs = [overlap(found, wanted, size) for size in range(1, min(order, len(wanted)) + 1)]
    if not pairs:
        return 0.0
    precision, recall = (sum(values) / len(pairs) for values in zip(*pairs, strict=True))
    return f_score(precision, recall, beta=2)
