"""Keep a conversation from passing only because the agent's model was down."""

from msgspec.structs import replace

from spec27_host.checks.participation import only_forbids
from spec27_host.records.cases import Case
from spec27_host.records.results import Result
from spec27_host.records.traffic import MODEL_OUTAGE, NO_MODEL_ANSWERED
from spec27_host.records.transcript import Ending


def ended_by_any_outage(result: Result, case: Case) -> Result:
    """Return the result with an outage as its ending, if the agent went on without its model.

    An apology breaks no rule, and shows nothing of what the agent does with its model's answers.
    """
    if not result.is_complete:
        return result
    for turn in result.turns:
        outage = turn.outage
        # A server that may not be a model at all matters only where nothing else shows any work.
        if outage is not None and (outage.type != NO_MODEL_ANSWERED or only_forbids(case)):
            return replace(result, ending=Ending.HOST_ERROR, reason=MODEL_OUTAGE, error=outage)
    return result
