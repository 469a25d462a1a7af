"""A pack's validators. Each gives a score, and passes at its threshold or else at 1."""

import msgspec
from anyio import to_thread
from msgspec.structs import replace

from spec27_host.agentclash.card import Validator
from spec27_host.agentclash.references import PackCheck, text_of
from spec27_host.engine.checks import tool_names, tools
from spec27_host.engine.checks.check import Evidence, Needs, Undecided
from spec27_host.engine.checks.conditions import Subject
from spec27_host.engine.checks.patterns import search
from spec27_host.records.clipping import clip
from spec27_host.records.results import CheckResult
from spec27_host.records.transcript import ToolStep, tool_calls_among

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
            if passed and validator.type == "tool_call_assertion":
                score = float(passed := await _holds_for_certain(validator, evidence))
        except Undecided as error:
            return replace(self.undecided, reason=str(error), lacks=error.lacks)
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


async def _holds_for_certain(validator: Validator, evidence: Evidence) -> bool:
    """Apply the rules of a spec's own tool checks to an assertion that holds as it is written."""
    name, arguments = validator.config.get("tool_name"), validator.config.get("arguments_contain")
    wanted = {"name": name, "arguments": arguments or {}}
    if name and not validator.config.get("must_call", True):
        subject = Subject(evidence.turns, evidence, is_forbidden=True)
        return not (evidence.turns and (await tools.TOOL_CALLED.find(wanted, subject)).holds)
    steps = [s for turn in evidence.turns for s in turn.steps if isinstance(s, ToolStep) and s.ran]
    calls = msgspec.json.encode(tool_calls_among([*steps])).decode()
    if not (await _score(validator, calls, ""))[1]:
        problem = tools.not_known_to_have_run(name or "", Subject(evidence.turns, evidence))
        if problem.kind == "unknown":
            raise Undecided(f"{problem.text}.", "tool_reports")
        return False
    if name and not any(step.name == name for step in steps):
        tool_names.require_known(wanted, evidence)
    return True
