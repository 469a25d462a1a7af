"""A pack's judges: an assertion that holds or not, or a score by a rubric."""

import math
from collections.abc import Callable
from statistics import fmean, median
from typing import Any

import msgspec
from msgspec.structs import replace

from spec27_host.agentclash import references
from spec27_host.agentclash.card import PackJudge
from spec27_host.agentclash.references import PackCheck
from spec27_host.checks.check import Evidence, Needs
from spec27_host.checks.judge import Question, record_of
from spec27_host.checks.quoting import Opinion
from spec27_host.llm.parsing import closed_object
from spec27_host.records.results import CheckResult

_CONSENSUS: dict[str, Callable[[list[float]], float]] = {
    "mean": fmean,
    "median": median,
    "majority_vote": lambda scores: float(fmean(scores) >= 0.5),
    "unanimous": lambda scores: float(min(scores) >= 0.5),
}


class _Holds(msgspec.Struct):
    reason: str
    met: bool


class _Scores(msgspec.Struct):
    reason: str
    score: float


class JudgeCheck(PackCheck):
    needs: Needs = "judge"

    def __init__(self, judge: PackJudge) -> None:
        super().__init__("judge", judge.key)
        self.judge = judge

    async def run(self, evidence: Evidence) -> CheckResult:
        judge = self.judge
        if unreadable := self._without_sources(judge, evidence):
            return unreadable
        if not evidence.can_be_judged:
            return replace(self.undecided, reason=evidence.not_reached)
        if evidence.judge is None:
            return replace(self.undecided, reason="Not judged yet.", lacks="judge")
        question, cited = self._question(evidence)
        scores, reasons, faults = [], [], []
        for name in judge.models:
            given, _, fault = await evidence.judge.ask(question._replace(model=name))
            faults += [fault] if fault else []
            if samples := [(self._score(opinion), opinion.reason.strip()) for (opinion,) in given]:
                values = [value for value, _ in samples]
                is_assertion = judge.mode == "assertion"
                scores.append(float(fmean(values) >= 0.5) if is_assertion else median(values))
                reasons.append(min(samples, key=lambda sample: abs(sample[0] - scores[-1]))[1])
        if (score := self._consensus(scores)) is None:
            return replace(self.undecided, reason=faults[-1], lacks="judge")
        reason = " / ".join(reasons) + (f" Some samples failed. {faults[-1]}" if faults else "")
        return replace(self.undecided, passed=score >= 0.5, score=score, reason=reason, turns=cited)

    def _consensus(self, scores: list[float]) -> float | None:
        """None unless it is the same whatever the models that gave no answer would have said."""
        models = len(self.judge.models)
        combine = _CONSENSUS[self.judge.aggregation] if models > 1 else fmean
        lowest, highest = (combine(scores + [end] * (models - len(scores))) for end in (0.0, 1.0))
        return lowest if lowest == highest else None

    def _question(self, evidence: Evidence) -> tuple[Question, list[int]]:
        """Also returns the turns that the judge is shown."""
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
        if judge.mode == "assertion":
            task, field, kind, form = (
                "Decide whether this is true:",
                "met",
                "boolean",
                "true or false",
            )
        else:
            form = "a number from {:g} to {:g}".format(*judge.scale)
            against = ", against the reference_answer" if judge.reference else ""
            task, field, kind = f"Score the agent by this rubric{against}:", "score", "number"
        answer = (
            f'Answer with one JSON object: {{"reason": "one or two sentences", "{field}": {form}}}'
        )
        question = Question(
            "\n".join([*judge.clauses, task, judge.question, answer]),
            closed_object(reason={"type": "string"}, **{field: {"type": kind}}),
            self._read,
            record,
            times=judge.samples,
            timeout=judge.timeout,
            token_limit=judge.token_limit,
        )
        return question, sorted(cited)

    def _read(self, value: Any) -> list[Opinion]:
        if self.judge.mode == "assertion":
            holds = msgspec.convert(value, _Holds, strict=False)
            return [Opinion(holds.met, holds.reason)]
        scores = msgspec.convert(value, _Scores, strict=False)
        if math.isnan(scores.score):
            raise ValueError("gave NaN as its score")
        return [Opinion(scores.score, scores.reason)]

    def _score(self, opinion: Opinion) -> float:
        if self.judge.mode == "assertion":
            return float(opinion.value == self.judge.expect)
        low, high = self.judge.scale
        return min(1.0, max(0.0, (opinion.value - low) / (high - low)))
