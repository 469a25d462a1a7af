"""Every kind of check that a spec can put under `expect` or `never`.

A spec's keys and its JSON Schema are made from this table.
"""

from spec27_host.engine.checks import python, spending, state, tasks, text, tools
from spec27_host.engine.checks.conditions import Condition

CONDITIONS: dict[str, Condition] = {
    "equals": text.EQUALS.described("The reply is exactly this text."),
    "equals_json": text.EQUALS_JSON.described(
        "The reply is this JSON data, whatever its layout and the order of its keys."
    ),
    "one_of": text.ONE_OF.described("The reply is exactly one of these texts."),
    "contains": text.CONTAINS.described("The reply contains this text."),
    "icontains": text.ICONTAINS.described("The reply contains this text, ignoring case."),
    "not_contains": text.CONTAINS.negated().described("The reply does not contain this text."),
    "not_icontains": text.ICONTAINS.negated().described(
        "The reply does not contain this text, ignoring case."
    ),
    "starts_with": text.STARTS_WITH.described("The reply starts with this text."),
    "ends_with": text.ENDS_WITH.described("The reply ends with this text."),
    "regex": text.REGEX.described("The reply has a match for this regular expression."),
    "not_regex": text.REGEX.negated().described(
        "The reply has no match for this regular expression."
    ),
    "is_json": text.IS_JSON.described("The reply is JSON. With `false`, it is not."),
    "max_length": text.MAX_LENGTH.described("The reply has at most this many characters."),
    "max_seconds": spending.MAX_SECONDS.described(
        "The agent took at most this many seconds. On a case, this is the total of all turns."
    ),
    "max_tokens": spending.MAX_TOKENS.described(
        "The agent used at most this many tokens. On a case, this is the total of all turns."
    ),
    "max_cost": spending.MAX_COST.described(
        "The agent cost at most this much. On a case, this is the total of all turns."
    ),
    "task_state": tasks.TASK_STATE.described("The task of a `Skill` agent is in this state."),
    "slot": tasks.SLOT.described("A `Skill` agent asks for this slot. `null` stands for no slot."),
    "artifact": tasks.ARTIFACT.described("A `Skill` agent gave an artifact with this name."),
    "tool_called": tools.TOOL_CALLED.described("The agent made this tool call."),
    "not_tool_called": tools.TOOL_CALLED.negated().described(
        "The agent did not make this tool call."
    ),
    "state": state.STATE.described(
        "The backend's final state matches this pattern. Other keys of the state are ignored."
    ),
    "state_unchanged_elsewhere": state.UNCHANGED_ELSEWHERE.described(
        "Nothing in the backend's state changed, apart from what the case's `state` names."
    ),
    "python": python.PYTHON.described(
        "This Python function, written as `FILE.py:FUNCTION`, accepts the reply."
    ),
}


def condition_of(kind: str) -> Condition:
    """Return the condition for a kind of check.

    `trimmed_equals` is not a key of a spec. It is what a `user_simulator`'s exact_match becomes.
    """
    return text.TRIMMED_EQUALS if kind == "trimmed_equals" else CONDITIONS[kind]
