"""Turn a pack's `evaluation_spec` into a scorecard. What cannot be honoured is refused by name."""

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
from spec27_host.agentclash.validator_types import CONFIGS, config_faults
from spec27_host.specs.documents import Where
from spec27_host.specs.manifest import Complain
from spec27_host.specs.problems import suggest

_OF_CONVERSATION = re.compile(
    r"(run\.)?final_output|transcript\.(full|from_mismatch|last_n:[1-9]\d{0,5})|turn\.expectations"
    r"|tool_calls|literal:.*",
    re.S,
)
OF_CASE = re.compile(r"case\.payload(\..+)?|case\.(inputs|expectations)\..+|challenge_input")
_RUN = (
    "total_latency_ms input_tokens output_tokens total_tokens agent_tokens tool_call_count "
    "model_cost_usd completed_successfully failure_count"
)
_SIGNALS = "recovery exploration_efficiency error_cascade scope_adherence"
_COLLECTORS = [
    *(f"run_{name}" for name in _RUN.split()),
    *(f"behavioral_{name}_score" for name in _SIGNALS.split()),
    "validator_pass_rate",
]
_BARE = {"correctness": "validators"} | {
    n: n for n in ("reliability", "latency", "cost", "behavioral")
}


class CardBuilder:
    def __init__(self, form: EvaluationForm, complain: Complain) -> None:
        self._form = form
        self._complain = complain
        self._limits = form.scorecard.judge_limits or JudgeLimits()

    def build(self) -> Scoring:
        form, card = self._form, self._form.scorecard
        signals = form.behavioral.signals if form.behavioral else []
        self._unique([], [part.key for part in (*form.validators, *form.metrics, *form.llm_judges)])  # type: ignore[attr-defined]
        self._unique(["scorecard", "dimensions"], [dimension.key for dimension in card.dimensions])
        self._unique(["behavioral"], [signal.key for signal in signals])
        self._rules(
            [],
            post_execution_checks=form.post_execution_checks
            and "Spec27 captures no files, so it cannot run post_execution_checks. Remove them.",
            judge_mode=(form.judge_mode == "deterministic") == bool(form.llm_judges)
            and "deterministic is the mode with no llm_judges, and the others need one.",
        )
        self._rules(
            ["scorecard"],
            strategy=card.strategy == "hybrid"
            and not any(dimension.gate for dimension in card.dimensions)
            and "hybrid needs a dimension with gate: true.",
            pass_threshold=card.strategy == "binary"
            and card.pass_threshold is not None
            and "Under binary, only the dimensions have thresholds.",
            judge_limits=self._limits.max_calls_usd
            and "Spec27 has no prices for a pack's judges. Use max_tokens, not max_calls_usd.",
        )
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
            signals=[self._gated(s, ["behavioral", "signals", n]) for n, s in enumerate(signals)],
            dimensions=[
                self._dimension(dimension, ["scorecard", "dimensions", index])
                for index, dimension in enumerate(card.dimensions)
            ],
            strategy=card.strategy,
            threshold=card.pass_threshold,
            judge_tokens=self._limits.max_tokens,
        )

    def _rules(self, where: Where, **faults: object) -> None:
        for key, fault in faults.items():
            if fault:
                self._complain([*where, key], str(fault))

    def _unique(self, where: Where, keys: Iterable[str]) -> None:
        for key, count in Counter(keys).items():
            if count > 1:
                self._complain(where, f"The key {key} is used twice. Rename one.")

    def _validator(self, form: ValidatorForm, where: Where) -> Validator:
        if form.type not in CONFIGS:
            advice = f"Those for chat are: {', '.join(CONFIGS)}."
            self._complain([*where, "type"], f"Spec27 cannot run {form.type} validators. {advice}")
        else:
            for key, fault in config_faults(form.type, form.config):
                self._complain([*where, "config", *key], fault)
            of_tools = form.type == "tool_call_assertion"
            self._rules(
                where,
                target=_reference_fault(form.target),
                expected_from=not of_tools and _reference_fault(form.expected_from),
            )
        return Validator(
            key=form.key,
            type=form.type,
            target=form.target,
            expected=form.expected_from,
            config=form.config,
        )

    def _judge(self, form: PackJudgeForm, where: Where) -> PackJudge:
        scale, asserts = form.score_scale or Scale(), form.mode == "assertion"
        question = (form.assertion if asserts else form.rubric).strip()
        aggregation = form.consensus.aggregation if form.consensus else "mean"
        fitting = ("majority_vote", "unanimous") if asserts else ("mean", "median", "unanimous")
        self._rules(
            where,
            mode="Spec27 judges one conversation at a time, so it cannot run n_wise. Use the arena."
            if form.mode == "n_wise"
            else not question and f"This needs {'an assertion' if asserts else 'a rubric'}.",
            model=bool(form.model) == bool(form.models) and "Give either model or models.",
            consensus=len(form.models) > 1
            and not (form.consensus and aggregation in fitting)
            and f"Several models need an aggregation: {', '.join(fitting)}.",
            score_scale=scale.min >= scale.max and "min must be below max.",
            reference_from=form.mode == "reference" and _reference_fault(form.reference_from or ""),
            context_from=next(filter(None, map(_reference_fault, form.context_from)), None),
        )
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

    def _gated(
        self, form: SignalForm | DimensionForm, where: Where, gate: bool = False
    ) -> Weighted:
        if (form.gate or gate) and form.pass_threshold is None:
            self._complain(where, f"{form.key} is a gate, so it needs a pass_threshold.")
        return Weighted(
            key=form.key, weight=form.weight, gate=form.gate or gate, threshold=form.pass_threshold
        )

    def _dimension(self, form: DimensionForm, where: Where) -> Weighted:
        spec = self._form
        dimension = self._gated(form, where, gate=spec.scorecard.strategy == "binary")
        source = dimension.source = form.source or _BARE.get(form.key, "")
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
                self._complain(where, "This needs a normalization, with a target and another max.")
            elif form.better_direction == ("lower" if ends["target"] > ends["max"] else "higher"):
                self._complain(
                    where, "The target is the best value, which better_direction denies."
                )
            else:
                dimension.span = (ends["target"], ends["max"])
        self._rules(
            where,
            source="This needs a source."
            if not source
            else source == "behavioral"
            and not (spec.behavioral and spec.behavioral.signals)
            and "This needs signals under behavioral.",
        )
        return dimension


def _reference_fault(reference: str) -> str | None:
    if reference.startswith(("file:", "artifact.")):
        return f"Spec27 has no captured files or artifacts, so it cannot read {reference}."
    if _OF_CONVERSATION.fullmatch(reference) or OF_CASE.fullmatch(reference):
        return None
    return "Expected evidence, such as final_output, transcript.full or literal:TEXT."


def references(card: Scoring) -> set[str]:
    found = {ref for validator in card.validators for ref in (validator.target, validator.expected)}
    return found | {ref for judge in card.judges for ref in judge.sources}
