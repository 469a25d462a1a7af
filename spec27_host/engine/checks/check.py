"""The Check protocol, and the evidence that a check looks at."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Protocol

from spec27_host.records.cases import Case
from spec27_host.records.masking import MASK
from spec27_host.records.results import CheckResult, Lack
from spec27_host.records.state import WorldRecord
from spec27_host.records.transcript import IMPORTED, Transcript, Turn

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
    """The turns and the final state as they were, with their secrets unless `has_lost_secrets`."""
    mask: Callable[[str], str]
    functions: "Functions"
    has_lost_secrets: bool = False
    """Whether the agent gave away a secret, and only the masked text is left."""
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

    def require_unmasked(self, text: str = MASK) -> None:
        """Raise Undecided if a secret was masked in `text` and the original was not kept.

        Without `text`, raise if that happened anywhere in the conversation.
        """
        if self.has_lost_secrets and MASK in text:
            raise Undecided(
                "A secret in the reply was not stored, so this new check needs a new run."
            )

    def require_tool_reports(self, *, whole: bool = True) -> None:
        """Raise Undecided unless every tool call of the agent is known.

        With `whole=False`, it is enough that some calls are known.
        """
        transcript = self.transcript
        if transcript.tool_evidence is None and transcript.reason == IMPORTED:
            raise Undecided(
                "The log has no tool calls, or has a result without its call, so the export "
                "may have left them out. Export the log with its tool calls.",
                "tool_reports",
            )
        if transcript.tool_evidence is None and transcript.view and transcript.broken:
            raise Undecided(
                "The agent broke before the gateway saw a response from a model, so there is no "
                "evidence about its tool calls.",
                "tool_reports",
            )
        if transcript.tool_evidence is None:
            if transcript.view:
                cause = "The gateway saw no response from a model, and the agent"
                remedy = "Have"
            else:
                cause = "The agent"
                remedy = "Add --observe, or have"
            raise Undecided(
                f"{cause} does not report its tool calls, so there is no evidence about them. "
                f"{remedy} each tool call spec27.report_tool_call (in JavaScript, reportToolCall).",
                "tool_reports",
            )
        if whole and transcript.tool_evidence == "partial":
            raise Undecided(f"A call may have gone unseen. {transcript.gaps[0]}", "tool_reports")


class Check(Protocol):
    """A check looks at the evidence, and gives passed, failed or undecided.

    A case's checks are created for each conversation, so a check may remember what it has found.
    """

    id: str
    kind: str
    needs: Needs

    async def run(self, evidence: Evidence) -> CheckResult | None:
        """Return the check's result, or None if the check does not apply to this conversation."""
