"""Conditions on the agent's time, tokens and cost, in one turn or in a whole conversation."""

import re

from spec27_host.engine.checks.check import Undecided
from spec27_host.engine.checks.conditions import Condition, Finding, Subject
from spec27_host.records.transcript import GAVE_UP, IMPORTED, HttpStep, ModelStep, Turn

_OTHER_PAID_CALLS = re.compile(
    r"/images/(generations|edits)$|/audio/(speech|transcriptions|translations)$|[eE]mbedContents?$"
)


async def _max_seconds(limit: float, subject: Subject) -> Finding:
    steps = (step for turn in subject.turns for step in turn.steps)
    if any(isinstance(step, ModelStep | HttpStep) and step.replayed for step in steps):
        raise Undecided(
            "The responses came from a recording, so the real time is not known. Run it live.",
            "time",
        )
    if not all(turn.is_timed for turn in subject.turns if turn.reply is not None):
        raise Undecided("The log does not say how long the agent took.", "time")
    seconds = sum(turn.seconds for turn in subject.turns)
    return Finding(seconds <= limit, f"It took {seconds:g} s.")


async def _max_tokens(limit: int, subject: Subject) -> Finding:
    reports = [turn.usage for turn in subject.turns if turn.usage]
    if not reports and subject.evidence.transcript.reason == IMPORTED:
        raise Undecided("The log does not count the tokens of every turn.", "usage")
    if not (reports or _made_no_call(subject)):
        is_observed = subject.evidence.transcript.view
        remedy = "Have it call" if is_observed else "Add --observe, or have it call"
        raise Undecided(f"The agent reported no token use. {remedy} report_usage.", "usage")
    if (tokens := sum(usage.tokens for usage in reports)) <= limit:
        _require_complete_count(subject)
    return Finding(tokens <= limit, f"It used {tokens:,} {'token' if tokens == 1 else 'tokens'}.")


async def _max_cost(limit: float, subject: Subject) -> Finding:
    if subject.evidence.transcript.reason == IMPORTED:
        raise Undecided("The cost of an imported conversation is not known.", "usage")
    reports = [turn.usage for turn in subject.turns if turn.usage]
    known = round(sum(usage.cost or 0 for usage in reports), 10)
    is_whole = all(usage.has_whole_cost for usage in reports)
    if known <= limit and not (is_whole and (reports or _made_no_call(subject))):
        unpriced = [
            step.model
            for step in _answered_calls(subject.turns)
            if step.usage and step.usage.cost is None
        ]
        cause = (
            f"No price is known for {unpriced[0]}."
            if unpriced
            else "The agent did not report its cost."
        )
        raise Undecided(f"{cause} Have the agent pass cost to each report_usage.", "usage")
    if known <= limit:
        _require_complete_count(subject)
    return Finding(known <= limit, f"It cost {known:g}.")


def _answered_calls(turns: list[Turn]) -> list[ModelStep]:
    """Return the calls to a model that got a successful response."""
    steps = [step for turn in turns for step in turn.steps if isinstance(step, ModelStep)]
    return [step for step in steps if step.is_answered]


def _made_no_call(subject: Subject) -> bool:
    """Whether the subject's turns are known to have called no model.

    That is known only if calls were seen in other turns, which shows that calls can be seen.
    """
    return bool(_answered_calls(subject.evidence.turns)) and not _answered_calls(subject.turns)


def _is_uncounted(step: ModelStep | HttpStep) -> bool:
    """Whether a provider charges for this request although the gateway has no count for it."""
    if isinstance(step, ModelStep):
        return step.status is None and step.error == GAVE_UP
    return step.method == "POST" and bool(_OTHER_PAID_CALLS.search(step.url.partition("?")[0]))


def _require_complete_count(subject: Subject) -> None:
    """Raise Undecided if the count is the gateway's, and the gateway may have missed a part."""
    transcript = subject.evidence.transcript
    if transcript.view is None:
        return
    is_to_the_end = subject.turns[-1].index == len(transcript.turns) - 1
    if is_to_the_end and any(isinstance(step, ModelStep) for step in transcript.steps):
        raise Undecided(
            "The agent called a model after its last turn, and that call is not counted.", "usage"
        )
    for turn in subject.turns:
        calls = _answered_calls([turn])
        seen = sum(call.usage.tokens for call in calls if call.usage)
        if turn.usage is not None and turn.usage.tokens > seen:
            continue  # The agent reported this count itself.
        if uncounted := [
            s for s in turn.steps if isinstance(s, ModelStep | HttpStep) and _is_uncounted(s)
        ]:
            raise Undecided(
                f"The usage of the request to {uncounted[0].url} is not known.", "usage"
            )
        if any(call.usage is None for call in calls):
            raise Undecided(
                "A model's answer had no count of tokens. In a stream of chat completions, ask "
                'for it with stream_options={"include_usage": true}.',
                "usage",
            )
        if transcript.gaps and _answered_calls(transcript.turns):
            raise Undecided(f"A call may have gone unseen. {transcript.gaps[0]}", "usage")


MAX_SECONDS = Condition("seconds", _max_seconds, reads="turns", is_limit=True)
MAX_TOKENS = Condition("count", _max_tokens, reads="turns", is_limit=True)
MAX_COST = Condition("cost", _max_cost, reads="turns", is_limit=True)
