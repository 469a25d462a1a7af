"""A conversation as a script: what its user said, and the checks that a script can carry."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from spec27_host.records.results import Result
from spec27_host.records.transcript import Turn
from spec27_host.runtime.masking import MASK, Masker
from spec27_host.scoring import checks, evidence
from spec27_host.scoring.scorer import criteria_of
from spec27_host.specs.card import Scorecard
from spec27_host.specs.model import Case, Expectation, Phase, Say

Script = Mapping[int, str]
"""The user's messages, by their places in the conversation that was stored."""

_VALIDATORS = {"contains": "contains", "exact_match": "equals", "regex_match": "regex"}


class Rule(NamedTuple):
    """One check, under the name that it has in the stored conversation."""

    name: str
    key: Literal["expect", "never", "checks", "criteria", "policy"]
    value: Any
    demands: bool
    """Whether it asks for something, so that a conversation could fail by merely being short."""
    turn: int = -1


def script_of(case: Case, result: Result) -> Script:
    """Only the case still has a secret that its user said."""
    written = {turn.index: say.text for turn, say in _scripted(case, result) if MASK in turn.user}
    return {turn.index: written.get(turn.index, turn.user) for turn in result.turns} or {0: "Hello"}


def _scripted(case: Case, result: Result) -> Iterator[tuple[Turn, Say]]:
    scripts = {phase.id: iter(phase.turns) for phase in case.phases}
    return ((t, next(scripts[t.phase or ""])) for t in result.turns if t.actor == "scripted")


def assemble(case: Case, script: Script, rules: Sequence[Rule]) -> Case:
    def values(key: str, turn: int = -1) -> list[Any]:
        return [rule.value for rule in rules if (rule.key, rule.turn) == (key, turn)]

    turns = [Say(text=text, expect=values("expect", index)) for index, text in script.items()]
    return Case(
        name=case.name,  # The agent can read it.
        category=case.category,
        instructions=case.instructions,
        context=case.context,
        phases=[Phase(id="script", actor="scripted", turns=turns)],
        never=values("never"),
        checks=values("checks"),
        criteria=values("criteria"),
        policy=next(iter(values("policy")), None),
    )


def rules_of(case: Case, result: Result, mask: Masker) -> list[Rule]:
    """Those that bore on its verdict."""
    if case.scorecard:
        return list(_of_pack(case.scorecard, result))
    rules = list(_of_turns(case, result, mask))
    rules += [Rule(f"never: {checks.describe(e, mask)}", "never", e, False) for e in case.never]
    rules += [Rule(f"python {os.path.basename(f)}", "checks", f, True) for f in case.checks]
    for kind, name, statement, wanted in criteria_of(case, mask):
        if kind == "policy":
            rules.append(Rule(name, "policy", case.policy, False))
        else:
            rules.append(_criterion(name, statement, wanted))
    scored = {check.name for check in result.checks}
    return [rule for rule in rules if rule.name in scored or not result.played_out]


def _criterion(name: str, statement: str, wanted: bool) -> Rule:
    return Rule(name, "criteria", statement if wanted else f"This is false: {statement}", wanted)


def _of_turns(case: Case, result: Result, mask: Masker) -> Iterator[Rule]:
    for turn, say in _scripted(case, result):
        for expected in say.expect:
            name = f"turn {turn.index}: {checks.describe(expected, mask)}"
            if expected.kind == "trimmed_equals":
                pattern = rf"\A\s*{re.escape(str(expected.value))}\s*\Z"
                expected = Expectation(kind="regex", value=pattern)
            demands = not expected.kind.startswith(("not_", "max_"))
            yield Rule(name, "expect", expected, demands, turn.index)


def _of_pack(card: Scorecard, result: Result) -> Iterator[Rule]:
    for validator in card.validators:
        kind, target = _VALIDATORS.get(validator.type), validator.target
        wanted = evidence.text_of(validator.expected, card, result.turns)
        if kind and wanted and result.turns and target.removeprefix("run.") == "final_output":
            expected, last = Expectation(kind=kind, value=wanted), len(result.turns) - 1
            yield Rule(f"validator {validator.key}", "expect", expected, True, last)
    for judge in card.judges:
        if judge.mode == "assertion":
            yield _criterion(f"judge {judge.key}", judge.question, judge.expect)
