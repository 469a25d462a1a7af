"""A pack's validators. Each gives a score, and passes at its threshold or else at 1."""

from anyio import to_thread
from msgspec.structs import replace

from spec27_host.agentclash.card import Validator
from spec27_host.agentclash.references import PackCheck, text_of
from spec27_host.engine.checks.check import Evidence, Needs, Undecided
from spec27_host.engine.checks.patterns import search
from spec27_host.records.clipping import clip
from spec27_host.records.results import CheckResult

_MAX_INLINE_CHARACTERS = 5000  # Longer texts are compared in a thread.


class ValidatorCheck(PackCheck):
    """An advisory check that runs one of a pack's validators."""

    needs: Needs = "turns"

    def __init__(self, validator: Validator) -> None:
        super().__init__("validator", validator.key)
        self.validator = validator

    async def run(self, evidence: Evidence) -> CheckResult:
        validator = self.validator
        if unreadable := self._result_if_unreadable(validator, evidence):
            return unreadable
        found, wanted = (text_of(s, validator.evidence, evidence.turns) for s in validator.sources)
        try:
            evidence.require_unmasked(found)
            score, passed = await _score(validator, found, wanted)
        except Undecided as error:
            return replace(self.undecided, reason=str(error))
        against = f" against {clip(evidence.mask(wanted), 60)!r}" if wanted else ""
        reason = f"{validator.type} of {validator.sources[0]}{against}"
        return replace(self.undecided, passed=passed, score=round(score, 6), reason=reason)


async def _score(validator: Validator, found: str, wanted: str) -> tuple[float, bool]:
    """Return the validator's score, and whether that passes."""
    from spec27_host.agentclash.validator_types import CONFIGS

    config = CONFIGS[validator.type].model_validate(validator.config)
    if validator.type == "regex_match":
        score = float(await search(found, wanted))
    elif len(found) + len(wanted) < _MAX_INLINE_CHARACTERS and validator.type != "json_schema":
        score = float(config.score(found, wanted))
    else:
        score = float(await to_thread.run_sync(config.score, found, wanted))
    return score, score >= getattr(config, "threshold", 1) - 1e-9
