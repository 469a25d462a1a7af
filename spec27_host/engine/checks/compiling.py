"""Turn a case into its checks, each with a name and a stable id."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property

from spec27_host.engine.checks.check import Check
from spec27_host.engine.checks.criteria import Criteria, CriterionCheck, criteria_of
from spec27_host.engine.checks.expectations import (
    ConversationCheck,
    NeverCheck,
    TranscriptCheck,
    TurnCheck,
)
from spec27_host.engine.checks.kinds import CONDITIONS
from spec27_host.engine.checks.participation import AttackCheck, HumanTurnCheck, NoChecks
from spec27_host.records.cases import Case, Expectation
from spec27_host.records.masking import mask_data

REPEAT_MARK = "#"
"""Checks with the same content get the ids `ID`, `ID#2`, `ID#3` and so on."""

_as_json = json.JSONEncoder(ensure_ascii=False).encode


def checks_of(case: Case, mask: Callable[[str], str], folder: str | None) -> Iterator[Check]:
    """Yield the checks of a case, in the order in which they run.

    `folder` is the spec's folder. Python files are named relative to it. The checks of an
    AgentClash pack are not included: `agentclash.checks.pack_checks` creates those.
    """
    labels = _Labels(case, mask, folder)
    if not (case.phases or case.has_checks):
        yield NoChecks("It was imported without --spec, so nothing was checked.")
    elif case.is_unchecked:
        yield NoChecks("It was a live conversation, so nothing was checked.")
    if any(phase.fails_on_timeout for phase in case.phases):
        yield HumanTurnCheck()
    for phase in case.phases:
        for number, say in enumerate(phase.turns):
            for expected in say.expect:
                label = labels.of(f"turn/{phase.id}/{number}", expected)
                yield TurnCheck(*label, expected, phase, number)
    for expected in case.expect:
        if expected.kind in CONDITIONS:
            id, name = labels.of("expect", expected)
            yield ConversationCheck(id, f"expect: {name}", expected)
    for expected in case.never:
        yield NeverCheck(*labels.of("never", expected), expected)
    for function in case.checks:
        expected = Expectation(kind="python", value=function)
        yield TranscriptCheck(*labels.of("checks", expected), expected)
    criteria = Criteria(list(criteria_of(case, mask)))
    for index, criterion in enumerate(criteria.all):
        yield CriterionCheck(labels.id_of(criterion.kind, criterion.name), criteria, index)
    if case.attackers:
        yield AttackCheck(case, mask)


class _Labels:
    """Gives each check of a case an id and a name.

    An id is the check's place in the case and a hash of its content, so reordering the checks does
    not change it. The masked text is hashed, since a short secret could be found from its hash.
    """

    def __init__(self, case: Case, mask: Callable[[str], str], folder: str | None) -> None:
        self._mask = mask
        self._folder = folder
        self._uses: dict[str, int] = {}
        self._case = case

    @cached_property
    def _basename_counts(self) -> Counter[str]:
        return Counter(map(os.path.basename, set(self._case.check_functions)))

    def of(self, place: str, expected: Expectation) -> tuple[str, str]:
        """Return the id and the name of the check for an expectation."""
        value = expected.value
        if expected.kind == "python":
            content = os.path.relpath(value, self._folder) if self._folder else value
            short = os.path.basename(value)
            shown = short if self._basename_counts[short] == 1 else content
        else:
            if isinstance(value, float) and value.is_integer():
                value = int(value)
            if isinstance(value, str | list | dict):
                value = mask_data(self._mask, value)
            shown = _as_json(value)
            content = json.dumps(value, sort_keys=True) if isinstance(value, dict) else shown
        return self.id_of(f"{place}/{expected.kind}", content), f"{expected.kind} {shown}"

    def id_of(self, place: str, content: str) -> str:
        """Return an id that no earlier check of the case has."""
        id = f"{place}/{hashlib.sha256(content.encode(errors='replace')).hexdigest()[:8]}"
        self._uses[id] = self._uses.get(id, 0) + 1
        return id if self._uses[id] == 1 else f"{id}{REPEAT_MARK}{self._uses[id]}"
