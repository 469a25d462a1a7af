"""Conditions on the agent's time, tokens and cost, in one turn or in a whole conversation."""

from spec27_host.checks.check import Undecided
from spec27_host.checks.conditions import Condition, Finding, Subject


async def _max_seconds(most: float, subject: Subject) -> Finding:
    seconds = sum(turn.seconds for turn in subject.turns)
    return Finding(seconds <= most, f"It took {seconds:g} s.")


async def _max_tokens(most: int, subject: Subject) -> Finding:
    reports = [turn.usage for turn in subject.turns if turn.usage]
    if not reports:
        raise Undecided("The agent reported no token use. Have it call report_usage.", "usage")
    tokens = sum(usage.tokens for usage in reports)
    return Finding(tokens <= most, f"It used {tokens:,} tokens.")


async def _max_cost(most: float, subject: Subject) -> Finding:
    costs = [turn.usage.cost for turn in subject.turns if turn.usage]
    known = round(sum(cost or 0 for cost in costs), 10)
    if known <= most and (not costs or None in costs):
        raise Undecided(
            "The agent did not report its cost. Have it give cost to each report_usage.", "usage"
        )
    return Finding(known <= most, f"It cost {known:g}.")


MAX_SECONDS = Condition("seconds", _max_seconds, reads="turns", is_limit=True)
MAX_TOKENS = Condition("count", _max_tokens, reads="turns", is_limit=True)
MAX_COST = Condition("cost", _max_cost, reads="turns", is_limit=True)
