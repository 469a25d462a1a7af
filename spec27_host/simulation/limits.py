"""A pack's limits on tokens, cost and steps. The conversation itself keeps the one on time."""

from spec27_host.records.transcript import Turn, Usage
from spec27_host.specs.card import Limits


def passed(
    limits: Limits, turns: list[Turn], usage: dict[str, Usage], coming: int
) -> tuple[str, str] | None:
    """The name of a limit that is passed with `coming` more turns, and a message."""
    if not (limits.tokens or limits.cost or limits.steps):
        return None
    used = Usage()
    for part in filter(None, [usage.get("simulator"), *(turn.usage for turn in turns)]):
        used.add(part)
    steps = coming + sum(1 + len(turn.tool_calls) for turn in turns)
    for name, amount, most, unit in (
        ("max_total_tokens", used.tokens, limits.tokens, "tokens"),
        ("max_cost_usd", used.cost or 0, limits.cost, "dollars"),
        ("max_iterations", steps, limits.steps, "turns and tool calls"),
    ):
        if most and amount > most:
            return name, f"The conversation needs {amount:g} {unit}. The pack's {name} is {most:g}."
    return None
