"""The checks in promptfoo's `__expected` columns, such as `icontains:bonjour`."""

import re
from typing import Any

COLUMN = re.compile(r"__expected\d*")

_ASSERTION = re.compile(r"(not-)?([a-z][a-z-]*)(?:\(([\d.]+)\))?(?::(.*))?", re.S)
_SAME_AS_OURS = {
    "equals": "equals",
    "contains": "contains",
    "icontains": "icontains",
    "contains-all": "contains",
    "icontains-all": "icontains",
    "regex": "regex",
    "starts-with": "starts_with",
}
_JUDGED = {
    "llm-rubric": "{}",
    "grade": "{}",
    "model-graded-closedqa": "{}",
    "factuality": "The agent's answer agrees in substance with: {}",
    "model-graded-factuality": "The agent's answer agrees in substance with: {}",
}
_WITHOUT_A_MATCH = re.compile(
    r"javascript|fn|eval|python|ruby|file|webhook|similar|levenshtein|bleu|gleu|meteor|rouge-n"
    r"|cost|latency|classifier|moderation|guardrails|perplexity(-score)?|answer-relevance|g-eval"
    r"|word-count|select-best|finish-reason|context-[a-z]+|(is|contains)-(sql|xml|html|json)"
    r"|is-refusal|is-valid-[a-z-]+"
)
_ARE_WORDS_TOO = re.compile(r"[a-z]+")


class Unsupported(Exception):
    """The message names the assertion, and what to do."""


def is_an_assertion(cell: str) -> bool:
    """Whether promptfoo would take it for more than the text of the reply."""
    if not (found := _ASSERTION.fullmatch(cell.strip())):
        return False
    _, kind, threshold, value = found.groups()
    if value is None and threshold is None and _ARE_WORDS_TOO.fullmatch(kind):
        return False
    is_any = kind in ("contains-any", "icontains-any")
    return (
        is_any or kind in _SAME_AS_OURS or kind in _JUDGED or bool(_WITHOUT_A_MATCH.fullmatch(kind))
    )


def as_check(cell: str) -> tuple[str, Any]:
    """A key of a case, which is `expect`, `never` or `criteria`, and one item for its list."""
    if not (is_an_assertion(cell) and (found := _ASSERTION.fullmatch(cell.strip()))):
        return "expect", {"equals": cell}
    negation, kind, value = found[1], found[2], (found[4] or "").strip()
    place = "never" if negation else "expect"
    parts = [part.strip() for part in value.split(",") if part.strip()]
    if kind == "is-json" and not value:
        return "expect", {"is_json": not negation}
    if kind in _JUDGED and value and not negation:
        return "criteria", _JUDGED[kind].format(value)
    if kind.endswith("contains-any") and parts:
        flags = "(?i)" if kind.startswith("i") else ""
        return place, {"regex": flags + "|".join(map(re.escape, parts))}
    if kind.endswith("contains-all") and parts and not negation:
        return place, {_SAME_AS_OURS[kind]: parts}
    if kind in _SAME_AS_OURS and value and not kind.endswith("-all"):
        return place, {_SAME_AS_OURS[kind]: value}
    raise Unsupported(
        f"Spec27 has no check like promptfoo's {cell.strip()[:60]!r}. Use equals, contains, "
        "icontains, regex, starts-with, is-json or llm-rubric, or a Python check in the spec."
    )
