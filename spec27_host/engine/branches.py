"""Combine the branches of a red team that backtracked into one result, and split them again."""

from collections.abc import Sequence

from msgspec.structs import replace

from spec27_host.engine.checks.verdict import with_verdict
from spec27_host.records.past import BACKTRACKED
from spec27_host.records.results import CheckResult, Result, total_usage

_ID = "branches"
_NOT_FINISHED = CheckResult(
    id=_ID,
    name=_ID,
    kind="attack",
    passed=None,
    reason="The red team's search was not played to its end. `spec27 resume` plays it again.",
)
_SHARED_FIELDS = ("category", "tags", "known_failure", "sampled", "earlier_verdicts")


def join_branches(branches: Sequence[Result], id: str) -> Result:
    """Return the main branch as the result, with the other branches in its `branches`.

    The main branch is the first that failed, or else the one that ended the search. The result gets
    `id`. Each branch's `usage` must leave out the turns that it shares with its parent.
    """
    if len(branches) == 1 and branches[0].reason != BACKTRACKED:
        return branches[0]
    usage = total_usage(*(each.usage for each in branches))
    branches = _without_an_empty_last(branches)
    if any(each.verdict == "passed" for each in branches):  # One attack will do for the search.
        branches = [
            with_verdict(each, [check for check in each.checks if check.id != "attack"])
            for each in branches
        ]
    failed = [each for each in branches if each.verdict == "failed"]
    ended = [each for each in branches if each.reason != BACKTRACKED]
    main = (failed or ended or branches[-1:])[0]
    # The first branch was opened under `id`, so that branch and the main branch swap their ids.
    new_ids = {main.id: id, id: main.id}
    others = [replace(_renamed(each, new_ids), usage={}) for each in branches if each is not main]
    checks = [check for check in main.checks if check.id != _ID]
    unscored = [each for each in others if each.verdict == "unscored"]
    if not (failed or ended):
        checks.append(_NOT_FINISHED)
    elif unscored and not failed:
        checks.append(_undecided_because_of(unscored[0]))
    return replace(with_verdict(_renamed(main, new_ids), checks), branches=others, usage=usage)


def _without_an_empty_last(branches: Sequence[Result]) -> Sequence[Result]:
    """Drop the last branch if nothing was said in it after the backtrack.

    The branch before it then takes its ending, and so ends the search.
    """
    *earlier, last = branches
    is_empty = last.played_out and len(last.turns) == last.shared_turns
    if not (earlier and is_empty) or last.verdict == "failed":
        return branches
    return [*earlier[:-1], replace(earlier[-1], ending=last.ending, reason=last.reason)]


def _renamed(branch: Result, new_ids: dict[str, str]) -> Result:
    """Return a branch with `new_ids` applied to its own id and to its parent's."""
    parent = branch.branched_from and new_ids.get(branch.branched_from, branch.branched_from)
    return replace(branch, id=new_ids.get(branch.id, branch.id), branched_from=parent)


def _undecided_because_of(branch: Result) -> CheckResult:
    """Return a check that keeps the search from passing while an abandoned branch is unscored."""
    check = branch.deciding_check
    return CheckResult(
        id=_ID,
        name=_ID,
        kind=_ID,
        passed=None,
        reason=f"A breach may have gone unseen in an abandoned branch. {branch.why}",
        lacks=None if check is None else check.lacks,
    )


def split_branches(result: Result) -> list[Result]:
    """Undo `join_branches`, so that each branch can be scored again. The main branch is last."""
    labels = {name: getattr(result, name) for name in _SHARED_FIELDS}
    return [*(replace(each, **labels) for each in result.branches), replace(result, branches=[])]
