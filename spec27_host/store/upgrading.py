"""Read records that an earlier release stored. Each gains what later releases would have stored."""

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
    """A run of one spec has one plan, and a run of several has a list."""
    if text[0] != "[" and not text.startswith('{"shared":') and '"scorecard":' not in text:
        return [msgspec.json.decode(text, type=Plan)]
    stored: Any = msgspec.json.decode(text)
    return [_plan(unpacked(each)) for each in (stored if isinstance(stored, list) else [stored])]


def _plan(plan: dict[str, Any]) -> Plan:
    """A pack's case used to hold its scoring as `scorecard`, and now holds it as checks."""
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
    checks = [_check(check, result, was_to_be_judged) for check in result.checks]
    return replace(result, turns=list(map(_turn, result.turns)), checks=checks)


def decode_turn(text: str) -> Turn:
    return _turn(msgspec.json.decode(text, type=Turn))


def _turn(turn: Turn) -> Turn:
    """Tool calls used to be stored without steps."""
    if turn.steps or not turn.tool_calls:
        return turn
    return replace(turn, steps=reported_steps(turn.tool_calls, turn.at or 0))


def _check(check: CheckResult, result: Result, was_to_be_judged: bool) -> CheckResult:
    """Checks used to have no id. Outside a pack, the name takes its place."""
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
