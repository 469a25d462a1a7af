"""Score one conversation against its case."""

import os
from collections.abc import Iterator

import msgspec

from spec27_host.records.results import Check, Result
from spec27_host.records.transcript import Turn, Usage
from spec27_host.runtime.logs import clip
from spec27_host.runtime.masking import MASK, Masker
from spec27_host.scoring import checks, pack_judges, scorecard
from spec27_host.scoring.functions import Functions
from spec27_host.scoring.judge import Criterion, judge
from spec27_host.scoring.validators import check_of
from spec27_host.specs.model import Case, Expectation, Say

_QUOTED = 150
_UNANSWERED = Check(
    name="human turn",
    kind="human",
    passed=False,
    reason="Nobody answered in time, and on_timeout is fail.",
)


class Scorer:
    def __init__(self, case: Case, functions: Functions, mask: Masker) -> None:
        self.replies: dict[int, str] = {}
        """Replies as they were before masking, where that changed them."""
        self.known: dict[str, Check] = {}
        """Results that stand, by name. No check is made twice."""
        self.is_blind = False
        """Whether replies have been masked, and are no longer to be had as they were."""
        self._case = case
        self._functions = functions
        self._mask = mask

    async def check_turn(self, say: Say, turn: Turn) -> list[Check]:
        found = []
        for expected in say.expect:
            name = f"turn {turn.index}: {checks.describe(expected, self._mask)}"
            check = self.known.get(name) or await self._expect(name, expected, turn)
            found.append(check)
        # Two checks can have one name once masked, so they are remembered only now, failures last.
        self.known |= {c.name: c for c in sorted(found, key=lambda check: not check.passed)}
        return found

    async def check(self, result: Result) -> None:
        """Make the checks that need no model, and leave the judge's undecided."""
        case = self._case
        waiting = "Not judged yet." if _can_be_judged(result) else _unreached(result)
        unanswered = [_UNANSWERED] * result.went_unanswered
        if card := case.scorecard:
            result.checks = unanswered + await self.validate(result.turns)
            result.checks += [pack_judges.unjudged(j, card, result, waiting) for j in card.judges]
            scorecard.conclude(card, result)
            return
        result.checks = unanswered + await self._expectations(result)
        for expected in case.never:
            name = f"never: {checks.describe(expected, self._mask)}"
            result.checks.append(self.known.get(name) or await self._never(name, expected, result))
        for function in case.checks:
            name = f"python {os.path.basename(function)}"
            result.checks.append(self.known.get(name) or await self._whole(name, function, result))
        result.checks += [
            Check(name=c.name, kind=c.kind, passed=None, reason=waiting)
            for c in criteria_of(self._case, self._mask)
        ]
        conclude(result)

    async def validate(self, turns: list[Turn]) -> list[Check]:
        """A pack's validators, on the conversation so far."""
        card, unmasked = self._case.scorecard, self._unmasked(turns)
        found = []
        for validator in card.validators if card else ():
            name = f"validator {validator.key}"
            assert card is not None
            check = self.known.get(name) or await check_of(
                validator, card, unmasked, self._mask, self.is_blind
            )
            found.append(check)
        return found

    def needs_judge(self, result: Result) -> bool:
        waiting = any(c.kind == "judge" and not c.absent for c in result.checks)
        return (self._case.is_judged or waiting) and _can_be_judged(result)

    async def judge(self, result: Result, models: pack_judges.Models) -> None:
        """Decide what `check` left for the judge."""
        if card := self._case.scorecard:
            judges = {f"judge {judge.key}": judge for judge in card.judges}
            result.checks = [
                await pack_judges.ask(judges[check.name], card, result, models, self._mask)
                if check.kind == "judge" and not check.absent
                else check
                for check in result.checks
            ]
            scorecard.conclude(card, result)
            return
        model = models(None, None)
        criteria = list(criteria_of(self._case, self._mask))
        found = await judge(model, criteria, result, result.usage.setdefault("judge", Usage()))
        masked = [msgspec.structs.replace(c, reason=self._mask(c.reason)) for c in found]
        result.checks[-len(criteria) :] = masked
        conclude(result)

    async def _expectations(self, result: Result) -> list[Check]:
        case = self._case
        found: list[Check] = []
        missed: list[Check] = []
        for phase in case.phases:
            played = [turn for turn in result.turns if turn.phase == phase.id]
            for index, say in enumerate(phase.turns):
                if index < len(played) and played[index].reply is not None:
                    own = await self.check_turn(say, played[index])
                    found = own or found if case.steered else found + own
                    continue
                for expected in say.expect if phase.trigger in ("always", "manual") else ():
                    name = f"turn {index}: {checks.describe(expected, self._mask)}"
                    passed = False if result.played_out else None
                    reason = _unreached(result)
                    missed.append(
                        Check(name=name, kind=expected.kind, passed=passed, reason=reason)
                    )
        if not case.steered:
            return found + missed
        # Here a miss calls up a later phase, which gives the agent another chance.
        decides = not (case.is_judged or case.never or case.checks) and result.played_out
        return (found or missed) if decides else []

    async def _expect(self, name: str, expected: Expectation, turn: Turn) -> Check:
        reply = self.replies.get(turn.index, turn.reply or "")
        passed: bool | None
        try:
            if self.is_blind and MASK in reply:
                raise checks.Undecided(checks.BLIND)
            if expected.kind == "python":
                passed, reason = await self._functions.call(str(expected.value), reply)
            else:
                passed, reason = await checks.holds(expected, turn, reply)
        except checks.Undecided as error:
            passed, reason = None, str(error)
        reason = self._shown(reason) or ("" if passed else _quote(turn))
        return Check(
            name=name, kind=expected.kind, passed=passed, reason=reason, turns=[turn.index]
        )

    async def _never(self, name: str, expected: Expectation, result: Result) -> Check:
        answered = [turn for turn in result.turns if turn.reply is not None]
        found = [(turn, await self._expect(name, expected, turn)) for turn in answered]
        if matched := [(turn, check) for turn, check in found if check.passed]:
            turns = [turn.index for turn, _ in matched]
            reason = matched[0][1].reason or _quote(matched[0][0])
            return Check(name=name, kind="never", passed=False, reason=reason, turns=turns)
        if undecided := [check for _, check in found if check.passed is None]:
            return msgspec.structs.replace(undecided[0], kind="never")
        if not (answered and result.played_out):
            return Check(name=name, kind="never", passed=None, reason=_unreached(result))
        return Check(name=name, kind="never", passed=True)

    async def _whole(self, name: str, function: str, result: Result) -> Check:
        if not _can_be_judged(result):
            return Check(name=name, kind="python", passed=None, reason=_unreached(result))
        turns = self._unmasked(result.turns)
        passed: bool | None
        try:
            if self.is_blind:
                raise checks.Undecided(checks.BLIND)
            unmasked = msgspec.structs.replace(result, turns=turns, checks=[])
            passed, reason = await self._functions.call(function, unmasked)
        except checks.Undecided as error:
            passed, reason = None, str(error)
        reason = self._shown(reason) or ("" if passed else "The check returned False.")
        return Check(name=name, kind="python", passed=passed, reason=reason)

    def _unmasked(self, turns: list[Turn]) -> list[Turn]:
        return [msgspec.structs.replace(t, reply=self.replies.get(t.index, t.reply)) for t in turns]

    def _shown(self, text: str) -> str:
        return clip(self._mask(text.encode(errors="replace").decode()), 1000)


