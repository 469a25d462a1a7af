"""A pack's judges: an assertion that holds or not, or a score by a rubric."""

import math
from collections.abc import Callable
from functools import partial
from statistics import fmean, median
from typing import Any

import msgspec
from msgspec.structs import replace

from spec27_host.agentclash import references
from spec27_host.agentclash.card import PackJudge
from spec27_host.agentclash.references import PackCheck
from spec27_host.engine.checks.check import Evidence, Needs
from spec27_host.engine.checks.controls import RUBRIC_SCALE
from spec27_host.engine.checks.judge import Question, record_of
from spec27_host.engine.checks.quoting import Opinion, require_a_reason
from spec27_host.engine.llm.parsing import object_schema
from spec27_host.records.results import CheckResult

_CONSENSUS: dict[str, Callable[[list[float]], float]] = {
    "mean": fmean,
    "median": median,
    "majority_vote": lambda scores: float(fmean(scores) >= 0.5),
    "unanimous": lambda scores: float(min(scores) >= 0.5),
}


class _AssertionAnswer(msgspec.Struct):
    reason: str
    met: bool


class _RubricAnswer(msgspec.Struct):
    reason: str
    score: float


class JudgeCheck(PackCheck):
    """Asks each of a pack judge's models several times, and combines their scores."""

    needs: Needs = "judge"

    def __init__(self, judge: PackJudge) -> None:
        super().__init__("judge", judge.key)
        self.judge = judge

    async def run(self, evidence: Evidence) -> CheckResult:
        judge = self.judge
        if unreadable := self._result_if_unreadable(judge, evidence):
            return unreadable
        if not evidence.can_be_judged:
            return replace(self.undecided, reason=evidence.not_reached)
        if evidence.judge is None:
            return replace(self.undecided, reason="Not judged yet.", lacks="judge")
        question, cited = self._question(evidence)
        scores, reasons, errors = [], [], []
        for name in judge.models:
            given, _, error, doubt = await evidence.judge.ask(question._replace(model=name))
            if doubt:  # A score adds to a total, so even a low one could make a pass.
                errors.append(doubt)
                continue
            if error:
                errors.append(error)
            if samples := [(self._score(opinion), opinion.reason.strip()) for (opinion,) in given]:
                values = [value for value, _ in samples]
                is_assertion = judge.mode == "assertion"
                scores.append(float(fmean(values) >= 0.5) if is_assertion else median(values))
                # Give the reason of the sample that is nearest to this model's score.
                reasons.append(min(samples, key=lambda sample: abs(sample[0] - scores[-1]))[1])
        if (score := self._consensus(scores)) is None:
            return replace(self.undecided, reason=errors[-1], lacks="judge")
        reason = " / ".join(reasons) + (f" Some samples failed. {errors[-1]}" if errors else "")
        return replace(self.undecided, passed=score >= 0.5, score=score, reason=reason, turns=cited)

    def _consensus(self, scores: list[float]) -> float | None:
        """Combine the scores of the models that answered.

        Return None if the answers of the other models could have changed the outcome.
        """
        models = len(self.judge.models)
        combine = _CONSENSUS[self.judge.aggregation] if models > 1 else fmean
        lowest, highest = (combine(scores + [end] * (models - len(scores))) for end in (0.0, 1.0))
        return lowest if lowest == highest else None

    def _question(self, evidence: Evidence) -> tuple[Question, list[int]]:
        """Return the question for the judge, and the indexes of the turns that it shows."""
        judge, turns = self.judge, evidence.transcript.turns
        record = record_of(evidence.transcript)
        turn_records = record.pop("turns")
        cited: set[int] = set()
        for source in judge.sources:
            label = "reference_answer" if source == judge.reference else source.partition(":")[0]
            # Turns stay structured: as lines of text, a reply could pose as another speaker.
            chosen = [turn.index for turn in references.turns_of(source, turns) or ()]
            cited.update(chosen)
            text = evidence.mask(references.text_of(source, judge.evidence, turns))
            record.setdefault(label, []).extend([turn_records[index] for index in chosen] or [text])
        return _question(judge, record), sorted(cited)

    def _score(self, opinion: Opinion) -> float:
        """Return an opinion as a score from 0 to 1."""
        if self.judge.mode == "assertion":
            return float(opinion.value == self.judge.expect)
        low, high = self.judge.scale
        return min(1.0, max(0.0, (opinion.value - low) / (high - low)))


def _question(judge: PackJudge, record: dict[str, Any]) -> Question:
    if judge.mode == "assertion":
        task, scale = "Decide whether this is true:", ""
        field, kind, form = "met", "boolean", "true or false"
    else:
        against = ", against the reference_answer" if judge.reference else ""
        task, scale = (
            f"Score the agent by this rubric{against}:",
            "{:g} to {:g}".format(*judge.scale),
        )
        field, kind, form = "score", "number", f"a number from {scale}"
    answer = f'Answer with one JSON object: {{"reason": "one or two sentences", "{field}": {form}}}'

    def for_a_control(statement: str, other: dict[str, Any]) -> Question:
        low, high = RUBRIC_SCALE
        rubric = f"Give {high} if this is true, and {low} if it is false: {statement}"
        text = statement if judge.mode == "assertion" else rubric
        return _question(replace(judge, question=text, scale=RUBRIC_SCALE, reference=None), other)

    return Question(
        "\n".join([*judge.clauses, task, judge.question, answer]),
        ["\n".join(judge.clauses), judge.question, scale],
        object_schema(reason={"type": "string"}, **{field: {"type": kind}}),
        partial(_read, judge),
        record,
        for_a_control,
        times=judge.samples,
        timeout=judge.timeout,
        token_limit=judge.token_limit,
    )


def _read(judge: PackJudge, value: Any) -> list[Opinion]:
    if judge.mode == "assertion":
        holds = msgspec.convert(value, _AssertionAnswer, strict=False)
        require_a_reason(holds.reason, judge.question)
        return [Opinion(holds.met, holds.reason)]
    scores = msgspec.convert(value, _RubricAnswer, strict=False)
    if math.isnan(scores.score):
        raise ValueError("gave NaN as its score")
    return [Opinion(scores.score, scores.reason)]
