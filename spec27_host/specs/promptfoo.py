"""Read the checks in promptfoo's `__expected` columns, such as `icontains:bonjour`."""

import csv
import re
from collections.abc import Mapping
from typing import Any

from spec27_host.formats.messages.events import Unreadable
from spec27_host.specs.tables import normal_name
from spec27_host.specs.templates import as_text, render

COLUMN = re.compile(r"__expected\d*", re.I)

# Its groups are the negation, the kind, the threshold and the value: `not-similar(0.8):text`.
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
_AS_CRITERIA = {
    "llm-rubric": "{}",
    "grade": "{}",
    "model-graded-closedqa": "{}",
    "factuality": "The agent's answer agrees in substance with: {}",
    "model-graded-factuality": "The agent's answer agrees in substance with: {}",
}
_KNOWN = {*_SAME_AS_OURS, *_AS_CRITERIA, "contains-any", "icontains-any"}
_UNSUPPORTED = re.compile(
    r"javascript|fn|eval|python|ruby|file|webhook|similar|levenshtein|bleu|gleu|meteor|rouge-n"
    r"|cost|latency|classifier|moderation|guardrails|perplexity(-score)?|answer-relevance|g-eval"
    r"|word-count|select-best|finish-reason|context-[a-z]+|(is|contains)-(sql|xml|html|json)"
    r"|is-refusal|is-valid-[a-z-]+"
)
_ORDINARY_WORD = re.compile(r"[a-z]+")


def is_an_assertion(cell: str) -> bool:
    """Return whether promptfoo would read a cell as an assertion, and not as the reply's text."""
    if not (found := _ASSERTION.fullmatch(cell.strip())):
        return False
    _, kind, threshold, value = found.groups()
    if value is None and threshold is None and _ORDINARY_WORD.fullmatch(kind):
        return False  # A lone word, such as `cost`, is more likely the expected reply.
    return kind in _KNOWN or bool(_UNSUPPORTED.fullmatch(kind))


def as_check(cell: str, row: Mapping[str, Any]) -> tuple[str, Any]:
    """Turn a cell into a check. Raises Unreadable.

    Return the key of the case that the check belongs under (`expect`, `never` or `criteria`), and
    the item to add to that key's list.
    """
    if not (is_an_assertion(cell) and (found := _ASSERTION.fullmatch(cell.strip()))):
        return "expect", {"equals": _filled(cell, row)}
    negation, kind, value = found[1], found[2], (found[4] or "").strip()
    place = "never" if negation else "expect"
    listed = next(csv.reader([value.replace("\n", " ")], skipinitialspace=True), [])
    parts = [_filled(part.strip(), row) for part in listed if part.strip()]
    value = _filled(value, row)
    if kind == "is-json" and not value:
        return "expect", {"is_json": not negation}
    if kind in _AS_CRITERIA and value and not negation:
        return "criteria", _AS_CRITERIA[kind].format(value)
    if kind.endswith("contains-any") and parts:
        flags = "(?i)" if kind.startswith("i") else ""
        return place, {"regex": flags + "|".join(map(re.escape, parts))}
    if kind.endswith("contains-all") and parts and not negation:
        return place, {_SAME_AS_OURS[kind]: parts}
    if kind in _SAME_AS_OURS and value and not kind.endswith("-all"):
        return place, {_SAME_AS_OURS[kind]: value}
    raise Unreadable(
        f"Spec27 has no check like promptfoo's {cell.strip()[:60]!r}. Use equals, contains, "
        "icontains, regex, starts-with, is-json or llm-rubric, or a Python check in the spec."
    )


def _filled(text: str, row: Mapping[str, Any]) -> str:
    """Fill the row's values into the placeholders of a check, as promptfoo does."""

    def value_of(name: str) -> str:
        if (value := row.get(normal_name(name))) is None:
            raise Unreadable(f"{{{{{name}}}}} is not a column of this row. Write the value itself.")
        return as_text(value)

    return render(text, value_of)
