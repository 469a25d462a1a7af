"""A conversation of a run, with its verdict. Plain data, with secrets masked."""

from typing import Literal

import msgspec

from spec27_host.records.transcript import Transcript, Turn, Usage

Verdict = Literal["passed", "failed", "unscored"]
ORIGINAL = "original"


class Check(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    kind: str
    passed: bool | None
    """None if it could not be decided. There is never a default either way."""
    reason: str = ""
    turns: list[int] = []
    """The turns that the result rests on."""
    score: float | None = None
    """From 0 to 1, in a pack."""
    absent: Literal["not_applicable", "unavailable"] | None = None
    """Why it has no result, where nothing failed."""


class Wait(msgspec.Struct):
    """A turn that was a person's to take."""

    turn_index: int
    phase_id: str
    prompt_hint: str | None
    since: float
    timeout: float
    outcome: Literal["waiting", "answered", "timed_out", "skipped"] = "waiting"

    def status(self) -> dict[str, object]:
        about = {"turn_index": self.turn_index, "phase_id": self.phase_id}
        return {"awaiting_human": True, **about, "prompt_hint": self.prompt_hint or ""}

    def as_turn(self) -> Turn:
        index, phase = self.turn_index, self.phase_id
        return Turn(index=index, user="", reply=None, phase=phase, actor="human", at=self.since)


def add_usage(total: dict[str, Usage], more: dict[str, Usage]) -> None:
    for role, usage in more.items():
        total.setdefault(role, Usage()).add(usage)


class Result(Transcript, kw_only=True):
    agent: str
    case: str
    trial: int = 0
    variant: str | None = None
    """In a case with perturbations: `original`, or a kind and a number, as in `typos-1`."""
    varied_turns: int = 0
    category: str | None = None
    verdict: Verdict = "unscored"
    score: float | None = None
    """The share of its decided checks that passed. None while unscored."""
    checks: list[Check] = []
    usage: dict[str, Usage] = {}
    """By role."""
    masked: bool = False
    """Whether a reply held a secret, which its checks saw and this record lacks."""
    earlier_verdicts: list[Verdict] = []
    """What it had before each rescoring."""
    node: str | None = None
    """Where its sandbox was, in a cluster."""
    waits: list[Wait] = []
    sampled: bool = False
    """Whether it is in the queue for people to review."""
    human_preference: float | None = None
    """The share of its arena votes that it won."""
    validity: Literal["valid", "degraded", "invalid"] | None = None
    metrics: dict[str, float | None] = {}

    @property
    def went_unanswered(self) -> bool:
        """Whether a human phase timed out, and was to fail if it did."""
        return (self.ending, self.reason) == ("human_timeout", "fail")

    @property
    def is_complete(self) -> bool:
        return self.played_out and not (self.broken or self.went_unanswered)

    @property
    def is_empty(self) -> bool:
        """Whether the user never spoke, so that nothing is known of the agent."""
        return self.is_complete and not self.turns

    @property
    def label(self) -> str:
        return self.case + f" [{self.variant}]" * (self.variant not in (None, ORIGINAL))

    @property
    def why(self) -> str:
        """In one line, what kept it from passing."""
        if self.error is not None and (self.broken or self.verdict == "unscored"):
            said = f"{self.error.type}: " * bool(self.error.traceback) + self.error.message
            return f"{self.ending}: {said}"
        if self.verdict == "unscored" and not self.played_out:
            return (self.reason or self.ending or "unfinished").replace("_", " ")
        if self.is_empty:
            return "no person took a turn, and it had no other"
        wanted = False if self.verdict == "failed" else None
        found = (
            f"{c.name}: {c.reason}" for c in self.checks if c.passed is wanted and not c.absent
        )
        return "" if self.verdict == "passed" else next(found, "not judged yet")


class Sink:
    """Hears a conversation as it goes. This one keeps nothing."""

    def note(self, position: int, result: Result) -> None:
        """It has begun, or has been cut short."""

    def turn(self, conversation_id: str, turn: Turn) -> None:
        pass

    async def save(self, position: int, result: Result) -> None:
        """It has ended, or has been judged."""
