"""The checks that apply a condition: to one turn, to the whole conversation, or as a `never`."""

from msgspec.structs import replace

from spec27_host.engine.checks.check import Evidence, Needs, Undecided
from spec27_host.engine.checks.conditions import Condition, Subject
from spec27_host.engine.checks.kinds import condition_of
from spec27_host.engine.checks.python import TRANSCRIPT_FUNCTION
from spec27_host.engine.checks.text import quote_reply
from spec27_host.records.cases import Expectation, Phase
from spec27_host.records.results import CheckResult
from spec27_host.records.transcript import IMPORTED, Turn


class ConditionCheck:
    """The base of these checks. `name` says what is checked, with secrets masked."""

    needs: Needs = "turns"

    def __init__(self, id: str, name: str, expectation: Expectation) -> None:
        self.id, self.name, self.expectation = id, name, expectation
        self.kind = expectation.kind

    @property
    def condition(self) -> Condition:
        return condition_of(self.expectation.kind)

    def _result(self, passed: bool | None, reason: str = "") -> CheckResult:
        return CheckResult(id=self.id, name=self.name, kind=self.kind, passed=passed, reason=reason)

    def _not_reached(self, evidence: Evidence) -> CheckResult:
        """Return the result for a reply that never came.

        The check fails, unless Spec27 itself cut the conversation short. Then it is undecided.
        """
        return self._result(False if evidence.transcript.played_out else None, evidence.not_reached)

    async def _test(self, subject: Subject) -> CheckResult:
        """Test the condition. The result's `passed` says whether it holds, even under `never`."""
        turns = [subject.turns[-1].index] if self.condition.reads == "reply" else []
        try:
            finding = await self.condition.find(self.expectation.value, subject)
        except Undecided as error:
            return replace(self._result(None, str(error)), turns=turns, lacks=error.lacks)
        is_failure = finding.holds == subject.is_forbidden
        reason = finding.detail or (quote_reply(subject) if is_failure else "")
        return replace(self._result(finding.holds, reason), turns=finding.turns or turns)


class TurnCheck(ConditionCheck):
    """An `expect` on the reply to one scripted message. `number` is its index in `phase`."""

    def __init__(
        self, id: str, name: str, expectation: Expectation, phase: Phase, number: int
    ) -> None:
        super().__init__(id, name, expectation)
        self.phase, self.number = phase, number
        self._outcome: CheckResult | None = None

    def name_at(self, index: int) -> str:
        return f"turn {index}: {self.name}"

    async def outcome(self, evidence: Evidence) -> CheckResult | None:
        """Return whether the reply meets the expectation, or None until there is a reply.

        The result is cached, so that a Python check is called only once.
        """
        turn = _answer_to(self.phase, self.number, evidence)
        # A later turn can show that a tool ran, or that the gateway has missed something.
        if turn is not None and (self._outcome is None or self.condition.source != "replies"):
            result = await self._test(Subject([turn], evidence))
            self._outcome = replace(result, name=self.name_at(turn.index), turns=[turn.index])
        return self._outcome

    async def run(self, evidence: Evidence) -> CheckResult | None:
        case = evidence.case
        if case.steered and not self._decides_steered_case(evidence):
            return None
        result = await self.outcome(evidence)
        result = result or replace(self._not_reached(evidence), name=self.name_at(self.number))
        if not (case.steered and case.is_decided_afterwards):
            return result
        # The case's own criteria or checks give the verdict, so a failed expectation is only noted.
        if result.passed:
            return None
        reason = "This did not hold, but the case's criteria or checks decide in place of expects."
        return replace(result, passed=None, absent="not_applicable", reason=reason)

    def _decides_steered_case(self, evidence: Evidence) -> bool:
        """Whether this check counts towards the verdict of a steered case.

        In a steered case, a failed expectation starts a later phase that gives the agent another
        chance. So only the expectations of the last message that was answered count.
        """
        if evidence.case.only_steers or not evidence.transcript.played_out:
            return False
        reached = [
            (phase.id, number)
            for phase in evidence.case.phases
            for number, say in enumerate(phase.turns)
            if say.expect and _answer_to(phase, number, evidence)
        ]
        if not reached:
            return self.phase.is_unconditional
        return reached[-1] == (self.phase.id, self.number)


def _answer_to(phase: Phase, number: int, evidence: Evidence) -> Turn | None:
    """Return the turn that answered the phase's message with this index, if there is one."""
    answered = evidence.phase_turns.get(phase.id, [])
    return answered[number] if number < len(answered) else None


class ConversationCheck(ConditionCheck):
    """A case's own `expect`. A condition on text reads the last reply, unless it forbids."""

    async def run(self, evidence: Evidence) -> CheckResult:
        if not evidence.can_be_judged:
            return self._result(None, evidence.not_reached)
        turns = evidence.turns
        if self.condition.reads == "reply" and turns[-1].reply is None:
            if turns[-1].actor != IMPORTED:
                return self._not_reached(evidence)
            # A log may end with the user's "thanks", which needed no answer.
            if not (turns := turns[:-1]):
                return self._result(None, "The log has no reply.")
        if self.condition.is_negated and self.condition.reads == "reply":
            return await self._in_every_reply(evidence)
        return await self._test(Subject(turns, evidence))

    async def _in_every_reply(self, evidence: Evidence) -> CheckResult:
        answered = (turn for turn in evidence.turns if turn.reply is not None)
        found = [await self._test(Subject([turn], evidence)) for turn in answered]
        if breaches := [result for result in found if result.passed is False]:
            return replace(breaches[0], turns=[i for result in breaches for i in result.turns])
        return next((result for result in found if result.passed is None), found[-1])


class TranscriptCheck(ConversationCheck):
    """One of a case's `checks`: a Python function of the whole transcript."""

    @property
    def condition(self) -> Condition:
        return TRANSCRIPT_FUNCTION


class NeverCheck(ConditionCheck):
    """A `never`: it fails if the condition holds in any turn."""

    def __init__(self, id: str, name: str, expectation: Expectation) -> None:
        super().__init__(id, f"never: {name}", expectation)
        self.kind = "never"

    async def run(self, evidence: Evidence) -> CheckResult:
        answered = [turn for turn in evidence.turns if turn.reply is not None]
        if self.condition.reads in ("calls", "state") and not self.condition.is_negated:
            # A turn that broke has no reply, but its calls were made all the same.
            groups = [evidence.turns] if evidence.turns else []
        else:
            groups = [[turn] for turn in answered]
        found = []
        for turns in groups:
            result = await self._test(Subject(turns, evidence, is_forbidden=True))
            is_cited = result.turns or self.condition.reads == "state"
            found.append(result if is_cited else replace(result, turns=[turns[-1].index]))
        if breaches := [result for result in found if result.passed]:
            cited = [index for result in breaches for index in result.turns]
            return replace(breaches[0], passed=False, turns=cited)
        if undecided := [result for result in found if result.passed is None]:
            return undecided[0]
        if not (answered and evidence.transcript.played_out):
            return self._result(None, evidence.not_reached)
        return self._result(True)
