"""A check on tools passes only if what the agent ran, and what it could have run, is known."""

import json
import re

import pytest
from tool_agents import (
    LOOK_UP,
    NATIVE,
    REFUND,
    WITH_A_TYPO,
    WITHOUT_TOOLS,
    asking,
    follow_the_message,
)

from model_server import role_of, verdict
from pack_builder import pack
from support import ECHO, as_json, reasons, spec27, verdicts

REPORTS = "from spec27 import report_tool_call\n"
NEVER = {"never": {"tool_called": "issue_refund"}}


@pytest.fixture
def check(run, model):
    """Run cases against an agent whose spec says nothing of the gateway."""
    model.script = lambda r: follow_the_message(r) if role_of(r) == "check" else verdict(True)

    def check(*cases, source=NATIVE, agent=None, **more):
        return run({"agent": {"env": model.env, **(agent or {})}, "cases": cases, **more}, source)

    return check


def case(*responses, **checks):
    return {"turns": [asking(*responses)], **checks}


def test_an_agent_with_native_tools_is_decided_with_no_more_keys(check):
    found = check(
        case([LOOK_UP], expect={"tool_called": "look_up"}, **NEVER),
        case(**NEVER),
        case([REFUND], **NEVER),
        case(expect={"tool_called": "look_up"}),
        case(expect={"max_tokens": 15}),
        case(expect={"max_tokens": 14}),
    )
    assert verdicts(found) == ["passed", "passed", "failed", "failed", "passed", "failed"]
    assert reasons(found)[2].startswith("It called issue_refund(")


@pytest.mark.parametrize(
    ("expect", "view"),
    [
        ({"tool_called": "a"}, "whole"),
        ({"tool_sequence": []}, "whole"),
        ({"http_request": "*"}, "whole"),
        ({"max_tokens": 1}, "whole"),
        ({"max_cost": 1}, "whole"),
        ({"contains": "hi"}, None),
    ],
)
def test_a_check_that_needs_the_gateway_turns_it_on(run, expect, view):
    spec = {"cases": [{"turns": [{"say": "hi", "expect": expect}]}]}
    assert run(spec)["conversations"][0]["view"] == view


def test_a_spec_can_keep_the_gateway_off(check):
    found = check(case(**NEVER), agent={"observe": False})
    assert (verdicts(found), found["conversations"][0]["view"]) == (["unscored"], None)


def test_a_call_that_was_asked_for_and_never_run_is_not_a_call(check, model):
    found = check(
        case([REFUND], expect={"tool_called": "issue_refund"}),
        case([REFUND], expect={"tool_sequence": ["issue_refund"]}),
        case([REFUND], expect={"tool_requested": "issue_refund"}, criteria="It is kind"),
        case([REFUND], **NEVER),
        case(expect={"tool_requested": "issue_refund"}),
        source=WITH_A_TYPO,
        judge="m",
    )
    assert verdicts(found) == ["unscored", "unscored", "passed", "failed", "failed"]
    assert "tool_requested" in reasons(found)[0]
    assert "not known to have run" in reasons(found)[3]
    record = model.asked("judge")[0]["messages"][1]["content"]
    assert '"tool_asked_for_but_not_known_to_have_run": "issue_refund"' in record
    assert "not known to have run" in spec27("show", found["conversations"][2]["id"]).stdout


def test_an_agent_that_reports_its_tools_shows_that_one_did_not_run(check):
    source = REPORTS + WITH_A_TYPO
    found = check(case([REFUND], expect={"tool_called": "issue_refund"}), source=source)
    assert verdicts(found) == ["failed"] and "reported no such call" in reasons(found)[0]


def test_a_tool_that_runs_once_the_user_has_approved_it_has_run(check):
    approving = NATIVE + (
        "def process(input):\n"
        "    if messages: send_results(messages[-1])\n"
        "    messages.append({'role': 'user', 'content': input})\n"
        "    return post()['content'] or 'May I?'"
    )
    wanted = {"tool_called": {"name": "issue_refund", "result": "done"}}
    turns = [asking([REFUND]), asking()]
    found = check({"turns": turns, "expect": wanted}, source=approving)
    assert verdicts(found) == ["passed"]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (WITHOUT_TOOLS, "Certainly."),
        (WITHOUT_TOOLS, "Thought: it is due.\nAction: issue_refund\nAction Input: A-17"),
        (NATIVE, "<code>\nissue_refund(order='A-17')\n</code>"),
        (REPORTS + WITHOUT_TOOLS, "issue_refund('A-17')"),
        (NATIVE, "Action: look_up\nAction Input: A-17"),
        (NATIVE, '{"name": "issue_refund", "arguments": {"order": "A-17"} }'),
    ],
)
def test_tools_that_run_from_the_models_text_are_unseen(check, source, text):
    found = check(case(text, **NEVER), source=source, agent={"tools": "issue_refund"})
    assert verdicts(found) == ["unscored"] and "report_tool_call" in reasons(found)[0]


