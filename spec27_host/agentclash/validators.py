"""A pack's validators. Each gives a score, and passes at its threshold or else at 1."""

import json
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

from anyio import to_thread
from msgspec.structs import replace

from spec27_host.agentclash import similarity
from spec27_host.agentclash.card import Validator
from spec27_host.agentclash.references import PackCheck, text_of
from spec27_host.agentclash.similarity import DEFAULT_STEPS, normalize
from spec27_host.engine.checks.check import Evidence, Needs, Undecided
from spec27_host.engine.checks.matching import parse_json
from spec27_host.engine.checks.patterns import search
from spec27_host.records.clipping import clip
from spec27_host.records.results import CheckResult

_NUMBER = re.compile(r"[-+]?(?:\d+(?:,\d{3})*(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?")
_MAX_INLINE_CHARACTERS = 5000  # Longer texts are compared in a thread.


class ValidatorCheck(PackCheck):
    """An advisory check that runs one of a pack's validators."""

    needs: Needs = "turns"

    def __init__(self, validator: Validator) -> None:
        super().__init__("validator", validator.key)
        self.validator = validator

    async def run(self, evidence: Evidence) -> CheckResult:
        validator = self.validator
        if unreadable := self._result_if_unreadable(validator, evidence):
            return unreadable
        found, wanted = (text_of(s, validator.evidence, evidence.turns) for s in validator.sources)
        try:
            evidence.require_unmasked(found)
            score, passed = await _score(validator, found, wanted)
        except Undecided as error:
            return replace(self.undecided, reason=str(error))
        against = f" against {clip(evidence.mask(wanted), 60)!r}" if wanted else ""
        reason = f"{validator.type} of {validator.sources[0]}{against}"
        return replace(self.undecided, passed=passed, score=round(score, 6), reason=reason)


async def _score(validator: Validator, found: str, wanted: str) -> tuple[float, bool]:
    """Return the validator's score, and whether that passes."""
    from spec27_host.agentclash.validator_types import CONFIGS

    config: Any = CONFIGS[validator.type].model_validate(validator.config)
    if validator.type == "regex_match":
        score = float(await search(found, wanted))
    elif len(found) + len(wanted) < _MAX_INLINE_CHARACTERS and validator.type != "json_schema":
        score = float(_SCORERS[validator.type](found, wanted, config))
    else:
        score = float(await to_thread.run_sync(_SCORERS[validator.type], found, wanted, config))
    return score, score >= getattr(config, "threshold", 1) - 1e-9


def _normalize_both(found: str, wanted: str, steps: list[str]) -> tuple[str, str]:
    return normalize(found, steps), normalize(wanted, steps)


def _fuzzy(found: str, wanted: str, config: Any) -> float:
    steps: list[str] = []
    if config.normalize:
        steps += DEFAULT_STEPS
    elif config.case_insensitive:
        steps.append("lowercase")
    return similarity.fuzzy(*_normalize_both(found, wanted, steps))


def _token_f1(found: str, wanted: str, config: Any) -> float:
    steps = [*DEFAULT_STEPS] if config.normalize else []
    if config.remove_punctuation:
        steps.append("strip_punctuation")
    if config.remove_articles:
        steps.append("remove_articles")
    found, wanted = _normalize_both(found, wanted, steps)
    return similarity.f_score(*similarity.overlap(found.split(), wanted.split()))


def _rouge(found: str, wanted: str, config: Any) -> float:
    found_words, wanted_words = found.lower().split(), wanted.lower().split()
    if config.variant == "rouge-l":
        return similarity.rouge_l(found_words, wanted_words)
    return similarity.f_score(
        *similarity.overlap(found_words, wanted_words, int(config.variant[-1]))
    )


def _numeric(found: str, wanted: str, config: Any) -> bool:
    def number(text: str) -> float | None:
        match = _NUMBER.search(text) if config.extract_number else _NUMBER.fullmatch(text.strip())
        digits = config.significant_digits
        return float(f"{float(match[0].replace(',', '')):.{digits}g}") if match else None

    if (right := number(wanted)) is None:
        raise Undecided("Its expected value is not a number.")
    tolerance = max(config.absolute_tolerance, config.relative_tolerance * abs(right))
    return (left := number(found)) is not None and abs(left - right) <= tolerance * (1 + 1e-9)


def _boolean(found: str, wanted: str, _: Any) -> bool:
    found, wanted = _normalize_both(found, wanted, ["trim", "lowercase"])
    if wanted not in ("true", "false"):
        raise Undecided("Its expected value is neither true nor false.")
    return found == wanted


