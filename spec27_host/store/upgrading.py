"""Decode stored records. All that is known of earlier releases' records is in this file.

They are upgraded as they are read, so that a store which cannot be written opens too.
"""

import math
import os
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from spec27_host.records.figures.summary import Summary, summarize
from spec27_host.records.results import JUDGED_KINDS, CheckResult, Result
from spec27_host.records.transcript import Turn, reported_steps
from spec27_host.store.records import Plan, Run, planned_counts
from spec27_host.store.shared_values import unpacked

_ADVISORY_KINDS = ("validator", "judge", "dimension")

_decode_result = msgspec.json.Decoder(Result).decode


def decode_plans(text: str, began: float = math.inf) -> list[Plan]:
    """Decode the plans of a run that began at this Unix time. One plan is stored without a list."""
    stored: Any = msgspec.json.decode(text)
    plans = map(unpacked, stored if isinstance(stored, list) else [stored])
    return [
        msgspec.convert(plan, Plan) if "format" in plan else _upgrade_plan(plan, began)
        for plan in plans
    ]


def _upgrade_plan(stored: dict[str, Any], began: float) -> Plan:
    from spec27_host.agentclash.card import Scoring

    spec = stored["spec"]
    for case in spec["cases"]:
        if (scoring := case.pop("scorecard", None)) is not None:  # A pack's checks were one value.
            checks = msgspec.convert(scoring, Scoring).as_checks()
            case |= {"only_steers": True, "expect": msgspec.to_builtins(checks)}
    if "log" in spec:  # A log's conversations were the trials of a single case.
        spec["imported"] = {"path": spec["log"], "count": spec.pop("trials", 1)}
        spec["shared_checks"] = spec["cases"].pop()
    plan = msgspec.convert(stored, Plan)
    if not plan.digests:  # Without hashes, a file that is newer than the run counts as edited.
        files = filter(os.path.isfile, [*plan.spec.files, *plan.spec.modules, *plan.spec.fixtures])
        plan.digests = {file: "" for file in files if os.path.getmtime(file) > began}
    return plan


def planned_of(run: Run, plans: Callable[[], list[Plan]]) -> list[tuple[str, str | None, int]]:
    """Return `run.planned`, which is counted from the run's plans if it was not stored."""
    return run.planned or planned_counts(plan.spec for plan in plans())


def with_causes(summary: Summary, results: Callable[[], Iterable[Result]]) -> Summary:
    """Return a stored summary, with its causes worked out if they were not stored."""
    if summary.unexpected_failures + summary.unscored > summary.not_run and not summary.causes:
        summary.causes = summarize(results(), {}).causes
    return summary


def was_a_replay(results: Iterable[Result]) -> bool:
    """Tell whether a run was a replay, for a `--json` file that does not say."""
    return any(result.replayed or result.is_replay_miss for result in results)


def decode_result(text: str | msgspec.Raw) -> Result:
    result = _decode_result(text)
    if result.reports_tools is not None:  # Every release that needs no upgrade stores this.
        return result
    was_to_be_judged = result.played_out and bool(result.turns)
    checks = [_upgrade_check(check, result, was_to_be_judged) for check in result.checks]
    turns = list(map(_upgrade_turn, result.turns))
    # A report shows that the agent makes them. Without one, nothing is known of its tools.
    reports_tools = True if any(turn.tool_calls for turn in turns) else None
    sampled = result.sampled and bool(turns)  # Empty conversations were queued for review too.
    return replace(result, turns=turns, checks=checks, reports_tools=reports_tools, sampled=sampled)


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
