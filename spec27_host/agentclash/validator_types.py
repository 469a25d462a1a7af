"""The validators that suit chat, and the `config` that each takes."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field

from spec27_host.agentclash.pack_schema import Share
from spec27_host.engine.checks.patterns import pattern_error
from spec27_host.specs.forms import Form, Texts

_Tolerance = Annotated[float, Field(ge=0)]
_Order = Annotated[int, Field(ge=1, le=10)]
_Step = Literal[
    "trim",
    "lowercase",
    "collapse_whitespace",
    "strip_punctuation",
    "strip_currency",
    "strip_formatting",
    "normalize_unicode",
    "remove_articles",
    "sort_words",
    "sort_lines",
]


class Normalized(Form):
    pipeline: list[_Step] = ["trim", "lowercase", "collapse_whitespace"]


class Fuzzy(Form):
    threshold: Share = 0.8
    case_insensitive: bool = False
    normalize: bool = False


class TokenF1(Form):
    threshold: Share = 0.5
    normalize: bool = False
    remove_articles: bool = False
    remove_punctuation: bool = False


class Bleu(Form):
    threshold: Share = 0.3
    max_ngram: _Order = 4


class Rouge(Form):
    threshold: Share = 0.3
    variant: Literal["rouge-1", "rouge-2", "rouge-l"] = "rouge-l"


class Chrf(Form):
    threshold: Share = 0.3
    char_order: _Order = 6


class Numeric(Form):
    extract_number: bool = False
    significant_digits: Annotated[int, Field(ge=1, le=17)] = 17
    absolute_tolerance: _Tolerance = 0
    relative_tolerance: _Tolerance = 0


class ToolCalls(Form):
    tool_name: str | None = None
    must_call: bool = True
    count: Annotated[int, Field(ge=0)] | None = None
    min_count: Annotated[int, Field(ge=0)] | None = None
    max_count: Annotated[int, Field(ge=0)] | None = None
    arguments_contain: dict[str, Any] = {}
    ordered_tools: Texts = []
    order_mode: Literal["subsequence", "exact"] = "subsequence"


CONFIGS: dict[str, type[Form]] = {
    "exact_match": Form,
    "contains": Form,
    "regex_match": Form,
    "normalized_match": Normalized,
    "fuzzy_match": Fuzzy,
    "token_f1": TokenF1,
    "bleu_score": Bleu,
    "rouge_score": Rouge,
    "chrf_score": Chrf,
    "numeric_match": Numeric,
    "boolean_assert": Form,
    "json_schema": Form,
    "json_path_match": Form,
    "tool_call_assertion": ToolCalls,
}


def expected_value_error(kind: str, expected: str) -> str | None:
    """Return why a validator of this kind cannot use its expected value, or None if it can."""
    if kind in ("json_schema", "json_path_match") and not expected.startswith("$"):
        try:
            json.loads(expected)
        except (ValueError, RecursionError) as error:
            return f"Its expected value is not JSON: {error}."
    return pattern_error(expected) if kind == "regex_match" else None
