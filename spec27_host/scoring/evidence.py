"""What a pack's references stand for, in one conversation."""

import msgspec

from spec27_host.records.transcript import Turn
from spec27_host.specs.card import Scorecard

NO_MISMATCH = "No turn mismatched, so there is nothing for it to read."


def turns_of(reference: str, turns: list[Turn]) -> list[Turn] | None:
    """None for a reference that is not to the transcript."""
    if reference == "transcript.from_mismatch":
        return next((turns[turn.index :] for turn in turns if turn.mismatch), [])
    if reference.startswith("transcript.last_n:"):
        return turns[-int(reference.partition(":")[2]) :]
    return turns if reference == "transcript.full" else None


def text_of(reference: str, card: Scorecard, turns: list[Turn]) -> str | None:
    """None if it does not apply to this conversation."""
    if (chosen := turns_of(reference, turns)) is not None:
        lines = [
            f"{speaker}[{turn.index}]: {text}"
            for turn in chosen
            for speaker, text in (("user", turn.user), ("assistant", turn.reply))
            if text and text.strip()
        ]
        return "\n".join(lines) if chosen else None
    if reference.endswith("final_output") and not reference.startswith(("literal:", "case.")):
        return (turns[-1].reply if turns else "") or ""
    if reference == "turn.expectations":
        flags = [
            {"turn_index": t.index, "phase_id": t.phase, "mismatch": t.mismatch} for t in turns
        ]
        return msgspec.json.encode(flags).decode()
    if reference == "tool_calls":
        return msgspec.json.encode([call for turn in turns for call in turn.tool_calls]).decode()
    return card.evidence.get(reference, reference.removeprefix("literal:"))
