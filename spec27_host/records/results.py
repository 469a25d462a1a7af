"""A conversation of a run, with its checks and its verdict. Secrets are masked."""

from typing import Literal

import msgspec

from spec27_host.records.cases import ORIGINAL
from spec27_host.records.transcript import Transcript, Turn, Usage

Verdict = Literal["passed", "failed", "unscored"]
Lack = Literal["judge", "tool_reports", "usage", "python", "time", "state"]
JUDGED_KINDS = ("goal", "policy", "criterion", "judge")


class CheckResult(msgspec.Struct, frozen=True, kw_only=True):
    """What one check found in one conversation."""

    id: str = ""
    """The same in every run of its case, and different for each of the case's checks."""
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
    advisory: bool = False
    """Whether it bears on the verdict only through another check, as a pack's validators do."""
    lacks: Lack | None = None
    """The evidence without which it could not have passed, whatever the agent did."""

    @property
    def decides(self) -> bool:
        return not (self.advisory or self.absent)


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


def total_usage(*parts: dict[str, Usage]) -> dict[str, Usage]:
    """Add up usage by role."""
    total: dict[str, Usage] = {}
    for part in parts:
        for role, usage in part.items():
            if usage.calls:
                total.setdefault(role, Usage()).add(usage)
    return total


class Result(Transcript, kw_only=True):
    """A transcript, with its place in a run and how it was scored."""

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
    checks: list[CheckResult] = []
    usage: dict[str, Usage] = {}
    """By role."""
    masked: bool = False
    """Whether the agent gave away a secret, which its checks saw and this record lacks."""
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
    spec: str | None = None
    """The name of its spec, in a run of several."""
    tags: list[str] = []
    known_failure: str | None = None
    """Why its case is expected to fail."""
    branches: list["Result"] = []
    """The other branches of a red team's search. They are scored, and never counted as trials."""
    packed_traffic: bytes | None = None
    """The answers that an observed agent got, with which `spec27 try --from` reopens it."""

    @property
    def failing_turn(self) -> int:
        """The turn in which it broke or its deciding check failed, or else its last."""
        cited = check.turns if (check := self.deciding_check) else []
        return cited[0] if cited else max(0, len(self.turns) - 1)

    @property
    def turn_to_reopen(self) -> int:
        """The turn that failed. If nothing failed, the one after its last reply."""
        if self.verdict == "failed":
            return self.failing_turn
        return sum(turn.reply is not None for turn in self.turns)

    @property
    def is_known_failure(self) -> bool:
        """Whether it failed as expected. An agent that does not load has not been tested."""
        has_failed = self.verdict == "failed" and self.ending != "load_error"
        return has_failed and self.known_failure is not None

    @property
    def went_unanswered(self) -> bool:
        """Whether a human phase timed out, and was to fail if it did."""
        return (self.ending, self.reason) == ("human_timeout", "fail")

    @property
    def is_complete(self) -> bool:
        return self.played_out and not (self.broken or self.went_unanswered)

    @property
    def is_empty(self) -> bool:
        """Whether nothing is known of the agent: the user never spoke, or a log has no answer."""
        return self.is_complete and not any(t.reply is not None or t.steps for t in self.turns)

    @property
    def awaits_judge(self) -> bool:
        return any(check.lacks == "judge" for check in self.checks)

    def is_rated(self, run_has_unscored: bool) -> bool:
        """Whether it counts in pass rates and comparisons.

        While evidence is lacking, failures can still be decided but passes cannot, so counting
        those failures would lower the rate. The same holds of a conversation that our side cut
        short, or whose Python check raised or usage went unreported, until the run's other
        conversations have all been scored.
        """
        if self.verdict != "failed":
            return self.verdict == "passed"
        if not self.played_out:
            return not run_has_unscored
        lacking = {check.lacks for check in self.checks if check.decides and check.lacks}
        if lacking & {"judge", "tool_reports"}:
            return False
        return not (lacking and run_has_unscored) or self.broken

    @property
    def full_name(self) -> str:
        """The name of its case, after that of its spec in a run of several."""
        return self.case if self.spec is None else f"{self.spec}/{self.case}"

    @property
    def label(self) -> str:
        name = self.full_name
        return name if self.variant in (None, ORIGINAL) else f"{name} [{self.variant}]"

    @property
    def deciding_check(self) -> CheckResult | None:
        """The first check that kept it from passing. None if something else did."""
        if self.verdict == "passed" or self._fault():
            return None
        if self.verdict == "failed":
            return next((c for c in self.checks if c.passed is False and c.decides), None)
        return next((c for c in self.checks if c.passed is None and not c.absent), None)

    @property
    def why(self) -> str:
        """In one line, what kept it from passing."""
        if self.verdict == "passed":
            return ""
        if check := self.deciding_check:
            return f"{check.name}: {check.reason}"
        return self._fault() or "not judged yet"

    def _fault(self) -> str | None:
        """What kept it from passing, if that was not a check."""
        if self.error is not None and (self.broken or self.verdict == "unscored"):
            kind = f"{self.error.type}: " if self.error.traceback else ""
            return f"{self.ending}: {kind}{self.error.message}"
        if self.verdict == "unscored" and not self.played_out:
            return (self.reason or self.ending or "unfinished").replace("_", " ")
        if not self.is_empty:
            return None
        if self.turns:
            return "the agent never answered"
        return (
            "no person took a turn, and it had no other" if self.waits else "the user never spoke"
        )
