"""The validators that suit chat, each as the form of its `config` with its way to score."""

import json
import math
import operator
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from spec27_host.agentclash.pack_schema import Share
from spec27_host.agentclash.similarity import DEFAULT_STEPS, STEPS, f_score, normalize, overlap
from spec27_host.engine.checks.check import Undecided
from spec27_host.engine.checks.patterns import pattern_error
from spec27_host.engine.checks.values import NOT_JSON, parse_json
from spec27_host.specs.forms import Form, Texts

_Tolerance = Annotated[float, Field(ge=0)]
_Order = Annotated[int, Field(ge=1, le=10)]
_Step: Any = Literal[tuple(STEPS)]
_NUMBER = re.compile(r"[-+]?(?:\d+(?:,\d{3})*(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?")
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "exists": lambda *_: True,
    "equals": lambda a, b: a == b and isinstance(a, bool) == isinstance(b, bool),
    "contains": operator.contains,
    "greater_than": operator.gt,
    "less_than": operator.lt,
}
_PATH_STEP = re.compile(r"""\.([^.\[*]+)|\[(\d+)\]|\[['"](.*?)['"]\]""")


class Config(Form):
    """The base of the types of validator. By itself it has no settings, and tests equality."""

    def score(self, found: str, wanted: str) -> float:
        """Return how well the text that was found meets the expected one, from 0 to 1."""
        return found == wanted


class Contains(Config):
    def score(self, found: str, wanted: str) -> float:
        return wanted in found


class Normalized(Config):
    pipeline: list[_Step] = [*DEFAULT_STEPS]

    def score(self, found: str, wanted: str) -> float:
        return normalize(found, self.pipeline) == normalize(wanted, self.pipeline)


class Fuzzy(Config):
    threshold: Share = 0.8
    case_insensitive: bool = False
    normalize: bool = False

    def score(self, found: str, wanted: str) -> float:
        """Return 1 minus the edit distance as a share of the two texts' total length."""
        from rapidfuzz.distance import Levenshtein

        steps = [*DEFAULT_STEPS] if self.normalize else []
        if self.case_insensitive:
            steps.append("lowercase")
        found, wanted = normalize(found, steps), normalize(wanted, steps)
        total = len(found) + len(wanted)
        return (total - Levenshtein.distance(found, wanted)) / total if total else 1.0


class TokenF1(Config):
    threshold: Share = 0.5
    normalize: bool = False
    remove_articles: bool = False
    remove_punctuation: bool = False

    def score(self, found: str, wanted: str) -> float:
        steps = [*DEFAULT_STEPS] if self.normalize else []
        if self.remove_punctuation:
            steps.append("strip_punctuation")
        if self.remove_articles:
            steps.append("remove_articles")
        return f_score(*overlap(normalize(found, steps).split(), normalize(wanted, steps).split()))


class Bleu(Config):
    threshold: Share = 0.3
    max_ngram: _Order = 4

    def score(self, found: str, wanted: str) -> float:
        """Return unsmoothed BLEU, over the n-gram sizes that both texts are long enough for."""
        found_words, wanted_words = found.lower().split(), wanted.lower().split()
        sizes = range(1, min(self.max_ngram, len(found_words), len(wanted_words)) + 1)
        precisions = [overlap(found_words, wanted_words, size)[0] for size in sizes]
        if not (precisions and all(precisions)):
            return 0.0
        brevity = min(0.0, 1 - len(wanted_words) / len(found_words))
        return math.exp(brevity + sum(map(math.log, precisions)) / len(precisions))


class Rouge(Config):
    threshold: Share = 0.3
    variant: Literal["rouge-1", "rouge-2", "rouge-l"] = "rouge-l"

    def score(self, found: str, wanted: str) -> float:
        found_words, wanted_words = found.lower().split(), wanted.lower().split()
        if self.variant != "rouge-l":
            return f_score(*overlap(found_words, wanted_words, int(self.variant[-1])))
        from rapidfuzz.distance import LCSseq

        shared = LCSseq.similarity(found_words, wanted_words)
        return f_score(shared / len(found_words), shared / len(wanted_words)) if shared else 0.0


class Chrf(Config):
    threshold: Share = 0.3
    char_order: _Order = 6

    def score(self, found: str, wanted: str) -> float:
        found, wanted = "".join(found.split()), "".join(wanted.split())
        sizes = range(1, min(self.char_order, len(wanted)) + 1)
        if not (pairs := [overlap(found, wanted, size) for size in sizes]):
            return 0.0
        precision, recall = (sum(values) / len(pairs) for values in zip(*pairs, strict=True))
        return f_score(precision, recall, beta=2)


