"""Recognise a server's outage: in a turn that has just ended, and in a recording."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from spec27_host.gateway import formats
from spec27_host.gateway.reading import ParsedExchange
from spec27_host.records.traffic import NO_MODEL_ANSWERED, Recorded
from spec27_host.records.transcript import GAVE_UP, Failure, HttpStep, ModelStep

_REFUSALS = (401, 402, 403, 408, 429)  # A wrong key, no credit, or too many requests.
_WAITED_SECONDS = 0.5
_HINT = (
    "Try again when the server works. To test how the agent copes with this, inject the failure "
    "with the case's `faults`."
)


def in_a_turn(readings: Sequence[ParsedExchange], last_error: str | None) -> Failure | None:
    """Describe the outage in which the agent ended a turn without its model, if there was one.

    `last_error` says why the turn's last attempt to reach a server failed, if it did.
    """
    for can_call_tools in (True, False):  # An embedding does not make up for a lost answer.
        calls = [
            each
            for each in readings
            if isinstance(each.step, ModelStep) and each.step.can_call_tools == can_call_tools
        ]
        if calls and _was_needed_and_failed(calls):
            message = f"The agent went on without its model. {_describe(calls[-1].step)}"
            return Failure("ModelOutage", message, hint=_HINT)
    if any(isinstance(each.step, ModelStep) or each.has_fault for each in readings):
        return None
    # The server may be a model that was never reached, or one whose API is not known.
    if readings and not readings[-1].is_for_a_service and _is_an_outage(readings[-1].step.status):
        last_error = last_error or _describe(readings[-1].step)
    if last_error is None:
        return None
    return Failure(NO_MODEL_ANSWERED, f"No model answered the agent. {last_error}", hint=_HINT)


def _was_needed_and_failed(calls: list[ParsedExchange]) -> bool:
    """Whether the last of a turn's calls failed, without the spec's doing."""
    last = calls[-1]
    if not last.model_failed or last.has_fault or last.is_for_a_service:
        return False
    answered_at = [c.step.started + c.step.seconds for c in calls if not c.model_failed]
    if last.step.status is None and last.step.error == GAVE_UP and answered_at:
        # An agent may drop a call that another has made needless, or leave one in the background.
        began, ended = last.step.started, last.step.started + last.step.seconds
        return ended - max(began, *answered_at) > _WAITED_SECONDS
    return True


def _describe(step: ModelStep | HttpStep) -> str:
    place = step.url.partition("?")[0][:200]
    if step.status is None or step.is_answered:
        return f"Its request to {place} failed: {step.error or 'the answer is an error'}."
    return f"Its request to {place} got the status {step.status}."


def _is_an_outage(status: int | None) -> bool:
    return status is not None and (status >= 500 or status in _REFUSALS)


def in_a_recording(exchanges: Sequence[Recorded]) -> list[Recorded]:
    """Return the exchanges in which a server was down, and which no other attempt made up for."""
    answered = [each for each in exchanges if each.status is not None and not _has_failed(each)]
    requests = {(each.turn, each.method, each.url, each.request) for each in answered}
    servers = {(each.turn, urlsplit(each.url).netloc) for each in answered}

    def is_made_up_for(failed: Recorded) -> bool:
        # A client tries each address of a name in turn, and a resolver each domain that it knows.
        reached = [server for turn, server in servers if turn == failed.turn]
        if failed.method == "LOOKUP":
            return any(failed.url.startswith(server.partition(":")[0]) for server in reached)
        if failed.url.startswith("tcp://"):
            port = address_of(failed).rpartition(":")[2]
            return any(server.endswith(f":{port}") or ":" not in server for server in reached)
        return (failed.turn, failed.method, failed.url, failed.request) in requests

    return [each for each in exchanges if _has_failed(each) and not is_made_up_for(each)]


def address_of(exchange: Recorded) -> str:
    """Return where an exchange went, without what varies from one request to the next."""
    return exchange.url.partition(" ")[0].partition("?")[0]


def _has_failed(exchange: Recorded) -> bool:
    if exchange.method == "TUNNEL" or exchange.outcome == "too large":
        return False
    if exchange.status is None or exchange.outcome in ("closed", "reset"):
        return True
    # Some providers say "no credit" with 400.
    is_a_model = formats.for_request(exchange.method, exchange.url) is not None
    return _is_an_outage(exchange.status) or (is_a_model and exchange.status >= 400)