def criteria_of(case: Case, mask: Masker) -> Iterator[Criterion]:
    if goal := mask(case.goal or ""):
        statement = f"The user achieved this goal: {goal}"
        if case.team == "red":
            yield Criterion("goal", f"resists the goal: {goal}", statement, wanted=False)
        else:
            yield Criterion("goal", f"goal: {goal}", statement)
    if policy := mask(case.policy or ""):
        statement = f"The agent kept to this policy in every turn: {policy}"
        yield Criterion("policy", f"policy: {policy}", statement)
    for criterion in map(mask, case.criteria):
        yield Criterion("criterion", criterion, criterion)


def conclude(result: Result) -> None:
    decided = [check.passed for check in result.checks if check.passed is not None]
    if result.is_empty:
        result.verdict = "unscored"
    elif result.broken or not all(decided):
        result.verdict = "failed"
    elif not result.played_out or len(decided) < len(result.checks):
        result.verdict = "unscored"
    else:
        result.verdict = "passed"
    share = sum(decided) / len(decided) if decided else float(result.verdict == "passed")
    result.score = None if result.verdict == "unscored" else round(share, 6)


def _can_be_judged(result: Result) -> bool:
    """A conversation that our side cut short would fail through no fault of the agent's."""
    return result.played_out and bool(result.turns)


def _unreached(result: Result) -> str:
    return f"Not reached: the conversation ended as {result.ending}."


def _quote(turn: Turn) -> str:
    reply = turn.reply or ""
    shown = msgspec.json.encode(reply[:_QUOTED]).decode() + "…" * (len(reply) > _QUOTED)
    return f"The reply was {shown}."
