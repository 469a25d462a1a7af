"""What every kind of check under `expect` and `never` has in common."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from spec27_host.engine.checks import proof
from spec27_host.engine.checks.check import Evidence, Undecided
from spec27_host.engine.checks.matching import Matcher
from spec27_host.records.transcript import Turn


class Subject(msgspec.Struct, frozen=True):
    """What a condition is tested on: one turn, or a whole conversation."""

    turns: list[Turn]
    evidence: Evidence
    is_forbidden: bool = False
    """Whether the agent must not meet the condition. A near match then counts as a match."""

    def matcher(self, **more: Any) -> Matcher:
        evidence = self.evidence
        hides = evidence.hides_a_secret
        return Matcher(evidence.mask, self.is_forbidden, hides_a_secret=hides, **more)

    @property
    def reply(self) -> str:
        """The last reply. Raises Undecided if a secret in it was masked and not kept."""
        reply = self.turns[-1].reply or ""
        self.evidence.require_unmasked(reply)
        return reply


class Finding(msgspec.Struct, frozen=True):
    """The outcome of testing a condition on a subject."""

    holds: bool
    detail: str = ""
    """What was found, where the reply does not show it."""
    turns: list[int] | None = None
    """The turns that show it, if those are not simply the subject's."""
    is_certain: bool = False
    """Whether what was seen settles the matter, whatever else went unseen."""


Test = Callable[[Any, Subject], Awaitable[Finding]]
"""Tests the spec's value on a subject. Raises Undecided if the evidence is not enough."""

ValueType = Literal[
    "text",
    "data",
    "mapping",
    "exceptions",
    "texts",
    "choices",
    "flag",
    "count",
    "seconds",
    "cost",
    "state",
    "tools",
    "sequence",
    "requests",
    "schema",
    "functions",
]


class Condition(NamedTuple):
    """One kind of check that a spec can put under `expect` or `never`."""

    takes: ValueType
    """The type of its value in a spec.

    With `texts`, `tools`, `requests` or `functions`, a list makes one check for each item.
    """
    test: Test
    source: proof.Source
    """The evidence that must be complete, unless a finding is certain without it."""
    reads: Literal["reply", "turns", "calls", "state"] = "reply"
    """What the test looks at.

    `reply` is the last turn alone, and `turns` is each turn. `calls` is the tool calls or the
    requests, whose order and number are taken across the turns. `state` is the final state.
    """
    is_negated: bool = False
    is_limit: bool = False
    """Whether an agent that does nothing meets the condition."""
    description: str = ""
    """What must hold for the check to pass, as the JSON Schema and the reference show it."""

    def described(self, description: str) -> "Condition":
        return self._replace(description=description)

    def negated(self) -> "Condition":
        return self._replace(is_negated=True, is_limit=True)

    async def find(self, value: Any, subject: Subject) -> Finding:
        """Run the test, and invert its finding if the condition is negated. Raises Undecided."""
        subject = replace(subject, is_forbidden=subject.is_forbidden != self.is_negated)
        try:
            finding = await self.test(value, subject)
        except Undecided:
            # If evidence is missing, that is the first thing to mend, and may be the cause.
            proof.require(self.source, subject.evidence, subject.turns)
            raise
        if not finding.is_certain:
            proof.require(self.source, subject.evidence, subject.turns)
        return replace(finding, holds=finding.holds != self.is_negated)