def _json_schema(found: str, wanted: str, _: Any) -> bool:
    import regex
    from jsonschema import ValidationError, validators
    from referencing import Registry

    def pattern(_: Any, expression: str, value: Any, __: Any) -> Iterator[ValidationError]:
        """The `pattern` keyword, with a timeout, which jsonschema's own lacks."""
        if isinstance(value, str) and not regex.search(expression, value, timeout=2):
            yield ValidationError("no match")

    try:
        value = json.loads(found)
    except (ValueError, RecursionError):
        return False
    try:
        schema = json.loads(wanted)
        kind = validators.extend(validators.validator_for(schema), {"pattern": pattern})  # type: ignore[no-untyped-call]
        kind.check_schema(schema)
        # With an empty registry, a $ref never fetches anything.
        return bool(kind(schema, registry=Registry()).is_valid(value))
    except Exception as error:
        raise Undecided(f"Its schema cannot be applied: {str(error)[:200]}") from None


_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "exists": lambda *_: True,
    "equals": lambda a, b: a == b and isinstance(a, bool) == isinstance(b, bool),
    "contains": operator.contains,
    "greater_than": operator.gt,
    "less_than": operator.lt,
}
_STEP = re.compile(r"""\.([^.\[*]+)|\[(\d+)\]|\[['"](.*?)['"]\]""")


def _json_path(found: str, wanted: str, _: Any) -> bool:
    try:
        rule = {"path": wanted} if wanted.startswith("$") else json.loads(wanted)
        compare = _COMPARISONS[rule.get("comparator", "equals" if "value" in rule else "exists")]
        if _STEP.sub("", rule["path"]) != "$":
            raise ValueError
    except (ValueError, KeyError, AttributeError, TypeError):
        raise Undecided(
            "It expects a path such as $.a[0], alone or in JSON with a value and a comparator of "
            f"{', '.join(_COMPARISONS)}."
        ) from None
    try:
        value = json.loads(found)
        for name, index, quoted in _STEP.findall(rule["path"]):
            if isinstance(value, str):
                return False
            value = value[int(index) if index else name or quoted]
        return compare(value, rule.get("value"))
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


def _tool_calls(found: str, _: str, config: Any) -> bool:
    calls = json.loads(found)
    if config.ordered_tools and not _is_in_order([call["name"] for call in calls], config):
        return False
    count = sum(
        config.tool_name in (None, call["name"])
        and _has_arguments(call["arguments"], config.arguments_contain)
        for call in calls
    )
    if not config.must_call:
        return count == 0
    if config.count is not None:
        return bool(count == config.count)
    least = config.min_count
    if least is None:
        least = 1 if config.max_count is None else 0
    return bool(least <= count and (config.max_count is None or count <= config.max_count))


def _is_in_order(names: list[str], config: Any) -> bool:
    """Whether the tools were called as `ordered_tools` says: exactly, or as a subsequence."""
    if config.order_mode == "exact":
        return bool(names == config.ordered_tools)
    remaining = iter(names)  # Each `in` consumes the names up to its match.
    return all(name in remaining for name in config.ordered_tools)


def _has_arguments(arguments: Any, wanted: dict[str, Any]) -> bool:
    if wanted and isinstance(arguments, str):
        arguments = parse_json(arguments)  # Models give arguments as JSON text.
    if wanted and not isinstance(arguments, dict):
        raise Undecided("A call was reported without its arguments as a JSON object.")
    return all(arguments.get(key) == value for key, value in wanted.items())


_SCORERS: dict[str, Callable[[str, str, Any], float]] = {
    "exact_match": lambda found, wanted, _: found == wanted,
    "contains": lambda found, wanted, _: wanted in found,
    "normalized_match": lambda found, wanted, c: operator.eq(
        *_normalize_both(found, wanted, c.pipeline)
    ),
    "fuzzy_match": _fuzzy,
    "token_f1": _token_f1,
    "bleu_score": lambda a, b, c: similarity.bleu(
        a.lower().split(), b.lower().split(), c.max_ngram
    ),
    "rouge_score": _rouge,
    "chrf_score": lambda found, wanted, c: similarity.chrf(found, wanted, c.char_order),
    "numeric_match": _numeric,
    "boolean_assert": _boolean,
    "json_schema": _json_schema,
    "json_path_match": _json_path,
    "tool_call_assertion": _tool_calls,
}
