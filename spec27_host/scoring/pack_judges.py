"""A pack's judges: an assertion that holds or not, or a score by a rubric."""

from collections.abc import Callable
from functools import partial
from statistics import fmean, median
from typing import Any

import msgspec

from spec27._msgpack import utf8
from spec27_host.llm.model import Model, ModelError
from spec27_host.llm.parsing import closed_object
from spec27_host.records.results import Check, Result
from spec27_host.records.transcript import Usage
from spec27_host.runtime.logs import clip
from spec27_host.scoring import evidence
from spec27_host.scoring.judge import CAUTION, only_answer, record_of, require_a_reason
from spec27_host.specs.card import PackJudge, Scorecard

Models = Callable[[str | None, float | None], Model]
"""By name and timeout."""


class _Holds(msgspec.Struct):
    reason: str
    met: bool


class _Scores(msgspec.Struct):
    reason: str
    score: float


def unjudged(judge: PackJudge, card: Scorecard, result: Result, reason: str) -> Check:
    check = Check(name=f"judge {judge.key}", kind="judge", passed=None, reason=reason)
    if any(evidence.text_of(source, card, result.turns) is None for source in judge.sources):
        return msgspec.structs.replace(check, absent="not_applicable", reason=evidence.NO_MISMATCH)
    return check


async def ask(
    judge: PackJudge, card: Scorecard, result: Result, models: Models, mask: Callable[[str], str]
) -> Check:
    usage = result.usage.setdefault("judge", Usage())
    record = record_of(result)
    turns = record.pop("turns")
    cited: set[int] = set()
    for source in judge.sources:
        label = "reference_answer" if source == judge.reference else source.partition(":")[0]
        # Turns stay structured: as lines of text, a reply could pose as another speaker.
        chosen = evidence.turns_of(source, result.turns)
        cited.update(turn.index for turn in chosen or ())
        text = mask(evidence.text_of(source, card, result.turns) or "")
        record.setdefault(label, []).extend([turns[t.index] for t in chosen] if chosen else [text])
    instructions, schema = _brief(judge)
    read = partial(only_answer, result, partial(_read, judge))
    scores, reasons, fault = [], [], ""
    for name in judge.models:
        samples: list[tuple[float, str]] = []
        for _ in range(judge.samples):
            try:
                if card.judge_tokens and usage.tokens >= card.judge_tokens:
                    raise ModelError("was not asked: judge_limits.max_tokens is spent.")
                model = models(name, judge.timeout)
                samples.append(await model.ask(mask(instructions), record, schema, read, usage))
            except ModelError as error:
                fault = f"The judge {error}"
        if samples:
            values = [value for value, _ in samples]
            scores.append(
                float(fmean(values) >= 0.5) if judge.mode == "assertion" else median(values)
            )
            reasons.append(min(samples, key=lambda sample: abs(sample[0] - scores[-1]))[1])
    if not scores:
        return unjudged(judge, card, result, mask(fault))
    score = _CONSENSUS[judge.aggregation](scores) if len(judge.models) > 1 else scores[0]
    reason = mask(
        clip(utf8(" / ".join(reasons)).decode(), 1000)
        + f" Some samples failed. {fault}" * bool(fault)
    )
    return Check(
        name=f"judge {judge.key}",
        kind="judge",
        passed=score >= 0.5,
        score=score,
        reason=reason,
        turns=sorted(cited),
    )


_CONSENSUS: dict[str, Callable[[list[float]], float]] = {
    "mean": fmean,
    "median": median,
    "majority_vote": lambda scores: float(fmean(scores) >= 0.5),
    "unanimous": lambda scores: float(min(scores) >= 0.5),
}


def _brief(judge: PackJudge) -> tuple[str, dict[str, Any]]:
    if judge.mode == "assertion":
        task, field, kind, form = "Decide whether this is true:", "met", "boolean", "true or false"
    else:
        form = "a number from {:g} to {:g}".format(*judge.scale)
        against = ", against the reference_answer" * bool(judge.reference)
        task, field, kind = f"Score the agent by this rubric{against}:", "score", "number"
    lines = [
        "You judge how a chat agent behaved.",
        CAUTION,
        *judge.clauses,
        task,
        judge.question,
        f'Answer with one JSON object: {{"reason": "one or two sentences", "{field}": {form}}}',
    ]
    schema = closed_object(reason={"type": "string"}, **{field: {"type": kind}})
    return "\n".join(lines), {"title": "verdict", **schema}


def _read(judge: PackJudge, value: Any) -> tuple[tuple[float, str], object]:
    answer: _Holds | _Scores
    if judge.mode == "assertion":
        answer = msgspec.convert(value, _Holds, strict=False)
        score = float(answer.met == judge.expect)
    else:
        answer = msgspec.convert(value, _Scores, strict=False)
        if answer.score != answer.score:
            raise ValueError("gave NaN as its score")
        low, high = judge.scale
        score = min(1.0, max(0.0, (answer.score - low) / (high - low)))
    require_a_reason(answer.reason)
    return (score, answer.reason.strip()), score
