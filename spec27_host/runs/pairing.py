"""Find the same case in two versions of a spec. A row's name is its position, which may shift."""

from collections import defaultdict, deque
from collections.abc import Callable

import msgspec

from spec27_host.records.cases import Case


def pair_cases(before: list[Case], after: list[Case]) -> dict[str, Case]:
    """For the name of each earlier case, the later one with the same inputs, if there is one.

    Among several with the same inputs, the one with the same checks is chosen, and then the one
    with the same name.
    """
    inputs = {id(case): _inputs(case) for case in (*before, *after)}
    paired: dict[str, Case] = {}
    tiebreaks: list[Callable[[Case], object]] = [
        lambda case: (case.name, _checks(case)),
        _checks,
        lambda case: case.name,
        lambda case: None,
    ]
    for tiebreak in tiebreaks:
        taken = {case.name for case in paired.values()}
        free: dict[object, deque[Case]] = defaultdict(deque)
        for case in after:
            if case.name not in taken:
                free[inputs[id(case)], tiebreak(case)].append(case)
        for case in before:
            if case.name not in paired and (same := free.get((inputs[id(case)], tiebreak(case)))):
                paired[case.name] = same.popleft()
    return paired


def _inputs(case: Case) -> bytes:
    """What shapes the conversation: the user's script or brief, and what the agent is given."""
    phases = [
        (
            p.id,
            p.actor,
            p.trigger,
            [say.text for say in p.turns],
            p.persona,
            p.max_turns,
            p.until,
            p.function,
        )
        for p in case.phases
    ]
    actors = {phase.actor for phase in case.phases}
    brief: list[object] = [case.max_turns] if case.steered else []
    if actors & {"llm", "python"}:
        brief += [case.max_turns, case.goal, case.team, case.strategy]
        brief += [case.policy] if case.team == "red" else []
        brief += [case.variables] if case.steered or "python" in actors else []
    return _encoded(phases, brief, case.context, case.given, case.instructions, case.limits)


def _checks(case: Case) -> bytes:
    of_turns = [say.expect for phase in case.phases for say in phase.turns]
    return _encoded(of_turns, case.expect, case.never, case.checks, case.criteria, case.policy)


def _encoded(*values: object) -> bytes:
    return msgspec.json.encode(values, order="sorted")