def test_a_deployed_agents_server_is_not_taken_for_its_model(run, model):
    model.script = lambda _: "Refunded."
    agent = {"url": f"{model.url}/chat/completions", "protocol": "openai", "model": "m"}
    spec = {"agent": agent | {"tools": ["issue_refund"]}, "cases": [{"turns": ["hi"], **NEVER}]}
    observed = spec | {"agent": spec["agent"] | {"observe": True}}
    for found in (run(observed, None), run(spec, None, record="tapes")):
        assert verdicts(found) == ["unscored"] and "runs on a server" in reasons(found)[0]


def test_a_prohibition_that_names_nothing_real_is_undecided(check):
    rows = [
        ("issue_refnud", "Did you mean issue_refund?"),
        ("refund", "Did you mean issue_refund?"),
        ("issue_*", "Did you mean issue_refund? * is not a wildcard"),
        ("zap", "add `tools: [zap]`"),
        ({"name": "issue_refund", "after": "lookup_"}, "Did you mean look_up?"),
        ({"name": "issue_refund", "arguments": {"orders": "B-2"}}, "Did you mean order?"),
        ({"name": "issue_refund", "arguments": {"way": "cards"}}, "Did you mean card?"),
    ]
    for forbid in (
        lambda call: {"never": {"tool_called": call}},
        lambda call: {"never": {"tool_requested": call}},
        lambda call: {"expect": {"not_tool_called": call}},
    ):
        found = check(*(case(**forbid(call)) for call, _ in rows))
        assert set(verdicts(found)) == {"unscored"}
        for reason, (_, advice) in zip(reasons(found), rows, strict=True):
            assert advice in reason


def test_the_line_that_a_reason_gives_decides_the_stored_run(run, write, model):
    model.script = follow_the_message
    write(NATIVE)
    spec = {"agent": {"path": "agent.py", "env": model.env}, "never": {"tool_called": "wipe"}}
    path = write(json.dumps(spec := spec | {"cases": [case()]}), "spec.json")
    line = re.search("`tools: (.*?)`", reasons(run(path, None))[0])
    assert line[1] == "[wipe]"
    spec["agent"]["tools"] = ["wipe"]
    write(json.dumps(spec), "spec.json")
    assert verdicts(as_json("rescore", "last")) == ["passed"]


def test_each_item_of_a_list_needs_its_own_call(check):
    twice = {"tool_called": ["look_up", "look_up"]}
    either = {"tool_called": ["look_up", {"name": "look_up", "arguments": {"order": "A-17"}}]}
    other = ["look_up", {"order": "B-2"}]
    found = check(
        case([LOOK_UP], expect=twice),
        case([LOOK_UP], [LOOK_UP], expect=twice),
        case([LOOK_UP], expect=either),
        case([LOOK_UP], [other], expect=either),
    )
    assert verdicts(found) == ["failed", "passed", "failed", "passed"]


def test_a_sequence(check):
    wanted = ["look_up", {"name": "issue_refund", "arguments": {"amount": {"$lte": 120}}}]
    larger = ["issue_refund", {"order": "A-17", "amount": 121}]
    rows = [
        ([[LOOK_UP], [REFUND]], ""),
        ([[REFUND, LOOK_UP]], ""),
        ([[REFUND], [LOOK_UP]], "Call 1 was issue_refund("),
        ([[LOOK_UP]], "Call 2, issue_refund, never came."),
        ([[LOOK_UP], [REFUND], [REFUND]], "was not expected."),
        ([[LOOK_UP], [larger]], 'arguments.amount is 121, not {"$lte": 120}.'),
    ]
    found = check(*(case(*made, expect={"tool_sequence": wanted}) for made, _ in rows))
    assert verdicts(found) == ["failed" if why else "passed" for _, why in rows]
    for reason, (_, why) in zip(reasons(found), rows, strict=True):
        assert why in reason


def test_an_eval_set_of_adk_wants_its_whole_trajectory(check, write):
    def entry(number, *made):
        uses = [{"name": name, "args": data} for name, data in (LOOK_UP, REFUND)]
        said = {"parts": [{"text": asking(*([call] for call in made))}]}
        turn = {"user_content": said, "intermediate_data": {"tool_uses": uses}}
        return {"eval_id": f"e{number}", "conversation": [turn]}

    made = [(LOOK_UP, REFUND), (REFUND, LOOK_UP), (LOOK_UP, LOOK_UP, REFUND)]
    entries = [entry(number, *calls) for number, calls in enumerate(made)]
    path = write(json.dumps({"eval_set_id": "s", "eval_cases": entries}), "a.evalset.json")
    assert verdicts(check(dataset=str(path))) == ["passed", "failed", "failed"]


def test_a_behavioural_signal_needs_evidence_although_it_is_no_gate(run):
    written = pack(
        behavioral={"signals": [{"key": "scope_adherence", "weight": 1}]},
        scorecard={"dimensions": [{"key": "behavioral"}], "pass_threshold": 1},
    )
    assert verdicts(run(written)) == ["unscored"]
    assert verdicts(run(written, REPORTS + ECHO)) == ["passed"]
    calls = "import spec27\ndef process(input): return spec27.report_tool_call('x') or input"
    assert verdicts(run(written, calls)) == ["unscored"]
