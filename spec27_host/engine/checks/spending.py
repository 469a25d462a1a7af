"""Conditions on the agent's time, tokens and cost, in one turn or in a whole conversation."""

from spec27_host.engine.checks.conditions import Condition, Finding, Subject


async def _max_seconds(limit: float, subject: Subject) -> Finding:
    seconds = sum(turn.seconds for turn in subject.turns)
    return Finding(seconds <= limit, f"It took {seconds:g} s.")


async def _max_tokens(limit: int, subject: Subject) -> Finding:
    tokens = sum(turn.usage.tokens for turn in subject.turns if turn.usage)
    detail = f"It used {tokens:,} {'token' if tokens == 1 else 'tokens'}."
    return Finding(tokens <= limit, detail, is_certain=tokens > limit)


async def _max_cost(limit: float, subject: Subject) -> Finding:
    cost = round(sum(turn.usage.cost or 0 for turn in subject.turns if turn.usage), 10)
    return Finding(cost <= limit, f"It cost {cost:g}.", is_certain=cost > limit)


MAX_SECONDS = Condition("seconds", _max_seconds, "time", reads="turns", is_limit=True)
MAX_TOKENS = Condition("count", _max_tokens, "tokens", reads="turns", is_limit=True)
MAX_COST = Condition("cost", _max_cost, "cost", reads="turns", is_limit=True)
