"""Conditions that a spec's author writes in Python."""

from msgspec.structs import replace

from spec27_host.engine.checks import proof
from spec27_host.engine.checks.check import Evidence, Undecided
from spec27_host.engine.checks.conditions import Condition, Finding, Subject
from spec27_host.engine.user_code.errors import FunctionError
from spec27_host.engine.user_code.noted_list import NotedList
from spec27_host.records.masking import MASK
from spec27_host.records.transcript import Transcript, Turn


async def _on_reply(function: str, subject: Subject) -> Finding:
    """Call a `python` check with the last reply."""
    return await _call(function, subject.reply, subject)


async def _on_transcript(function: str, subject: Subject) -> Finding:
    """Call one of a case's `checks` with the whole transcript."""
    evidence = subject.evidence
    if evidence.lost:
        said = [(turn.reply, turn.tool_calls, turn.task) for turn in subject.turns]
        changes = evidence.world and evidence.world.changes
        evidence.require_unmasked(MASK if evidence.lost == [MASK] else (said, changes))
    # Copy the record, so that a check which changes the state does not affect other checks.
    world = subject.evidence.world and replace(subject.evidence.world)
    transcript = replace(subject.evidence.transcript, turns=subject.turns, world=world)
    finding = await _call(function, transcript, subject)
    detail = finding.detail or ("" if finding.holds else "The check returned False.")
    return Finding(finding.holds, detail, turns=[])


async def _call(function: str, argument: object, subject: Subject) -> Finding:
    """Call a Python check, and turn its return value or its exception into a finding."""
    evidence, turns = subject.evidence, subject.turns
    if (missing := _lack_of("tools", subject)) is None:
        return await _answer_of(function, argument, evidence, turns[-1])
    of_calls, of_steps = set[str](), set[str]()
    noted = [
        replace(t, tool_calls=NotedList(t.tool_calls, of_calls), steps=NotedList(t.steps, of_steps))
        for t in turns
    ]
    if isinstance(argument, Transcript):
        argument = replace(argument, turns=noted)
    finding = await _answer_of(function, argument, evidence, noted[-1])
    is_read = of_calls or ("__iter__" in of_steps and _lack_of("requests", subject))
    # Only a failure can stand, and only if it may rest on something that was seen.
    if is_read and (finding.holds or not any(turn.tool_calls or turn.steps for turn in turns)):
        raise missing
    return finding


def _lack_of(source: proof.Source, subject: Subject) -> Undecided | None:
    try:
        proof.require(source, subject.evidence, subject.turns)
    except Undecided as missing:
        return missing
    return None


async def _answer_of(function: str, argument: object, evidence: Evidence, turn: Turn) -> Finding:
    if evidence.functions.takes_turn(function):
        evidence.require_unmasked(
            ((turn.steps if evidence.lost == [MASK] else turn.tool_calls).copy(), turn.task)
        )
    try:
        answer = await evidence.functions.call(function, argument, evidence.case, turn)
    except FunctionError as error:
        if isinstance(error.raised, AssertionError):
            return Finding(False, str(error.raised) or "An assertion failed.")
        raise Undecided(f"The check {error}", "python") from None
    match answer:
        case bool():
            return Finding(answer)
        case (bool(passed), str(reason)):
            return Finding(passed, reason)
    raise Undecided(
        f"The check returned {type(answer).__name__}. Return a bool, or (bool, reason).", "python"
    )


PYTHON = Condition("functions", _on_reply, "replies")
TRANSCRIPT_FUNCTION = Condition("functions", _on_transcript, "replies", reads="turns")
