"""The file of `--write-baseline`: a run's verdicts, checks and usage, and nothing that varies."""

from typing import Literal, TextIO

import msgspec

from spec27_host.records.results import CheckResult, Lack, Result, Verdict
from spec27_host.records.transcript import IMPORTED, Ending, Turn, Usage
from spec27_host.runs.pairing import CaseDigest
from spec27_host.runs.view import RunView

_COPIED = (
    *("spec", "case", "variant", "trial", "agent", "verdict", "ending", "reason", "known_failure"),
    "view",
)


class _Conversation(msgspec.Struct, kw_only=True, omit_defaults=True):
    spec: str | None = None
    case: str
    variant: str | None = None
    trial: int = 0
    agent: str
    verdict: Verdict
    ending: Ending | None = Ending.FINISHED
    reason: str | None = None
    known_failure: str | None = None
    checks: dict[str, bool | Lack | None] = {}
    """By each check's id, whether it passed, or else the evidence that it lacked."""
    view: Literal["whole", "partial"] | None = None
    usage: Usage | None = None
    """The agent's."""
    hashes: tuple[str, str]
    """Those of the case's inputs and checks, by which it is recognised under another name."""

    def as_result(self) -> Result:
        checks = [
            CheckResult(
                id=id,
                name=id,
                kind=id.partition("/")[0],
                passed=found if isinstance(found, bool) else None,
                lacks=found if isinstance(found, str) else None,
                reason="as the baseline has it",
            )
            for id, found in self.checks.items()
        ]
        # One turn that has no time stands for the conversation.
        turn = Turn(index=0, user="", reply="", actor=IMPORTED, usage=self.usage)
        usage = {"agent": self.usage} if self.usage else {}
        fields = {name: getattr(self, name) for name in _COPIED}
        return Result(id="", turns=[turn], checks=checks, usage=usage, **fields)


class Baseline(msgspec.Struct):
    spec27_baseline: Literal[1]
    name: str
    agents: list[str]
    conversations: list[_Conversation]

    @property
    def case_digests(self) -> list[CaseDigest]:
        return list(
            dict.fromkeys(CaseDigest(c.spec, c.case, *c.hashes) for c in self.conversations)
        )


def write(view: RunView, file: TextIO) -> None:
    """Write a run as a baseline, with one line for each conversation."""
    hashes = {(each.spec, each.case): (each.inputs, each.checks) for each in view.case_digests}
    heading = msgspec.json.encode(Baseline(1, view.run.name, view.run.agents, [])).decode()
    file.write(heading.removesuffix("]}"))
    for number, result in enumerate(view.results()):
        deciding = (check for check in result.checks if check.decides)
        conversation = _Conversation(
            checks={c.id: c.lacks if c.passed is None else c.passed for c in deciding},
            usage=result.usage.get("agent"),
            hashes=hashes.get((result.spec, result.case), ("", "")),
            **{name: getattr(result, name) for name in _COPIED},
        )
        file.write(f"{',' * bool(number)}\n{msgspec.json.encode(conversation).decode()}")
    file.write("\n]}\n")


def why_unfit(view: RunView) -> str | None:
    """Say why a run would guard less than an earlier baseline, or return None if it would not."""
    summary = view.summary
    if view.run.status != "finished" or summary.stale or summary.endings.get("load_error"):
        return "the run did not finish"
    if view.is_selection:
        return "the run left out some cases"
    is_in_doubt = summary.unscored or summary.replay_misses or summary.broken
    for result in view.results() if is_in_doubt else ():
        if result.is_replay_miss or not (result.verdict != "unscored" or result.is_scored_at_best):
            return f"{result.label} could not be scored"
        # An outage of the model can crash every case, and any later run would then be no worse.
        if result.broken and result.known_failure is None:
            return f"{result.label} ended as {result.ending}, and is not marked as a known_failure"
    return None
