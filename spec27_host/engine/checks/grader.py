"""Run a case's checks on one conversation."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from spec27_host.engine.checks.check import Check, Evidence
from spec27_host.engine.checks.compiling import REPEAT_MARK
from spec27_host.engine.checks.expectations import TurnCheck
from spec27_host.engine.checks.judge import Judge
from spec27_host.engine.checks.verdict import with_verdict
from spec27_host.engine.llm.recording import current_tape
from spec27_host.engine.user_code.functions import Functions
from spec27_host.records.cases import Case
from spec27_host.records.clipping import clip, valid_text
from spec27_host.records.conversation_log import ConversationLog
from spec27_host.records.masking import MASK, Masker
from spec27_host.records.results import CheckResult, Result, total_usage
from spec27_host.records.transcript import Transcript

_MAY_BE_THE_STAND_IN = (
    "It came out otherwise when recorded, and the cause may be a stand-in that the agent has in "
    "place of a credential. Record again, or run it live."
)


@dataclass
class Grader:
    """Scores one conversation: while it runs, at its end, and again when the judge is asked."""

    case: Case
    checks: list[Check]
    functions: Functions
    mask: Masker
    make_judge: Callable[[Transcript], Judge]
    log: ConversationLog | None
    """The conversation's log, which has its secrets. A stored conversation has none."""
    add_figures: Callable[[Case, Result], Result] | None = None
    """Adds what a pack reports besides its checks."""
    declared_tools: Collection[str] = ()

    def __post_init__(self) -> None:
        self._cached_results: dict[str, CheckResult | None] = {}
        self._turn_checks: dict[tuple[str | None, int], list[TurnCheck]] = {}
        for check in self.checks:
            if isinstance(check, TurnCheck):
                self._turn_checks.setdefault((check.phase.id, check.number), []).append(check)

    async def misses(self, number: int) -> bool:
        """Whether the last reply fails an expectation of its phase's message with this index."""
        evidence = self._evidence()
        checks = self._turn_checks.get((evidence.turns[-1].phase, number), [])
        return _any_failed([await check.outcome(evidence) for check in checks])

    async def fails_so_far(self, kind: str) -> bool:
        """Whether a check of this kind fails on a conversation that is under way."""
        evidence = self._evidence()
        return _any_failed([await c.run(evidence) for c in self.checks if c.kind == kind])

    async def grade(self, result: Result, *, ask_judge: bool = False) -> Result:
        """Return the result with its checks and its verdict.

        A check that needs only the turns runs once, however often this is called.
        """
        evidence = self._evidence(replace(result, checks=[], verdict="unscored", score=None))
        if result.masked and self.log is None:
            evidence.lost = [MASK]
        evidence.judge = judge = self.make_judge(result) if ask_judge else None
        for check in self.checks:
            if check.id in self._cached_results:
                found = self._cached_results[check.id]
            elif found := await check.run(evidence):
                kept = _stored_result_to_keep(found, result) if check.needs == "turns" else None
                found = kept or self._with_safe_reason(self._as_when_recorded(found))
            if check.needs == "turns":
                self._cached_results[check.id] = found
            if found is not None:
                evidence.results.append(found)
        if judge is not None:
            result = replace(result, usage=total_usage(result.usage, {"judge": judge.usage}))
        # A judge that missed before is asked afresh. A simulator's miss ended the conversation.
        tape, missed = current_tape.get(), result.model_call_missed and not result.played_out
        result = replace(result, model_call_missed=missed or bool(tape and tape.has_missed))
        result = with_verdict(result, evidence.results)
        return self.add_figures(self.case, result) if self.add_figures else result

    async def update(self, result: Result) -> Result:
        """Grade a stored result again, as after a vote. Only checks that read other checks run."""
        stored = {check.id: check for check in result.checks}
        for check in self.checks:
            if check.needs != "checks":
                self._cached_results[check.id] = stored.get(check.id)
        return await self.grade(result)

    def _evidence(self, result: Result | None = None) -> Evidence:
        """Return the evidence of a result, or else of the conversation that is under way."""
        log, transcript = self.log, result or (self.log.transcript if self.log else None)
        assert transcript is not None
        turns, world = (log.turns, log.last_state) if log else (transcript.turns, transcript.world)
        lost = log.described.stand_ins if log else ()
        return Evidence(
            self.case,
            transcript,
            turns,
            world,
            self._mask,
            self.functions,
            self.declared_tools,
            lost,
        )

    @property
    def _mask(self) -> Masker:
        return self.log.mask if self.log else self.mask

    def _as_when_recorded(self, found: CheckResult) -> CheckResult:
        """Decide a check that reads a stand-in, if it once read the same with the real value."""
        recorded = self.log.described.recorded_checks if self.log else {}
        expected = self.log.described.expected_checks.get(found.id) if self.log else None
        if None not in (expected, found.passed) and expected != found.passed:
            return replace(found, passed=None, reason=_MAY_BE_THE_STAND_IN)
        # A Python check may have been edited, and still has its id.
        if found.passed is not None or found.id not in recorded or "/python/" in found.id:
            return found
        if not self.log or found.lacks or not self.log.transcript.played_out:
            return found
        reason = "It failed when this conversation was recorded, with the real credentials."
        return replace(
            found, passed=recorded[found.id], reason="" if recorded[found.id] else reason
        )

    def _with_safe_reason(self, found: CheckResult) -> CheckResult:
        """Return the result with its reason made valid UTF-8, masked and shortened."""
        if not found.reason:
            return found
        reason = self._mask(self.mask(valid_text(found.reason)))
        return replace(found, reason=clip(reason, 1000))


def _any_failed(results: Iterable[CheckResult | None]) -> bool:
    return any(result is not None and result.passed is False for result in results)


def _stored_result_to_keep(new: CheckResult, stored: Result) -> CheckResult | None:
    """Return the stored result to use in place of `new`, if the check involved a secret.

    A check that saw a secret, or looked for one, cannot be repeated on masked text. Checks for
    different secrets look the same once they are masked, so if one of them failed, they all fail.
    """
    is_about_a_secret = MASK in new.name or (stored.masked and new.passed is None)
    if not is_about_a_secret or new.absent:
        return None
    earlier = [
        old
        for old in stored.checks
        if old.passed is not None and _without_repeat(old.id) in (_without_repeat(new.id), new.name)
    ]
    worst = min(earlier, key=lambda old: bool(old.passed), default=None)
    return None if worst is None else replace(worst, id=new.id, name=new.name)


def _without_repeat(id: str) -> str:
    """Return an id without a suffix such as `#2`."""
    start, _, number = id.rpartition(REPEAT_MARK)
    return start if start and number.isdigit() else id
