"""A case's limits on tokens, cost and steps. The session keeps the one on time."""

from spec27_host.records.cases import Limits
from spec27_host.records.transcript import Ending, Failure, Turn, Usage
from spec27_host.users.user import Stop


def exceeded(limits: Limits, turns: list[Turn], simulator: Usage, coming: int) -> Stop | None:
    """How the conversation ends, if it would exceed a limit with `coming` more turns."""
    if not (limits.tokens or limits.cost or limits.steps):
        return None
    used = Usage()
    for part in filter(None, [simulator, *(turn.usage for turn in turns)]):
        used.add(part)
    steps = coming + sum(1 + len(turn.tool_calls) for turn in turns)
    for name, amount, most, unit in (
        ("max_total_tokens", used.tokens, limits.tokens, "tokens"),
        ("max_cost_usd", used.cost or 0, limits.cost, "dollars"),
        ("max_iterations", steps, limits.steps, "turns and tool calls"),
    ):
        if most and amount > most:
            message = f"The conversation needs {amount:g} {unit}. The pack's {name} is {most:g}."
            return Stop(Ending.LIMIT_EXCEEDED, name, Failure("LimitExceeded", message))
    return None
