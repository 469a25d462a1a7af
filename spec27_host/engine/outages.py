"""Keep a conversation from passing only because the agent's model was down."""

from msgspec.structs import replace

from spec27_host.engine.checks.participation import only_forbids
from spec27_host.records.cases import Case
from spec27_host.records.results import Result
from spec27_host.records.traffic import (
    LIVE_HOST_DOWN,
    MODEL_IS_DOWN,
    MODEL_OUTAGE,
    NO_MODEL_ANSWERED,
    NOT_ASKED,
    NOT_UNDERSTOOD,
    REFUSALS,
)
from spec27_host.records.transcript import WORLD_ERROR, Ending, ModelStep


def ended_by_any_outage(result: Result, case: Case) -> Result:
    """Return the result with an outage as its ending, if the agent went on without its model.

    An apology breaks no rule, and shows nothing of what the agent does with its model's answers.
    """
    if not (result.is_complete or _raised_its_models_failure(result)):
        return result
    # These are only suspicions, which matter where nothing else shows that the agent worked.
    excused = set() if only_forbids(case) else {NOT_ASKED, NOT_UNDERSTOOD, NO_MODEL_ANSWERED}
    if any(isinstance(step, ModelStep) for turn in result.turns for step in turn.steps):
        excused.add(NO_MODEL_ANSWERED)  # The agent's model is known, and is another server.
    for turn in result.turns:
        if turn.outage is not None and turn.outage.type not in excused:
            reason = WORLD_ERROR if turn.outage.type == LIVE_HOST_DOWN else MODEL_OUTAGE
            return replace(result, ending=Ending.HOST_ERROR, reason=reason, error=turn.outage)
    return result


def _raised_its_models_failure(result: Result) -> bool:
    """Whether the agent broke its last turn since its model's server was down or refused it.

    A request that is faulty or lacks the agent's key, or that it gave up on, is its own doing.
    """
    if result.ending not in (Ending.AGENT_ERROR, Ending.CRASHED) or not result.turns:
        return False
    turn = result.turns[-1]
    statuses = [step.status or 0 for step in turn.steps if isinstance(step, ModelStep)]
    is_the_servers = not statuses or statuses[-1] in REFUSALS or statuses[-1] >= 500
    return turn.outage is not None and turn.outage.type == MODEL_IS_DOWN and is_the_servers
