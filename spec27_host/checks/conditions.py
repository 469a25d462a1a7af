"""What every kind of check under `expect` and `never` has in common."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from spec27_host.checks.check import Evidence
from spec27_host.records.transcript import Turn


class Subject(NamedTuple):
    """What a condition is tested on: one turn, or a whole conversation."""

    turns: list[Turn]
    evidence: Evidence
    is_forbidden: bool = False
    """Whether it is under `never`, where something that is nearly the same counts too."""

    @property
    def reply(self) -> str:
        """The last reply."""
        reply = self.turns[-1].reply or ""
        self.evidence.require_unmasked(reply)
        return reply


class Finding(NamedTuple):
    holds: bool
    detail: str = ""
    """What was found, where the reply does not show it."""
    turns: list[int] | None = None
    """The turns that show it, if those are not simply the subject's."""


Test = Callable[[Any, Subject], Awaitable[Finding]]
"""Takes the value from the spec. Raises Undecided if the evidence does not say."""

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
    "functions",
]


class Condition(NamedTuple):
    """One kind of check that a spec can put under `expect` or `never`."""

    takes: ValueType
    """What a spec gives it. With `texts`, `tools` or `functions`, a list is one check for each."""
    test: Test
    reads: Literal["reply", "turns", "calls", "state"] = "reply"
    """The last turn alone, each turn, calls whose order and number span the turns, or the state."""
    is_negated: bool = False
    is_limit: bool = False
    """Whether an agent that does nothing meets it."""

    def negated(self) -> "Condition":
        return self._replace(is_negated=True, is_limit=True)

    async def find(self, value: Any, subject: Subject) -> Finding:
        if not self.is_negated:
            return await self.test(value, subject)
        finding = await self.test(value, subject._replace(is_forbidden=False))
        return finding._replace(holds=not finding.holds)
