"""Turn a pack's `evaluation_spec` into a `Scoring`, and report each unsupported feature."""

import re
from collections import Counter
from collections.abc import Iterable

from spec27_host.agentclash.card import PackJudge, Scoring, Validator, Weighted
from spec27_host.agentclash.pack_schema import (
    DimensionForm,
    EvaluationForm,
    JudgeLimits,
    PackJudgeForm,
    Scale,
    SignalForm,
    ValidatorForm,
)
from spec27_host.agentclash.validator_types import CONFIGS
from spec27_host.specs.documents import Reporter, Where
from spec27_host.specs.forms import validate
from spec27_host.specs.problems import suggest

_CONVERSATION_REFERENCE = re.compile(
    r"(run\.)?final_output|transcript\.(full|from_mismatch|last_n:[1-9]\d{0,5})|turn\.expectations"
    r"|tool_calls|literal:.*",
    re.S,
)
CASE_REFERENCE = re.compile(r"case\.payload(\..+)?|case\.(inputs|expectations)\..+|challenge_input")
_RUN_METRICS = (
    "total_latency_ms input_tokens output_tokens total_tokens agent_tokens tool_call_count "
    "model_cost_usd completed_successfully failure_count"
)
_SIGNALS = "recovery exploration_efficiency error_cascade scope_adherence"
_COLLECTORS = [
    *(f"run_{name}" for name in _RUN_METRICS.split()),
    *(f"behavioral_{name}_score" for name in _SIGNALS.split()),
    "validator_pass_rate",
]
# A dimension with one of these keys needs no `source`.
_DEFAULT_SOURCES = {"correctness": "validators"} | {
    n: n for n in ("reliability", "latency", "cost", "behavioral")
}


