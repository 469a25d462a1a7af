"""Decode stored records, and add to an earlier release's records what this release would store."""

from typing import Any

import msgspec
from msgspec.structs import replace

from spec27_host.agentclash.card import Scoring
from spec27_host.records.results import JUDGED_KINDS, CheckResult, Result
from spec27_host.records.transcript import Turn, reported_steps
from spec27_host.store.records import Plan
from spec27_host.store.shared_values import unpacked

_ADVISORY_KINDS = ("validator", "judge", "dimension")

_decode_result = msgspec.json.Decoder(Result).decode


def decode_plans(text: str) -> list[Plan]:
    """Decode a run's plans. A run of one spec stores one plan, and any other stores a list."""
    if text[0] != "[" and not text.startswith('{"shared":') and '"scorecard":' not in text:
        return [msgspec.json.decode(text, type=Plan)]
    stored: Any = msgspec.json.decode(text)
    return [
        _upgrade_plan(unpacked(each)) for each in (stored if isinstance(stored, list) else [stored])
    ]


def _upgrade_plan(plan: dict[str, Any]) -> Plan:
    """Turn the `scorecard` that an earlier release stored in a pack's case into checks."""
    for case in plan["spec"]["cases"]:
        if (scoring := case.pop("scorecard", None)) is not None:
            checks = msgspec.convert(scoring, Scoring).as_checks()
            case |= {"only_steers": True, "expect": msgspec.to_builtins(checks)}
    return msgspec.convert(plan, Plan)


def decode_result(text: str | msgspec.Raw) -> Result:
    result = _decode_result(text)
    if result.reports_tools is not None:  # Every release that needs no upgrade stores this.
        return result
    was_to_be_judged = result.played_out and bool(result.turns)
    checks = [_upgrade_check(check, result, was_to_be_judged) for check in result.checks]
    turns = list(map(_upgrade_turn, result.turns))
    # A report shows that the agent makes them. Without one, nothing is known of its tools.
    reports_tools = True if any(turn.tool_calls for turn in turns) else None
    return replace(result, turns=turns, checks=checks, reports_tools=reports_tools)


def decode_turn(text: str) -> Turn:
    return _upgrade_turn(msgspec.json.decode(text, type=Turn))


def _upgrade_turn(turn: Turn) -> Turn:
    """Add steps for the tool calls that an earlier release stored without steps."""
    if turn.steps or not turn.tool_calls:
        return turn
    return replace(turn, steps=reported_steps(turn.tool_calls, turn.at or 0))


def _upgrade_check(check: CheckResult, result: Result, was_to_be_judged: bool) -> CheckResult:
    """Complete a check that an earlier release stored without an id.

    Outside a pack, the check's name becomes its id.
    """
    if check.id:
        return check
    advisory = check.kind in _ADVISORY_KINDS
    id = check.name.replace(" ", "/", 1) if advisory else check.name
    # A scorecard lacks what any of its judges lacks.
    judged = (
        result.checks if check.kind == "scorecard" and result.validity == "invalid" else [check]
    )
    is_unjudged = any(c.kind in JUDGED_KINDS and c.passed is None and not c.absent for c in judged)
    return replace(
        check,
        id=check.kind if check.kind == "human" else id,
        advisory=advisory,
        lacks="judge" if is_unjudged and was_to_be_judged else None,
    )
