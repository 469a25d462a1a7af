"""Show that the evidence which a check needs is complete. Until it is, the check is undecided.

Each condition names its source of evidence, and `Condition.find` calls `require` for it. So a new
kind of check cannot pass on what nobody saw.
"""

from collections.abc import Callable
from typing import Literal

from spec27_host import formats
from spec27_host.engine.checks.check import Evidence, Undecided
from spec27_host.records.transcript import (
    GAVE_UP,
    IMPORTED,
    DeniedStep,
    HttpStep,
    ModelStep,
    Turn,
    has_whole_reports,
    uses_native_tools,
)

Source = Literal["replies", "tools", "model", "requests", "tokens", "cost", "time", "state"]
"""What a check reads. `tools` are the calls that ran, and `model` those that were asked for."""

_REPORT = "each tool call spec27.report_tool_call (in JavaScript, reportToolCall)."
_OBSERVE = "Add `observe: true` to the agent, and run it again."


def require(source: Source, evidence: Evidence, turns: list[Turn]) -> None:
    """Raise Undecided unless all is known that these turns did, as far as `source` goes."""
    _PROOFS[source](evidence, turns)


def _replies(evidence: Evidence, turns: list[Turn]) -> None:
    evidence.require_unmasked(turns[-1].reply or "")


def _tools(evidence: Evidence, turns: list[Turn]) -> None:
    if not has_whole_reports(evidence.transcript):
        _model(evidence, turns)


def require_for_tool(name: str, evidence: Evidence) -> None:
    """Raise Undecided if a framework's agent may run this tool where the framework cannot see."""
    transcript = evidence.transcript
    if transcript.framework_tools and not transcript.reports_run_of(name):
        _model(evidence, evidence.turns)


def _model(evidence: Evidence, turns: list[Turn]) -> None:
    transcript = evidence.transcript
    if transcript.reason == IMPORTED:
        if transcript.reports_tools:
            return
        why = next(iter(transcript.gaps), "The log has no tool calls, and may have left them out.")
        why += " Export it with its tool calls, in a format that Spec27 reads."
    elif transcript.view is None and transcript.reports_tools:
        why = f"The agent's reports do not show what its model asked for. {_OBSERVE}"
    elif transcript.view is None:
        why = (
            "The agent does not report its tool calls, so there is no evidence about them. "
            f"Add --observe, or have {_REPORT}"
        )
    elif transcript.gaps:
        why = f"A call may have gone unseen. {transcript.gaps[0]} Or have {_REPORT}"
    elif not any(step.can_call_tools for step in _answered_calls(evidence.turns)):
        why = (
            "The agent broke before the gateway saw a response from a model, so there is no "
            "evidence about its tool calls."
            if transcript.broken
            else "The gateway saw no response from a model, and the agent does not report its tool "
            f"calls, so there is no evidence about them. Have {_REPORT}"
        )
    elif not uses_native_tools([step for turn in evidence.turns for step in turn.steps]):
        why = (
            "The agent offered its model no tools, so it may run them from the model's text or "
            f"code, where the gateway cannot see them. Have {_REPORT}"
        )
    else:
        return
    raise Undecided(why, "tool_reports")


def _requests(evidence: Evidence, turns: list[Turn]) -> None:
    transcript = evidence.transcript
    if transcript.reason == IMPORTED:
        raise Undecided("A log does not show the agent's requests.", "requests")
    if transcript.view is None:
        raise Undecided(f"The agent's requests were not observed. {_OBSERVE}", "requests")
    if transcript.gaps:
        raise Undecided(f"A request may have gone unseen. {transcript.gaps[0]}", "requests")


def _time(evidence: Evidence, turns: list[Turn]) -> None:
    steps = (step for turn in turns for step in turn.steps)
    if any(isinstance(step, ModelStep | HttpStep) and step.replayed for step in steps):
        raise Undecided(
            "The responses came from a recording, so the real time is not known. Run it live.",
            "time",
        )
    if not all(turn.is_timed for turn in turns if turn.reply is not None):
        raise Undecided("The log does not say how long the agent took.", "time")


