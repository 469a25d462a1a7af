"""Pin a stored conversation: turn it into a scripted case with the same messages and checks."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from spec27_host.agentclash import references
from spec27_host.agentclash.judges import JudgeCheck
from spec27_host.agentclash.validators import ValidatorCheck
from spec27_host.engine.checks.check import Check
from spec27_host.engine.checks.criteria import CriterionCheck
from spec27_host.engine.checks.expectations import (
    ConversationCheck,
    NeverCheck,
    TranscriptCheck,
    TurnCheck,
)
from spec27_host.engine.checks.state import paths_named_by
from spec27_host.records.cases import Case, Expectation, Phase, Say
from spec27_host.records.masking import MASK
from spec27_host.records.results import CheckResult, Result
from spec27_host.records.transcript import Turn

Script = Mapping[int, str]
"""The user's messages, by the index of their turn in the stored conversation."""

_VALIDATORS = {"contains": "contains", "exact_match": "equals", "regex_match": "regex"}


class Rule(NamedTuple):
    """One check of the stored conversation, as a scripted case would have it."""

    id: str
    name: str
    key: Literal["expect", "never", "checks", "criteria", "policy"]
    value: Any
    is_requirement: bool
    """Whether the agent must do something to pass, so that removing turns could alone fail it."""
    turn: int | None = None
    """For an `expect`, its turn, or None if it is about the whole conversation."""

    def produced(self, result: CheckResult) -> bool:
        """Whether a stored result came from this check. Old results have their name as their id."""
        return result.id in (self.id, self.name)


def script_of(case: Case, result: Result) -> Script:
    """Return the user's messages in a stored conversation.

    A scripted message in which a secret was masked is taken from the case, which still has the
    secret. A conversation with no turns, as when the agent did not load, gets one greeting.
    """
    written = {
        turn.index: say.text
        for phase in case.phases
        for say, turn in zip(phase.turns, _turns_of(phase, result), strict=False)
        if MASK in turn.user
    }
    return {turn.index: written.get(turn.index, turn.user) for turn in result.turns} or {0: "Hello"}


def _turns_of(phase: Phase, result: Result) -> list[Turn]:
    return [turn for turn in result.turns if turn.phase == phase.id]


def assemble(case: Case, script: Script, rules: Sequence[Rule]) -> Case:
    """Return a scripted case that sends `script` and checks `rules`, set up as `case` was."""

    def values(key: str, turn: int | None = None) -> list[Any]:
        return [rule.value for rule in rules if (rule.key, rule.turn) == (key, turn)]

    turns = [Say(text=text, expect=values("expect", index)) for index, text in script.items()]
    return Case(
        name=case.name,  # The agent can read it.
        category=case.category,
        tags=case.tags,
        instructions=case.whole_instructions,
        context=case.context,
        given=case.given,
        faults=case.faults,
        inject=case.inject,
        # A Python check may read these.
        variables=case.variables if any(_is_python(rule) for rule in rules) else {},
        phases=[Phase(id="script", actor="scripted", turns=turns)],
        expect=_with_state_exceptions(values("expect"), case),
        never=values("never"),
        checks=values("checks"),
        criteria=values("criteria"),
        policy=next(iter(values("policy")), None),
    )


def _with_state_exceptions(expected: list[Expectation], case: Case) -> list[Expectation]:
    """Add the paths of any dropped `state` checks to the exceptions of the expectations.

    `state_unchanged_elsewhere` allows the changes that the case's `state` checks name. It must
    still allow them when those checks are left out of the scripted case.
    """
    named = [each.value for each in case.expect if each.kind == "state" and each not in expected]
    paths = [path for pattern in named for path in paths_named_by(pattern)]

    def widened(value: Any) -> dict[str, list[str]]:
        return {"except": [*(value["except"] if isinstance(value, dict) else []), *paths]}

    return [
        Expectation(kind=each.kind, value=widened(each.value))
        if paths and each.kind == "state_unchanged_elsewhere"
        else each
        for each in expected
    ]


def _is_python(rule: Rule) -> bool:
    return rule.key == "checks" or getattr(rule.value, "kind", None) == "python"


def rules_of(case: Case, checks: Iterable[Check], result: Result) -> list[Rule]:
    """Return the checks that counted in the result and that a scripted case can express."""
    rules = [rule for check in checks for rule in _rule_for(check, case, result)]
    if not result.played_out:
        return rules
    counted = [found for found in result.checks if found.advisory or not found.absent]
    return [rule for rule in rules if any(map(rule.produced, counted))]


def _rule_for(check: Check, case: Case, result: Result) -> Iterator[Rule]:
    """Yield the rule for a check, or nothing if a scripted case cannot express the check."""
    match check:
        case TurnCheck(expectation=expected) if not case.only_steers:
            if expected.kind == "trimmed_equals":
                pattern = rf"\A\s*{re.escape(expected.value)}\s*\Z"
                expected = Expectation(kind="regex", value=pattern)
            is_requirement = not check.condition.is_limit
            for turn in _turns_of(check.phase, result)[check.number : check.number + 1]:
                name = check.name_at(turn.index)
                yield Rule(check.id, name, "expect", expected, is_requirement, turn.index)
        case TranscriptCheck():
            yield Rule(check.id, check.name, "checks", check.expectation.value, True)
        case ConversationCheck():
            yield Rule(
                check.id, check.name, "expect", check.expectation, not check.condition.is_limit
            )
        case NeverCheck():
            yield Rule(check.id, check.name, "never", check.expectation, False)
        case CriterionCheck(kind="policy"):
            yield Rule(check.id, check.name, "policy", case.policy, False)
        case CriterionCheck(criterion=criterion):
            yield _criterion(check.id, check.name, criterion.statement, criterion.wanted)
        case JudgeCheck(judge=judge) if judge.mode == "assertion":
            yield _criterion(check.id, check.name, judge.question, judge.expect)
        case ValidatorCheck(validator=validator) if validator.type in _VALIDATORS and result.turns:
            wanted = references.text_of(validator.expected, validator.evidence, result.turns)
            if wanted and validator.target.removeprefix("run.") == "final_output":
                expected = Expectation(kind=_VALIDATORS[validator.type], value=wanted)
                yield Rule(check.id, check.name, "expect", expected, True, len(result.turns) - 1)


def _criterion(id: str, name: str, statement: str, wanted: bool) -> Rule:
    """Return a rule for a judged statement. It is negated if it is wanted to be false."""
    return Rule(
        id, name, "criteria", statement if wanted else f"This is false: {statement}", wanted
    )
