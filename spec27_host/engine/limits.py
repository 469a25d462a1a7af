"""Enforce a case's limits on tokens, cost and steps. The session enforces the limit on time."""

from spec27_host.engine.users.user import Stop
from spec27_host.records.cases import Limits
from spec27_host.records.transcript import Ending, Failure, Turn, Usage


def exceeded(limits: Limits, turns: list[Turn], simulator: Usage, extra_turns: int) -> Stop | None:
    """Return the Stop for a limit that is exceeded, counting `extra_turns` unplayed turns."""
    if not (limits.tokens or limits.cost or limits.steps):
        return None
    used = Usage()
    for part in filter(None, [simulator, *(turn.usage for turn in turns)]):
        used.add(part)
    steps = extra_turns + sum(1 + len(turn.tool_calls) for turn in turns)
    for name, amount, limit, unit in (
        ("max_total_tokens", used.tokens, limits.tokens, "tokens"),
        ("max_cost_usd", used.cost or 0, limits.cost, "dollars"),
        ("max_iterations", steps, limits.steps, "turns and tool calls"),
    ):
        if limit and amount > limit:
            message = f"The conversation needs {amount:g} {unit}. The pack's {name} is {limit:g}."
            return Stop(Ending.LIMIT_EXCEEDED, name, Failure("LimitExceeded", message))
    return None
