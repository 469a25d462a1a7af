"""The condition that a tool was called: with which arguments and result, when, and how often."""

from difflib import get_close_matches
from typing import Any, NamedTuple

from spec27_host.engine.checks import matching
from spec27_host.engine.checks.check import Undecided
from spec27_host.engine.checks.conditions import Condition, Finding, Subject
from spec27_host.records.masking import MASK
from spec27_host.records.transcript import ToolStep

_MAX_DIFFERENCES_SHOWN = 5


class _Call(NamedTuple):
    """A tool call that the agent made, compared with the call that the check wants."""

    turn: int
    step: ToolStep
    differences: list[str]
    unknown: list[str]
    """The wanted parts that the report does not show."""


async def _tool_called(value: str | dict[str, Any], subject: Subject) -> Finding:
    """Test whether the wanted call was made, and as often as `times` says."""
    subject.evidence.require_tool_reports(whole=False)
    wanted: dict[str, Any] = {"name": value} if isinstance(value, str) else value
    calls = _compared_calls(wanted, subject)
    possible = [call for call in calls if not call.differences]
    certain = [call for call in possible if not call.unknown]
    times = wanted.get("times")
    # A call with unknown parts may or may not match. Decide only if that makes no difference.
    counts = range(len(certain), len(possible) + 1)
    outcomes = {count > 0 if times is None else count == times for count in counts}
    if len(outcomes) > 1:
        call = next(call for call in possible if call.unknown)
        raise Undecided(
            f"The call of {call.step.name} in turn {call.turn} does not show its "
            f"{call.unknown[0]}, which the agent did not report as JSON data, or which held a "
            "secret that was not stored."
        )
    holds = outcomes.pop()
    # A call that was seen has happened, whatever else went unseen.
    if not (certain and (times is None or len(certain) > times)):
        subject.evidence.require_tool_reports()
    if certain:
        count = "" if times is None else f" Calls that match: {len(certain)}; times is {times}."
        turns = sorted({call.turn for call in certain})
        return Finding(holds, f"It called {_describe(certain[0], subject)}.{count}", turns)
    return Finding(holds, _nearest(wanted["name"], calls, subject))


def _compared_calls(wanted: dict[str, Any], subject: Subject) -> list[_Call]:
    """Compare every call in the subject's turns with the wanted call.

    The call that `after` names may be in a turn before the subject's.
    """
    first, last = subject.turns[0].index, subject.turns[-1].index
    has_met_after = "after" not in wanted
    calls = []
    for turn in subject.evidence.turns[: last + 1]:
        for step in (step for step in turn.steps if isinstance(step, ToolStep)):
            if turn.index >= first:
                calls.append(_compare(wanted, turn.index, step, subject))
                if not has_met_after:
                    calls[-1].differences.append(f"no call of {wanted['after']} came before it")
            has_met_after |= step.name == wanted.get("after")
    return calls


def _compare(wanted: dict[str, Any], turn: int, step: ToolStep, subject: Subject) -> _Call:
    call, evidence = _Call(turn, step, [], []), subject.evidence
    if step.name != wanted["name"]:
        call.differences.append(f"its name is not {wanted['name']}")
    strictness: matching.Strictness = "loose" if subject.is_forbidden else "subset"
    for part, found in (("arguments", step.arguments), ("result", step.result)):
        if part not in wanted:
            continue
        is_masked = evidence.has_lost_secrets and MASK in str(found)
        if is_masked or _is_unreported(part, wanted[part], found):
            call.unknown.append(part)
        else:
            compared = matching.compare(wanted[part], found, part, evidence.mask, strictness)
            call.differences.extend(compared.differences)
            call.unknown.extend(compared.unknown)
    return call


def _is_unreported(part: str, wanted: Any, found: Any) -> bool:
    """Whether the report of a call lacks the arguments or the result that the check needs."""
    if found is None:
        return wanted not in (None, {})
    # Arguments that were reported by position, or as prose, have no names to look up.
    data = matching.parse_json(found) if isinstance(found, str) else found
    return part == "arguments" and isinstance(wanted, dict) and not isinstance(data, dict)


def _nearest(name: str, calls: list[_Call], subject: Subject) -> str:
    """Say which call came closest, and how it differs."""
    names = [call.step.name for call in calls]
    closest = get_close_matches(name, set(names), 1)
    near = [call for call in calls if call.step.name in closest and call.differences]
    if not near:
        return f"It called {subject.evidence.mask(', '.join(names))[:500] or 'no tool'}."
    call = min(near, key=lambda call: len(call.differences))
    how = "; ".join(call.differences[:_MAX_DIFFERENCES_SHOWN])
    return f"The nearest call was {_describe(call, subject)}: {how}."


def _describe(call: _Call, subject: Subject) -> str:
    arguments = call.step.arguments
    shown = "" if arguments is None else matching.show(arguments, subject.evidence.mask)
    return f"{call.step.name}({shown}) in turn {call.turn}"


TOOL_CALLED = Condition("tools", _tool_called, reads="calls")
