"""The Check protocol, and the evidence that a check looks at."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Protocol

from msgspec.structs import replace

from spec27_host.formats.offers import offered_in
from spec27_host.records.cases import Case
from spec27_host.records.masking import MASK, Masker
from spec27_host.records.results import CheckResult, Lack
from spec27_host.records.state import WorldRecord
from spec27_host.records.transcript import ModelStep, Transcript, Turn

if TYPE_CHECKING:  # Reading a spec imports this module, and needs neither models nor an event loop.
    from spec27_host.engine.checks.judge import Judge
    from spec27_host.engine.user_code.functions import Functions

Needs = Literal["turns", "judge", "checks"]
"""What a check depends on: only the turns, also the judge, or the results of earlier checks."""


class Undecided(Exception):
    """Raised when a check can neither pass nor fail. The message says why.

    `lacks` names the kind of evidence that is missing, if that is the cause.
    """

    def __init__(self, reason: str, lacks: Lack | None = None) -> None:
        super().__init__(reason)
        self.lacks = lacks


@dataclass
class Evidence:
    """Everything that a check can know about one conversation."""

    case: Case
    transcript: Transcript
    """The transcript, with secrets masked. Once the conversation has ended, this is its Result."""
    turns: list[Turn]
    world: WorldRecord | None
    """The turns and the final state as they were, with their secrets unless those are `lost`."""
    mask: Masker
    functions: "Functions"
    declared_tools: Collection[str] = ()
    """The tools that the spec says the agent has."""
    lost: Collection[str] = ()
    """The texts that stand for a secret whose value is gone: the mask, or a replay's stand-ins."""
    judge: "Judge | None" = None
    """None in the first round of grading, which asks no model."""
    results: list[CheckResult] = field(default_factory=list)
    """The results of the checks that have already run."""

    @cached_property
    def phase_turns(self) -> dict[str | None, list[Turn]]:
        """The turns that were answered, by phase."""
        found: dict[str | None, list[Turn]] = {}
        for turn in self.turns:
            if turn.reply is not None:
                found.setdefault(turn.phase, []).append(turn)
        return found

    @property
    def can_be_judged(self) -> bool:
        """Whether the conversation has turns and was not cut short by Spec27 or its simulator.

        A conversation that was cut short could fail a check even though the agent did nothing
        wrong.
        """
        return self.transcript.played_out and bool(self.transcript.turns)

    @property
    def not_reached(self) -> str:
        """The reason to give for a check whose turn never came."""
        return f"Not reached: the conversation ended as {self.transcript.ending}."

    def hides_a_secret(self, value: object) -> bool:
        return any(text in str(value) for text in self.lost)

    def require_unmasked(self, value: object) -> None:
        """Raise Undecided if something has taken the place of a secret in a text or in data."""
        if MASK in self.lost and not self.transcript.replayed and MASK in str(value):
            raise Undecided(
                "A secret in the reply was not stored, so this new check needs a new run."
            )
        if self.hides_a_secret(value):
            raise Undecided(
                "It reads a credential that the recording does not have. Set the secret if it is "
                "one of the agent's, or else record again."
            )

    @property
    def state(self) -> WorldRecord:
        """The final state. Raises Undecided if none was read."""
        if self.world is not None:
            return self.world
        if not self.transcript.played_out or self.transcript.broken:
            raise Undecided(
                f"No state was read: the conversation ended as {self.transcript.ending}."
            )
        raise Undecided(
            "The conversation has no state. Give the spec a fixture or a service that defines "
            "state().",
            "state",
        )

    @cached_property
    def model_calls(self) -> list[ModelStep]:
        """The calls to models, each with its whole request."""
        steps = (step for turn in self.turns for step in turn.steps)
        calls = [step for step in (*steps, *self.transcript.steps) if isinstance(step, ModelStep)]
        requests = self.transcript.model_requests()
        return [replace(call, request=whole) for call, whole in zip(calls, requests, strict=True)]

    @cached_property
    def offered_tools(self) -> dict[str, list[Any]]:
        """The tools that the model was offered, each with the schemas of its arguments."""
        offered: dict[str, list[Any]] = {}
        for call in self.model_calls:
            for name, schema in offered_in(call.request, call.response):
                if schema not in offered.setdefault(name, []):
                    offered[name].append(schema)
        return offered


class Check(Protocol):
    """A check looks at the evidence, and gives passed, failed or undecided.

    A case's checks are created for each conversation, so a check may remember what it has found.
    """

    id: str
    kind: str
    needs: Needs

    async def run(self, evidence: Evidence) -> CheckResult | None:
        """Return the check's result, or None if the check does not apply to this conversation."""
