"""The Check protocol, and the evidence that a check looks at."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Protocol

from msgspec.structs import replace

from spec27_host.checks.judge import Judge
from spec27_host.records.cases import Case
from spec27_host.records.results import CheckResult, Lack
from spec27_host.records.state import WorldRecord
from spec27_host.records.transcript import IMPORTED, Transcript, Turn
from spec27_host.runtime.masking import MASK
from spec27_host.user_code.functions import Functions

Needs = Literal["turns", "judge", "checks"]


class Undecided(Exception):
    """A check can say neither yes nor no. The message says why."""

    def __init__(self, reason: str, lacks: Lack | None = None) -> None:
        super().__init__(reason)
        self.lacks = lacks


@dataclass
class Evidence:
    """All that is known of one conversation."""

    case: Case
    transcript: Transcript
    """With secrets masked. Once the conversation has ended, this is its Result."""
    unmasked_turns: list[Turn]
    """The session's own turns. Empty for a stored conversation."""
    has_lost_secrets: bool
    """Whether the agent gave away a secret, and only the masked text is left."""
    mask: Callable[[str], str]
    functions: Functions
    world: WorldRecord | None = None
    """The state that it ended in, with any secrets unless `has_lost_secrets`."""
    judge: Judge | None = None
    """None until it is time to ask."""
    results: list[CheckResult] = field(default_factory=list)
    """Those of the checks that came before."""

    @cached_property
    def turns(self) -> list[Turn]:
        """The turns as the agent gave them, secrets included."""
        if not self.unmasked_turns:
            return self.transcript.turns
        return [
            replace(
                turn, reply=own.reply, task=own.task, steps=own.steps, tool_calls=own.tool_calls
            )
            for turn, own in zip(self.transcript.turns, self.unmasked_turns, strict=False)
        ]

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
        """A conversation that our side cut short would fail through no fault of the agent's."""
        return self.transcript.played_out and bool(self.transcript.turns)

    @property
    def not_reached(self) -> str:
        return f"Not reached: the conversation ended as {self.transcript.ending}."

    def require_unmasked(self, text: str = MASK) -> None:
        """Raise Undecided if a secret was taken out of this text, or by default out of any."""
        if self.has_lost_secrets and MASK in text:
            raise Undecided(
                "A secret in the reply was not stored, so this new check needs a new run."
            )

    def require_tool_reports(self, *, whole: bool = True) -> None:
        """Raise Undecided unless a call that is not known can be taken not to have happened.

        Without `whole`, it is enough that some calls are known.
        """
        transcript = self.transcript
        if transcript.tool_evidence is None and transcript.reason == IMPORTED:
            raise Undecided(
                "The log has no tool call, or a result without its call, "
                "so it may have left them out. "
                "Export it with its tool calls.",
                "tool_reports",
            )
        if transcript.tool_evidence is None:
            unseen = "The gateway saw no answer of a model, and the" if transcript.view else "The"
            raise Undecided(
                f"{unseen} agent does not report its tool calls, so there is no evidence about "
                f"them. {'Have' if transcript.view else 'Add --observe, or have'} each tool call "
                "spec27.report_tool_call (in JavaScript, reportToolCall).",
                "tool_reports",
            )
        if whole and transcript.tool_evidence == "partial":
            raise Undecided(f"A call may have gone unseen. {transcript.gaps[0]}", "tool_reports")


class Check(Protocol):
    """Looks at the evidence, and gives passed, failed or undecided.

    A case's checks are made anew for each conversation, so one may remember what it has found.
    """

    id: str
    kind: str
    needs: Needs
    """The most that it needs: only the turns, the judge, or the results of the checks before it."""

    async def run(self, evidence: Evidence) -> CheckResult | None:
        """None if it has nothing to say of this conversation."""
