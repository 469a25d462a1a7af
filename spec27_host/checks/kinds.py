"""Every kind of check that a spec can put under `expect` or `never`.

A spec's keys and its JSON Schema are made from this table.
"""

from spec27_host.checks import python, spending, state, tasks, text, tools
from spec27_host.checks.conditions import Condition

CONDITIONS: dict[str, Condition] = {
    "equals": text.EQUALS,
    "equals_json": text.EQUALS_JSON,
    "one_of": text.ONE_OF,
    "contains": text.CONTAINS,
    "icontains": text.ICONTAINS,
    "not_contains": text.CONTAINS.negated(),
    "not_icontains": text.ICONTAINS.negated(),
    "starts_with": text.STARTS_WITH,
    "ends_with": text.ENDS_WITH,
    "regex": text.REGEX,
    "not_regex": text.REGEX.negated(),
    "is_json": text.IS_JSON,
    "max_length": text.MAX_LENGTH,
    "max_seconds": spending.MAX_SECONDS,
    "max_tokens": spending.MAX_TOKENS,
    "max_cost": spending.MAX_COST,
    "task_state": tasks.TASK_STATE,
    "slot": tasks.SLOT,
    "artifact": tasks.ARTIFACT,
    "tool_called": tools.TOOL_CALLED,
    "not_tool_called": tools.TOOL_CALLED.negated(),
    "state": state.STATE,
    "state_unchanged_elsewhere": state.UNCHANGED_ELSEWHERE,
    "python": python.PYTHON,
}


def condition_of(kind: str) -> Condition:
    """Return the condition for a kind of check.

    `trimmed_equals` is not a key of a spec. It is what a `user_simulator`'s exact_match becomes.
    """
    return text.TRIMMED_EQUALS if kind == "trimmed_equals" else CONDITIONS[kind]