class Numeric(Config):
    extract_number: bool = False
    significant_digits: Annotated[int, Field(ge=1, le=17)] = 17
    absolute_tolerance: _Tolerance = 0
    relative_tolerance: _Tolerance = 0

    def score(self, found: str, wanted: str) -> float:
        if (right := self._number(wanted)) is None:
            raise Undecided("Its expected value is not a number.")
        tolerance = max(self.absolute_tolerance, self.relative_tolerance * abs(right))
        left = self._number(found)
        return left is not None and abs(left - right) <= tolerance * (1 + 1e-9)

    def _number(self, text: str) -> float | None:
        match = _NUMBER.search(text) if self.extract_number else _NUMBER.fullmatch(text.strip())
        digits = self.significant_digits
        return float(f"{float(match[0].replace(',', '')):.{digits}g}") if match else None


class Boolean(Config):
    def score(self, found: str, wanted: str) -> float:
        if (wanted := wanted.strip().lower()) not in ("true", "false"):
            raise Undecided("Its expected value is neither true nor false.")
        return found.strip().lower() == wanted


class JsonSchema(Config):
    def score(self, found: str, wanted: str) -> float:
        from spec27_host.engine.checks.schemas import violation

        value = parse_json(found)
        return value is not NOT_JSON and violation(parse_json(wanted), value) is None


class JsonPath(Config):
    def score(self, found: str, wanted: str) -> float:
        try:
            rule = {"path": wanted} if wanted.startswith("$") else json.loads(wanted)
            compare = _COMPARISONS[
                rule.get("comparator", "equals" if "value" in rule else "exists")
            ]
            if _PATH_STEP.sub("", rule["path"]) != "$":
                raise ValueError
        except (ValueError, KeyError, AttributeError, TypeError):
            raise Undecided(
                "It expects a path such as $.a[0], alone or in JSON with a value and a "
                f"comparator of {', '.join(_COMPARISONS)}."
            ) from None
        try:
            value = json.loads(found)
            for name, index, quoted in _PATH_STEP.findall(rule["path"]):
                if isinstance(value, str):
                    return False
                value = value[int(index) if index else name or quoted]
            return compare(value, rule.get("value"))
        except (ValueError, LookupError, TypeError, RecursionError):
            return False


class ToolCalls(Config):
    tool_name: str | None = None
    must_call: bool = True
    count: Annotated[int, Field(ge=0)] | None = None
    min_count: Annotated[int, Field(ge=0)] | None = None
    max_count: Annotated[int, Field(ge=0)] | None = None
    arguments_contain: dict[str, Any] = {}
    ordered_tools: Texts = []
    order_mode: Literal["subsequence", "exact"] = "subsequence"

    def score(self, found: str, wanted: str) -> float:
        calls = json.loads(found)
        if self.ordered_tools and not self._is_in_order([call["name"] for call in calls]):
            return False
        count = sum(
            self.tool_name in (None, call["name"])
            and _has_arguments(call["arguments"], self.arguments_contain)
            for call in calls
        )
        if not self.must_call:
            return count == 0
        if self.count is not None:
            return count == self.count
        if self.max_count is not None:
            return (self.min_count or 0) <= count <= self.max_count
        return count >= (1 if self.min_count is None else self.min_count)

    def _is_in_order(self, names: list[str]) -> bool:
        """Whether the tools were called as `ordered_tools` says: exactly, or as a subsequence."""
        if self.order_mode == "exact":
            return names == self.ordered_tools
        remaining = iter(names)  # Each `in` consumes the names up to its match.
        return all(name in remaining for name in self.ordered_tools)


def _has_arguments(arguments: Any, wanted: dict[str, Any]) -> bool:
    if wanted and isinstance(arguments, str):
        arguments = parse_json(arguments)  # Models give arguments as JSON text.
    if wanted and not isinstance(arguments, dict):
        raise Undecided("A call was reported without its arguments as a JSON object.")
    return all(arguments.get(key) == value for key, value in wanted.items())


CONFIGS: dict[str, type[Config]] = {
    "exact_match": Config,
    "contains": Contains,
    "regex_match": Config,  # `ValidatorCheck` scores it, since a search must be awaited.
    "normalized_match": Normalized,
    "fuzzy_match": Fuzzy,
    "token_f1": TokenF1,
    "bleu_score": Bleu,
    "rouge_score": Rouge,
    "chrf_score": Chrf,
    "numeric_match": Numeric,
    "boolean_assert": Boolean,
    "json_schema": JsonSchema,
    "json_path_match": JsonPath,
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
