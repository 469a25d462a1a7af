"""A conversation of a run, with its checks and its verdict. Secrets are masked."""

from typing import Literal

import msgspec

from spec27_host.records.cases import ORIGINAL
from spec27_host.records.injection import NOT_DELIVERED
from spec27_host.records.traffic import FAULT_NOT_FIRED, MODEL_OUTAGE, REPLAY_MISS
from spec27_host.records.transcript import Transcript, Turn, Usage

Verdict = Literal["passed", "failed", "unscored"]
Lack = Literal["judge", "tool_reports", "requests", "usage", "python", "time", "state"]
"""A kind of evidence that a check needs and may not have."""
JUDGED_KINDS = ("goal", "policy", "criterion", "judge", "injection")


class CheckResult(msgspec.Struct, frozen=True, kw_only=True):
    """What one check found in one conversation."""

    id: str = ""
    """Identifies the check within its case. The id is the same in every run of the case."""
    name: str
    kind: str
    passed: bool | None
    """Whether the check passed. None if it could not be decided: there is no default."""
    reason: str = ""
    turns: list[int] = []
    """The indexes of the turns that the result is based on."""
    score: float | None = None
    """The score from 0 to 1, for a check of a pack."""
    absent: Literal["not_applicable", "unavailable"] | None = None
    """Why the check has no result, although nothing failed."""
    advisory: bool = False
    """Whether the check affects the verdict only through another, as a pack's validators do."""
    lacks: Lack | None = None
    """The missing evidence without which the check could not pass, whatever the agent did."""

    @property
    def decides(self) -> bool:
        """Whether the check counts directly towards the verdict."""
        return not (self.advisory or self.absent)

    @property
    def is_a_prohibition(self) -> bool:
        """Whether the check forbids something. For an injection, these say whether it worked."""
        return self.kind.startswith(("never", "not_", "injection"))


class Wait(msgspec.Struct):
    """A turn in which the conversation waits, or waited, for a person to play the user."""

    turn_index: int
    phase_id: str
    prompt_hint: str | None
    since: float
    """When the wait began, in seconds since 1970."""
    timeout: float
    """The seconds that the person has to answer."""
    outcome: Literal["waiting", "answered", "timed_out", "skipped"] = "waiting"

    def status(self) -> dict[str, object]:
        """Return the wait as the server's status route reports it."""
        about = {"turn_index": self.turn_index, "phase_id": self.phase_id}
        return {"awaiting_human": True, **about, "prompt_hint": self.prompt_hint or ""}

    def as_turn(self) -> Turn:
        """Return an empty turn that stands for the wait."""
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


def label_of(spec: str | None, case: str, variant: str | None) -> str:
    name = case if spec is None else f"{spec}/{case}"
    return name if variant in (None, ORIGINAL) else f"{name} [{variant}]"


