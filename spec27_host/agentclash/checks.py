"""Make the checks of a case that came from a pack."""

from collections.abc import Iterator

import msgspec

from spec27_host.agentclash.card import PackJudge, Scorecard, Validator
from spec27_host.agentclash.judges import JudgeCheck
from spec27_host.agentclash.scorecard import DimensionCheck, ScorecardCheck
from spec27_host.agentclash.validators import ValidatorCheck
from spec27_host.engine.checks.check import Check
from spec27_host.records.cases import Case


def pack_checks(case: Case) -> Iterator[Check]:
    """Yield the checks of a case from a pack.

    Validators, judges and dimensions are advisory. The scorecard comes last, and gives the verdict.
    """
    for check in case.expect:
        if check.kind == "validator":
            yield ValidatorCheck(msgspec.convert(check.value, Validator))
        elif check.kind == "judge":
            yield JudgeCheck(msgspec.convert(check.value, PackJudge))
        elif check.kind == "scorecard":
            card = msgspec.convert(check.value, Scorecard)
            yield from (DimensionCheck(card, dimension) for dimension in card.dimensions)
            yield ScorecardCheck(card)
