"""Resolve a pack's references, such as `final_output` or `transcript.full`, in a conversation."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from spec27_host.agentclash.card import PackJudge, Validator
from spec27_host.engine.checks import proof
from spec27_host.engine.checks.check import Evidence, Undecided
from spec27_host.records.results import CheckResult
from spec27_host.records.transcript import Turn


class PackCheck:
    """The base of a pack's advisory checks, which the pack knows by their kind and key."""

    def __init__(self, kind: str, key: str) -> None:
        self.kind, self.id, self.name = kind, f"{kind}/{key}", f"{kind} {key}"
        self.undecided = CheckResult(
            id=self.id, name=self.name, kind=kind, passed=None, advisory=True
        )

    def _result_if_unreadable(
        self, part: Validator | PackJudge, evidence: Evidence
    ) -> CheckResult | None:
        """Return the check's result if the conversation lacks something that it reads, or None."""
        if any(turns_of(source, evidence.turns) == [] for source in part.sources):
            reason = "No reply failed its expects, so transcript.from_mismatch is empty."
            return replace(self.undecided, absent="not_applicable", reason=reason)
        try:
            if "tool_calls" in part.sources:
                proof.require("tools", evidence, evidence.turns)
        except Undecided as error:
            return replace(self.undecided, reason=str(error), lacks=error.lacks)
        return None


def turns_of(reference: str, turns: list[Turn]) -> list[Turn] | None:
    """Return the turns that a `transcript.*` reference selects, or None for any other reference."""
    if reference == "transcript.from_mismatch":
        return next((turns[turn.index :] for turn in turns if turn.mismatch), [])
    if reference.startswith("transcript.last_n:"):
        return turns[-int(reference.partition(":")[2]) :]
    return turns if reference == "transcript.full" else None


def text_of(reference: str, case_texts: Mapping[str, str], turns: list[Turn]) -> str:
    """Return the text that a reference stands for.

    `case_texts` has the text of each reference to the case.
    """
    if (chosen := turns_of(reference, turns)) is not None:
        lines = [
            f"{speaker}[{turn.index}]: {text}"
            for turn in chosen
            for speaker, text in (("user", turn.user), ("assistant", turn.reply))
            if text and text.strip()
        ]
        return "\n".join(lines)
    if reference.endswith("final_output") and not reference.startswith(("literal:", "case.")):
        return (turns[-1].reply if turns else "") or ""
    if reference == "turn.expectations":
        flags = [
            {"turn_index": t.index, "phase_id": t.phase, "mismatch": t.mismatch} for t in turns
        ]
        return msgspec.json.encode(flags).decode()
    if reference == "tool_calls":
        return msgspec.json.encode([call for turn in turns for call in turn.tool_calls]).decode()
    return case_texts.get(reference, reference.removeprefix("literal:"))
