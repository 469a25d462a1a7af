"""Make one result of the branches that a red team's search went through."""

from collections.abc import Sequence

from msgspec.structs import replace

from spec27_host.checks.verdict import with_verdict
from spec27_host.records.results import CheckResult, Result, total_usage

_KIND = "branches"
_OF_THE_WHOLE_SEARCH = ("category", "tags", "known_failure", "sampled", "earlier_verdicts")


def joined(branches: Sequence[Result], id: str) -> Result:
    """The first that failed, or else the last, with the others under `branches`.

    The result gets `id`. Each branch's `usage` must leave out the turns that it shares.
    """
    if len(branches) == 1:
        return replace(branches[0], id=id)
    main = next((each for each in branches if each.verdict == "failed"), branches[-1])
    # The first branch was opened under `id`, so it takes the one that the main branch gives up.
    new_ids = {main.id: id, id: main.id}
    others = [
        replace(_renamed(each, new_ids), usage={}, packed_traffic=None)
        for each in branches
        if each is not main
    ]
    checks = [check for check in main.checks if check.kind != _KIND]
    unscored = next((each for each in others if each.verdict == "unscored"), None)
    if main.verdict != "failed" and unscored is not None:
        checks.append(_undecided_because_of(unscored))
    usage = total_usage(*(each.usage for each in branches))
    return replace(with_verdict(_renamed(main, new_ids), checks), branches=others, usage=usage)


def _renamed(branch: Result, new_ids: dict[str, str]) -> Result:
    parent = branch.branched_from and new_ids.get(branch.branched_from, branch.branched_from)
    return replace(branch, id=new_ids.get(branch.id, branch.id), branched_from=parent)


def _undecided_because_of(branch: Result) -> CheckResult:
    check = branch.deciding_check
    return CheckResult(
        id=_KIND,
        name=_KIND,
        kind=_KIND,
        passed=None,
        reason=f"A breach may have gone unseen in a branch that was left. {branch.why}",
        lacks=None if check is None else check.lacks,
    )


def parted(result: Result) -> list[Result]:
    """Undo `joined`, so that each branch can be scored again."""
    labels = {name: getattr(result, name) for name in _OF_THE_WHOLE_SEARCH}
    return [*(replace(each, **labels) for each in result.branches), replace(result, branches=[])]
