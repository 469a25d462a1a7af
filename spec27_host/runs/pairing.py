"""Find the same case in two versions of a spec.

Names are not enough, because a dataset's row is named by its position, which may shift.
"""

import hashlib
import os
from collections import defaultdict, deque
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from spec27_host.records.cases import Case, Expectation

# Any other field of a case is an input, so that a new one counts until it is named here.
_NOT_INPUTS = {
    *("name", "category", "tags", "known_failure", "trials", "perturbations", "sample_rate"),
    *("arena", "criteria", "expect", "never", "checks", "judge_goal", "is_unchecked"),
    *("steered", "only_steers", "is_decided_afterwards", "judges_injection"),
}
_HASHED_BY_NAME = {
    *("phases", "max_turns", "goal", "team", "strategy", "backtracks", "policy", "variables"),
    *("context", "given", "instructions", "instruction_parts", "limits"),
}
_OTHER_INPUTS = sorted(set(Case.__struct_fields__) - _NOT_INPUTS - _HASHED_BY_NAME)


class CaseDigest(msgspec.Struct, frozen=True):
    """Hashes of a case's inputs and checks, which identify the case in another run."""

    spec: str | None
    case: str
    inputs: str
    checks: str


def digest_of(case: Case, spec: str | None = None, folder: str | None = None) -> CaseDigest:
    """Hash a case. Give its spec's `folder`, and the hashes are the same in every checkout."""
    relative = {each: os.path.relpath(each, folder) for each in case.functions if folder}
    return CaseDigest(spec, case.name, _hash_inputs(case, relative), _hash_checks(case, relative))


def pair_cases(before: list[Case], after: list[Case]) -> dict[str, Case]:
    """Map the name of each earlier case to the later case with the same inputs, if any."""
    later = {case.name: case for case in after}
    names = pair_names(list(map(digest_of, before)), list(map(digest_of, after)))
    return {name: later[partner] for name, partner in names.items()}


def pair_names(before: list[CaseDigest], after: list[CaseDigest]) -> dict[str, str]:
    """Map the name of each earlier case to the name of the later case with the same inputs.

    Among several cases with the same inputs, the one with the same checks is preferred, and then
    the one with the same name.
    """
    paired: dict[str, str] = {}
    tiebreaks: list[Callable[[CaseDigest], object]] = [
        lambda digest: (digest.case, digest.checks),
        lambda digest: digest.checks,
        lambda digest: digest.case,
        lambda digest: None,
    ]
    for tiebreak in tiebreaks:
        taken = set(paired.values())
        free: dict[object, deque[str]] = defaultdict(deque)
        for new in after:
            if new.case not in taken:
                free[new.inputs, tiebreak(new)].append(new.case)
        for old in before:
            if old.case not in paired and (same := free.get((old.inputs, tiebreak(old)))):
                paired[old.case] = same.popleft()
    return paired


def names_in(current: list[CaseDigest], other: list[CaseDigest]) -> dict[str, str]:
    """Map the names of another version's cases to the names that they go by beside `current`.

    A dataset's row is named by its position, which an insertion shifts, so content counts for more
    than the name. A case whose name now belongs to another case is marked as old.
    """
    same = pair_names(other, current)
    displaced = {digest.case for digest in other} & (set(same.values()) - same.keys())
    return same | {name: f"{name} (old)" for name in displaced}


def _hash_inputs(case: Case, relative: dict[str, str]) -> str:
    """Hash what shapes the conversation: the user's script or brief, and the agent's inputs."""
    phases = [
        (
            p.id,
            p.actor,
            p.trigger,
            [say.text for say in p.turns],
            p.persona,
            p.max_turns,
            p.until,
            p.function and relative.get(p.function, p.function),
        )
        for p in case.phases
    ]
    actors = {phase.actor for phase in case.phases}
    brief: list[object] = [case.max_turns] if case.steered else []
    if actors & {"llm", "python"}:
        brief += [case.max_turns, case.goal, case.team, case.strategy]
        if case.backtracks:
            brief.append(case.backtracks)
        if case.team == "red":
            brief.append(case.policy)
        if case.steered or "python" in actors:
            brief.append(case.variables)
    # Those that are not set are left out, so that a new field changes no baseline's hashes.
    others = [(name, value) for name in _OTHER_INPUTS if (value := getattr(case, name))]
    instructions = case.whole_instructions
    return _hash(phases, brief, case.context, case.given, instructions, case.limits, *others)


def _hash_checks(case: Case, relative: dict[str, str]) -> str:
    def portable(checks: list[Expectation]) -> list[Expectation]:
        return [
            replace(c, value=relative.get(c.value, c.value)) if c.kind == "python" else c
            for c in checks
        ]

    of_turns = [portable(say.expect) for phase in case.phases for say in phase.turns]
    functions = [relative.get(function, function) for function in case.checks]
    expect, never = portable(case.expect), portable(case.never)
    return _hash(of_turns, expect, never, functions, case.criteria, case.policy)


def _hash(*values: object) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:16]