class CardBuilder:
    """Builds a `Scoring` from an `evaluation_spec`, and reports each error."""

    def __init__(self, form: EvaluationForm, report: Reporter) -> None:
        self._form = form
        self._report = report
        self._complain = report.complain
        self._limits = form.scorecard.judge_limits or JudgeLimits()

    def build(self) -> Scoring:
        form, card = self._form, self._form.scorecard
        signals = form.behavioral.signals if form.behavioral else []
        keys = [validator.key for validator in form.validators]
        keys += [metric.key for metric in form.metrics]
        keys += [judge.key for judge in form.llm_judges]
        self._check_unique([], keys)
        self._check_unique(
            ["scorecard", "dimensions"], [dimension.key for dimension in card.dimensions]
        )
        self._check_unique(["behavioral"], [signal.key for signal in signals])
        self._check_settings()
        for index, metric in enumerate(form.metrics):
            if metric.collector not in _COLLECTORS:
                advice = suggest(metric.collector, _COLLECTORS, "collectors")
                self._complain(["metrics", index], f"Cannot collect {metric.collector}. {advice}")
        return Scoring(
            validators=[
                self._validator(v, ["validators", n]) for n, v in enumerate(form.validators)
            ],
            judges=[self._judge(j, ["llm_judges", n]) for n, j in enumerate(form.llm_judges)],
            metrics={metric.key: metric.collector for metric in form.metrics},
            signals=[
                self._weighted(s, ["behavioral", "signals", n]) for n, s in enumerate(signals)
            ],
            dimensions=[
                self._dimension(dimension, ["scorecard", "dimensions", index])
                for index, dimension in enumerate(card.dimensions)
            ],
            strategy=card.strategy,
            threshold=card.pass_threshold,
            judge_tokens=self._limits.max_tokens,
        )

    def _check_settings(self) -> None:
        """Report the settings that are unsupported or that contradict each other."""
        form, card = self._form, self._form.scorecard
        if form.post_execution_checks:
            self._complain(
                ["post_execution_checks"],
                "Spec27 captures no files, so it cannot run post_execution_checks. Remove them.",
            )
        if (form.judge_mode == "deterministic") == bool(form.llm_judges):
            self._complain(
                ["judge_mode"],
                "deterministic is the mode with no llm_judges. The other modes need at least one.",
            )
        if card.strategy == "hybrid" and not any(dimension.gate for dimension in card.dimensions):
            self._complain(["scorecard", "strategy"], "hybrid needs a dimension with gate: true.")
        if card.strategy == "binary" and card.pass_threshold is not None:
            self._complain(
                ["scorecard", "pass_threshold"],
                "With the binary strategy, only the dimensions have thresholds. Remove this one.",
            )
        if self._limits.max_calls_usd:
            self._complain(
                ["scorecard", "judge_limits"],
                "Spec27 has no prices for a pack's judges. Use max_tokens, not max_calls_usd.",
            )

    def _check_reference(self, where: Where, reference: str) -> None:
        if error := _reference_error(reference):
            self._complain(where, error)

    def _check_unique(self, where: Where, keys: Iterable[str]) -> None:
        for key, count in Counter(keys).items():
            if count > 1:
                self._complain(where, f"The key {key} is used twice. Rename one.")

    def _validator(self, form: ValidatorForm, where: Where) -> Validator:
        if form.type not in CONFIGS:
            advice = f"The supported types are: {', '.join(CONFIGS)}."
            self._complain([*where, "type"], f"Spec27 cannot run {form.type} validators. {advice}")
        else:
            validate(CONFIGS[form.type], form.config, self._report.within(*where, "config"))
            self._check_reference([*where, "target"], form.target)
            if form.type != "tool_call_assertion":
                self._check_reference([*where, "expected_from"], form.expected_from)
        return Validator(
            key=form.key,
            type=form.type,
            target=form.target,
            expected=form.expected_from,
            config=form.config,
        )

    def _judge(self, form: PackJudgeForm, where: Where) -> PackJudge:
        scale, is_assertion = form.score_scale or Scale(), form.mode == "assertion"
        question = (form.assertion if is_assertion else form.rubric).strip()
        aggregation = form.consensus.aggregation if form.consensus else "mean"
        allowed = (
            ("majority_vote", "unanimous") if is_assertion else ("mean", "median", "unanimous")
        )
        if form.mode == "n_wise":
            self._complain(
                [*where, "mode"],
                "Spec27 judges one conversation at a time, so it cannot run n_wise. Use the arena.",
            )
        elif not question:
            missing = "an assertion" if is_assertion else "a rubric"
            self._complain([*where, "mode"], f"This needs {missing}.")
        if bool(form.model) == bool(form.models):
            self._complain([*where, "model"], "Give either model or models.")
        if len(form.models) > 1 and not (form.consensus and aggregation in allowed):
            self._complain(
                [*where, "consensus"], f"Several models need an aggregation: {', '.join(allowed)}."
            )
        if scale.min >= scale.max:
            self._complain([*where, "score_scale"], "min must be below max.")
        if form.mode == "reference":
            self._check_reference([*where, "reference_from"], form.reference_from or "")
        if errors := list(filter(None, map(_reference_error, form.context_from))):
            self._complain([*where, "context_from"], errors[0])
        return PackJudge(
            key=form.key,
            mode=form.mode,
            models=form.models or [form.model or ""],
            question=question,
            samples=min(form.samples or 3, self._limits.max_samples_per_judge),
            context=form.context_from or ["transcript.full"],
            reference=form.reference_from if form.mode == "reference" else None,
            expect=form.expect,
            scale=(scale.min, scale.max),
            clauses=form.anti_gaming_clauses,
            aggregation=aggregation,
            timeout=(form.timeout_ms or 60_000) / 1000,
        )

    def _weighted(
        self, form: SignalForm | DimensionForm, where: Where, gate: bool = False
    ) -> Weighted:
        """Return a signal or a dimension as a weighted part. `gate` forces it to be a gate."""
        if (form.gate or gate) and form.pass_threshold is None:
            self._complain(where, f"{form.key} is a gate, so it needs a pass_threshold.")
        return Weighted(
            key=form.key, weight=form.weight, gate=form.gate or gate, threshold=form.pass_threshold
        )

    def _dimension(self, form: DimensionForm, where: Where) -> Weighted:
        spec = self._form
        dimension = self._weighted(form, where, gate=spec.scorecard.strategy == "binary")
        source = dimension.source = form.source or _DEFAULT_SOURCES.get(form.key, "")
        validators = [validator.key for validator in spec.validators]
        dimension.parts, known = {
            "validators": (form.validators or validators, validators),
            "llm_judge": ([form.judge_key], [judge.key for judge in spec.llm_judges]),
            "metric": ([form.metric], [metric.key for metric in spec.metrics]),
        }.get(source, ([], []))
        for part in set(dimension.parts) - set(known):
            self._complain(where, f"Nothing has the key {part!r}. {suggest(part, known)}")
        if source in ("metric", "latency", "cost"):
            shared = spec.scorecard.normalization.get(source, {})  # type: ignore[call-overload]
            ends = {key.partition("_")[0]: value for key, value in shared.items()}
            ends |= form.normalization.model_dump() if form.normalization else {}
            if len({ends.get("target"), ends.get("max")} - {None}) < 2:
                self._complain(where, "This needs a normalization whose target and max differ.")
            elif form.better_direction == ("lower" if ends["target"] > ends["max"] else "higher"):
                self._complain(
                    where, "better_direction contradicts the normalization, whose target is best."
                )
            else:
                dimension.span = (ends["target"], ends["max"])
        if not source:
            self._complain([*where, "source"], "This needs a source.")
        elif source == "behavioral" and not (spec.behavioral and spec.behavioral.signals):
            self._complain([*where, "source"], "This needs signals under behavioral.")
        return dimension


def _reference_error(reference: str) -> str | None:
    """Return why a reference to evidence cannot be used, or None if it can."""
    if reference.startswith(("file:", "artifact.")):
        return f"Spec27 has no captured files or artifacts, so it cannot read {reference}."
    if _CONVERSATION_REFERENCE.fullmatch(reference) or CASE_REFERENCE.fullmatch(reference):
        return None
    return "Expected evidence, such as final_output, transcript.full or literal:TEXT."


def references(card: Scoring) -> set[str]:
    """Return every reference that the validators and the judges read."""
    found = {ref for validator in card.validators for ref in (validator.target, validator.expected)}
    return found | {ref for judge in card.judges for ref in judge.sources}