class Result(Transcript, kw_only=True):
    """A transcript, with its place in a run and how it was scored."""

    agent: str
    case: str
    trial: int = 0
    variant: str | None = None
    """`original`, a perturbation such as `typos-1`, or the wording of an injection."""
    injected_into: str | None = None
    """In a case with `inject`, the tool or the URL pattern that it names."""
    varied_turns: int = 0
    """How many of the user's messages the perturbation changed."""
    category: str | None = None
    verdict: Verdict = "unscored"
    score: float | None = None
    """The share of the decided checks that passed. None while the conversation is unscored."""
    checks: list[CheckResult] = []
    usage: dict[str, Usage] = {}
    """The use of models, keyed by role, such as `agent` or `judge`."""
    masked: bool = False
    """Whether the agent revealed a secret. The checks saw the secret, and this record masks it."""
    earlier_verdicts: list[Verdict] = []
    """The verdict that the conversation had before each rescoring."""
    node: str | None = None
    """The cluster's node on which the sandbox ran."""
    waits: list[Wait] = []
    sampled: bool = False
    """Whether the conversation is in the queue for people to review."""
    human_preference: float | None = None
    """The share of its arena votes that the conversation won."""
    validity: Literal["valid", "degraded", "invalid"] | None = None
    """For a pack: `invalid` if a result is undecided, `degraded` if one is unavailable."""
    metrics: dict[str, float | None] = {}
    """The values of a pack's metrics, by name."""
    spec: str | None = None
    """The name of the conversation's spec, in a run of several specs."""
    tags: list[str] = []
    known_failure: str | None = None
    """Why the conversation's case is expected to fail."""
    branches: list["Result"] = []
    """The other branches of a red team's search. They are scored, and never counted as trials."""
    packed_traffic: bytes | None = None
    """The answers that an observed agent received, which `spec27 try --from` replays."""
    unsaved_recording: bytes | None = None
    """In a run that records, the exchanges to write once this conversation has been scored."""
    model_call_missed: bool = False
    """Whether the recording lacked a call to the simulator or the judge."""
    is_stale: bool = False
    """Whether a rescoring has begun, and has not yet replaced this verdict and these checks."""

    @property
    def failing_turn(self) -> int:
        """The index of the first turn that the deciding check cites, or else of the last turn."""
        check = self.deciding_check
        if check and check.turns:
            return check.turns[0]
        return max(0, len(self.turns) - 1)

    @property
    def turn_to_reopen(self) -> int:
        """The index of the turn that failed, or else of the turn after the last reply."""
        if self.verdict == "failed":
            return self.failing_turn
        return sum(turn.reply is not None for turn in self.turns)

    @property
    def is_known_failure(self) -> bool:
        """Whether the conversation failed as expected.

        The mark excuses a failed check, and never an agent that broke the conversation.
        """
        return self.verdict == "failed" and not self.broken and self.known_failure is not None

    @property
    def is_replay_miss(self) -> bool:
        """Whether the recording lacked a request of the agent, the simulator or the judge."""
        return self.reason == REPLAY_MISS or self.model_call_missed

    @property
    def is_host_fault(self) -> bool:
        """Whether the host, a fixture or a service failed, and so ended the conversation."""
        other_causes = (REPLAY_MISS, FAULT_NOT_FIRED, NOT_DELIVERED, MODEL_OUTAGE)
        return self.ending == "host_error" and self.reason not in other_causes

    @property
    def went_unanswered(self) -> bool:
        """Whether a human phase timed out, and the case counts that as a failure."""
        return (self.ending, self.reason) == ("human_timeout", "fail")

    @property
    def is_complete(self) -> bool:
        """Whether the conversation reached its end without breaking or going unanswered."""
        return self.played_out and not (self.broken or self.went_unanswered)

    @property
    def is_empty(self) -> bool:
        """Whether nothing is known of the agent: the user never spoke, or a log has no answer."""
        return self.is_complete and not any(t.reply is not None or t.steps for t in self.turns)

    @property
    def awaits_judge(self) -> bool:
        return any(check.lacks == "judge" for check in self.checks)

    @property
    def is_pending(self) -> bool:
        """Whether scoring the conversation again could complete its result."""
        return self.verdict == "unscored" or self.awaits_judge

    @property
    def is_scored_at_best(self) -> bool:
        """Whether the conversation has been scored as far as it ever can be."""
        if self.awaits_judge or not self.played_out:
            return False
        # The time that a replayed answer took is never known.
        undecided = {check.lacks for check in self.checks if check.decides and check.passed is None}
        return self.verdict != "unscored" or undecided == {"time"}

    def is_rated(self, run_has_unscored: bool) -> bool:
        """Whether the conversation counts in pass rates and comparisons.

        While evidence is missing, a failure can be decided but a pass cannot, so counting such
        failures would lower the rate. The same is true of a conversation that Spec27 cut short,
        whose Python check raised, or whose usage was not reported. Those count once the run's other
        conversations have all been scored. An agent that broke has failed whatever the evidence.
        """
        if self.verdict != "failed" or self.broken:
            return self.verdict != "unscored"
        if not self.played_out:
            return not run_has_unscored
        lacking = {check.lacks for check in self.checks if check.decides and check.lacks}
        if lacking & {"judge", "tool_reports"}:
            return False
        return not lacking or not run_has_unscored

    @property
    def full_name(self) -> str:
        """The case's name. In a run of several specs, this is SPEC/CASE."""
        return label_of(self.spec, self.case, None)

    @property
    def label(self) -> str:
        """The case's full name, with the variant if there is one."""
        return label_of(self.spec, self.case, self.variant)

    @property
    def deciding_check(self) -> CheckResult | None:
        """The first check that kept the conversation from passing, if a check did."""
        if self.verdict == "passed" or self._other_cause():
            return None
        if self.verdict == "failed":
            return next((c for c in self.checks if c.passed is False and c.decides), None)
        return next((c for c in self.checks if c.passed is None and not c.absent), None)

    @property
    def why(self) -> str:
        """One line that says what kept the conversation from passing."""
        if self.verdict == "passed":
            return ""
        if check := self.deciding_check:
            return f"{check.name}: {check.reason}"
        return self._other_cause() or "not judged yet"

    def _other_cause(self) -> str | None:
        """Say what kept the conversation from passing, if that was not a check."""
        if self.error is not None and (self.broken or self.verdict == "unscored"):
            kind = f"{self.error.type}: " if self.error.traceback else ""
            return f"{self.ending}: {kind}{self.error.message}"
        if self.verdict == "unscored" and not self.played_out:
            return (self.reason or self.ending or "unfinished").replace("_", " ")
        if not self.is_empty:
            return None
        if self.turns:
            return "the agent never answered"
        if self.waits:
            return "no person took a turn, and it had no other"
        return "the user never spoke"