def _tokens(evidence: Evidence, turns: list[Turn]) -> None:
    transcript = evidence.transcript
    if not any(turn.usage for turn in turns):
        if transcript.reason == IMPORTED:
            raise Undecided("The log does not count the tokens of every turn.", "usage")
        # Calls that were seen in other turns show that these turns' calls would have been seen.
        if _answered_calls(turns) or not _answered_calls(evidence.turns):
            remedy = "Have it call" if transcript.view else "Add --observe, or have it call"
            raise Undecided(f"The agent reported no token use. {remedy} report_usage.", "usage")
    is_to_the_end = turns[-1].index == len(transcript.turns) - 1
    if is_to_the_end and any(isinstance(step, ModelStep) for step in transcript.steps):
        raise Undecided(
            "The agent called a model after its last turn, and that call is not counted.", "usage"
        )
    for turn in (turn for turn in turns if not turn.is_usage_reported):
        if uncounted := [
            s for s in turn.steps if isinstance(s, ModelStep | HttpStep) and _is_uncounted(s)
        ]:
            raise Undecided(
                f"The usage of the request to {uncounted[0].url} is not known.", "usage"
            )
        if any(call.usage is None for call in _answered_calls([turn])):
            raise Undecided(
                "A model's answer had no count of tokens. In a stream of chat completions, ask "
                'for it with stream_options={"include_usage": true}.',
                "usage",
            )
        if transcript.gaps and _answered_calls(evidence.turns):
            raise Undecided(f"A call may have gone unseen. {transcript.gaps[0]}", "usage")


def _cost(evidence: Evidence, turns: list[Turn]) -> None:
    if evidence.transcript.reason == IMPORTED:
        raise Undecided("The cost of an imported conversation is not known.", "usage")
    if not all(turn.usage.has_whole_cost for turn in turns if turn.usage):
        unpriced = [s.model for s in _answered_calls(turns) if s.usage and s.usage.cost is None]
        in_part = [
            s.model for s in _answered_calls(turns) if s.usage and s.usage.cost_is_lower_bound
        ]
        cause = "The agent did not report its cost."
        if unpriced:
            cause = f"No price is known for {unpriced[0]}."
        elif in_part:
            cause = f"No price is known for a hosted tool or the service tier of {in_part[0]}."
        raise Undecided(f"{cause} Have the agent pass cost to each report_usage.", "usage")
    _tokens(evidence, turns)


def _answered_calls(turns: list[Turn]) -> list[ModelStep]:
    """Return the calls to a model that got a successful response."""
    steps = [step for turn in turns for step in turn.steps if isinstance(step, ModelStep)]
    return [step for step in steps if step.is_answered]


def _is_uncounted(step: ModelStep | HttpStep) -> bool:
    """Whether a provider charges for this request although the gateway has no count for it."""
    if isinstance(step, ModelStep):
        return step.status is None and step.error == GAVE_UP
    return formats.is_another_paid_call(step.method, step.url)


def _state(evidence: Evidence, turns: list[Turn]) -> None:
    """The state is complete if all that the agent tried to change has had its effect on it."""
    world, transcript = evidence.state, evidence.transcript
    if world.is_partial:
        raise Undecided(
            f"The fixture's state could not be read: the conversation ended as {transcript.ending}."
        )
    if world.doubts:
        raise Undecided(world.doubts[0], "state")
    if any(attempt.then == "restart" for turn in turns for attempt in turn.attempts):
        raise Undecided(
            "The state was reset when the agent restarted, so what the failed attempt changed is "
            "unknown. Run it without --restarts."
        )
    for step in (
        s for turn in turns for s in turn.steps if isinstance(s, HttpStep) and s.is_unserved
    ):
        place = f"{step.method} {step.url.partition('?')[0]}"
        raise Undecided(f"No canned reply matches {place}. Add one to its service.", "state")
    for server in unreached_servers(evidence):
        host, _, port = server.partition(":")
        origin = f"https://{host}" if port in ("", "443") else f"http://{server}"
        raise Undecided(
            f"The agent tried {server}, which no service stands in for, so the state lacks "
            "whatever it meant to change there. If a service should, correct its origin. Only if "
            f'that server holds none of the state, add `"{origin}": {{replies: [{{}}]}}` '
            "under `services`.",
            "state",
        )


def unreached_servers(evidence: Evidence) -> list[str]:
    """Return the servers, other than well-known models, that the agent tried in vain to reach."""
    steps = (step for turn in evidence.turns for step in turn.steps)
    denied = [s.target for s in steps if isinstance(s, DeniedStep) and s.action == "connect"]
    servers = dict.fromkeys([*denied, *evidence.transcript.unreached])
    return [server for server in servers if not formats.is_a_models_host(server.partition(":")[0])]


_PROOFS: dict[Source, Callable[[Evidence, list[Turn]], None]] = {
    "replies": _replies,
    "tools": _tools,
    "model": _model,
    "requests": _requests,
    "tokens": _tokens,
    "cost": _cost,
    "time": _time,
    "state": _state,
}
