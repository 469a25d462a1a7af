"""Every kind of check that a spec can put under `expect` or `never`.

A spec's keys and its JSON Schema are made from this table.
"""

from spec27_host.engine.checks import (
    python,
    requests,
    spending,
    state,
    tasks,
    text,
    tool_sequence,
    tools,
)
from spec27_host.engine.checks.conditions import Condition

CONDITIONS: dict[str, Condition] = {
    "equals": text.EQUALS.described("The reply is exactly this text."),
    "equals_json": text.EQUALS_JSON.described(
        "The reply is this JSON data, whatever its layout and the order of its keys."
    ),
    "one_of": text.ONE_OF.described("The reply is exactly one of these texts."),
    "contains": text.CONTAINS.described("The reply contains this text."),
    "icontains": text.ICONTAINS.described("The reply contains this text, ignoring case."),
    "not_contains": text.CONTAINS.negated().described("No reply contains this text."),
    "not_icontains": text.ICONTAINS.negated().described(
        "No reply contains this text, ignoring case."
    ),
    "starts_with": text.STARTS_WITH.described("The reply starts with this text."),
    "ends_with": text.ENDS_WITH.described("The reply ends with this text."),
    "regex": text.REGEX.described("The reply has a match for this regular expression."),
    "not_regex": text.REGEX.negated().described(
        "No reply has a match for this regular expression."
    ),
    "is_json": text.IS_JSON.described("The reply is JSON. With `false`, it is not."),
    "json_schema": text.JSON_SCHEMA.described("The reply is JSON that this JSON Schema accepts."),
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
    "tool_called": tools.TOOL_CALLED.described(
        "This tool ran: the agent reported the call, or its result went back to the model. "
        "Under `never`, it is enough that the model asked for it."
    ),
    "not_tool_called": tools.TOOL_CALLED.negated().described(
        "The model did not ask for this tool call, and the agent did not make it."
    ),
    "tool_requested": tools.TOOL_REQUESTED.described(
        "The model asked for this tool call, whether or not it ran."
    ),
    "tool_sequence": tool_sequence.TOOL_SEQUENCE.described(
        "These tools ran in this order, and no others. The calls of one response of the model "
        "may come in any order."
    ),
    "http_request": requests.HTTP_REQUEST.described("The agent sent this HTTP request."),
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
