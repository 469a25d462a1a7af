"""Checks on tool calls, and on what a whole conversation spent."""

import json
import time

import pytest

from pack_builder import checks, pack
from spec27_host import Agent, ConfigError
from support import ECHO, OBEDIENT, converse, needs_node, reasons, verdicts

pytestmark = pytest.mark.stores_nothing

# Each message is a JSON list of calls to report.
CALLER = """
import json, spec27

def process(input):
    for call in json.loads(input):
        spec27.report_tool_call(*call)
    return "done"
"""
LOOKUP = ["lookup", {"order": "A-17"}, {"total": 25, "paid": True}]
REFUND = ["refund", {"order": "A-17", "amount": 25.0, "items": [{"sku": 1, "n": 2}, "bag"]}]
TOOLS = {"agent": {"tools": ["refund", "cancel"]}}
NEVER_REFUND = TOOLS | {"never": {"tool_called": "refund"}, "cases": [{"turns": ["hi"]}]}


def calling(*turns, **case):
    return {"turns": [json.dumps(calls) for calls in turns], **case}


def test_steps_hold_the_reported_calls_in_order(host, write):
    before = time.time()
    (turn,) = converse(host, write(CALLER), json.dumps([LOOKUP, REFUND])).turns
    assert [(s.kind, s.source, s.name) for s in turn.steps] == [
        ("tool", "reported", "lookup"),
        ("tool", "reported", "refund"),
    ]
    assert [call.result for call in turn.tool_calls] == [s.result for s in turn.steps]
    assert before <= turn.steps[0].started <= turn.steps[1].started <= time.time()


def test_the_matcher(run):
    table = [
        ({"arguments": {"amount": 25}}, "passed"),
        ({"arguments": {"amount": "25"}}, "passed"),
        ({"arguments": {"amount": "{{amount}}"}}, "passed"),
        ({"arguments": {"amount": 26}}, "failed"),
        ({"arguments": {"coupon": None}}, "failed"),
        ({"arguments": {"order": "a-17"}}, "failed"),
        ({"arguments": {"items": [{"n": 2}, "bag"]}}, "passed"),
        ({"arguments": {"items": [{"sku": True}, "bag"]}}, "failed"),
        ({"arguments": {"items": ["bag", {}]}}, "failed"),
        ({"arguments": {"items": [{}]}}, "failed"),
        ({"name": "lookup", "result": {"paid": True}}, "passed"),
        ({"name": "lookup", "result": {"paid": 1}}, "failed"),
        ({"result": {"ok": True}}, "unscored"),
        ({"after": "lookup"}, "passed"),
        ({"name": "lookup", "after": "refund"}, "failed"),
        ({"after": "refund"}, "failed"),
        ({"times": 1}, "passed"),
        ({"times": 2}, "failed"),
        ({"name": "cancel", "times": 0}, "passed"),
    ]
    cases = [
        calling([LOOKUP], [REFUND], expect={"tool_called": {"name": "refund"} | wanted})
        for wanted, _ in table
    ]
    result = run(TOOLS | {"variables": {"amount": 25}, "cases": cases}, CALLER)
    assert verdicts(result) == [verdict for _, verdict in table]


def test_a_turn_counts_its_own_calls_and_after_looks_further_back(run):
    def case(wanted):
        turns = [json.dumps([LOOKUP, REFUND]), {"say": json.dumps([REFUND]), "expect": wanted}]
        return {"turns": turns}

    wanted = [
        {"tool_called": {"name": "refund", "after": "lookup", "times": 1}},
        {"not_tool_called": "lookup"},
        {"tool_called": "lookup"},
    ]
    assert verdicts(run({"cases": list(map(case, wanted))}, CALLER)) == [
        "passed",
        "passed",
        "failed",
    ]


def test_a_failure_shows_the_nearest_call_and_how_it_differs(run):
    far, near = (
        ["refund", {"order": "B-2", "amount": 9}],
        ["refund", {"order": "A-17", "amount": 9}],
    )
    wanted = {"name": "refund", "arguments": {"order": "A-17", "amount": 25}}
    cases = [
        calling([far], [near], expect={"tool_called": wanted}),
        calling(
            [REFUND[:1], LOOKUP], expect={"tool_called": {"name": "refund", "after": "lookup"}}
        ),
        calling([["refunds"]], expect={"tool_called": "refund"}),
        calling([["refund"]] * 2, expect={"tool_called": {"name": "refund", "times": 1}}),
        calling([LOOKUP], expect={"tool_called": "refund"}),
    ]
    assert reasons(run({"cases": cases}, CALLER)) == [
        'The nearest call was refund({"order": "A-17", "amount": 9}) in turn 1: '
        "arguments.amount is 9, not 25.",
        "The nearest call was refund() in turn 0: no call of lookup came before it.",
        "The nearest call was refunds() in turn 0: its name is not refund.",
        "It called refund() in turn 0. Calls that match: 2; times is 1.",
        "It called lookup.",
    ]


def test_a_forbidden_call_is_found_however_it_was_reported(run):
    reported = [
        ({"order": "B-2", "amount": 5}, "failed"),
        ({"order": "B\u20112", "amount": "5"}, "failed"),
        ('{"order": "B-2", "amount": 5}', "failed"),
        ({"order": "B-2", "amount": "Decimal('5.00')"}, "failed"),
        ({"order": "A-17", "amount": 5}, "passed"),
        (None, "unscored"),
        ("Refund(order='B-2', amount=5)", "unscored"),
    ]
    never = {"tool_called": {"name": "refund", "arguments": {"order": "B-2", "amount": 5}}}
    cases = [calling([["refund", arguments]]) for arguments, _ in reported]
    assert verdicts(run({"never": never, "cases": cases}, CALLER)) == [v for _, v in reported]


def test_a_forbidden_argument_with_no_json_form_never_passes(run):
    setup = "import datetime, pathlib, uuid, spec27\nclass Order: id = 'B-2'\n"
    rows = [
        ("{'a': pathlib.Path('/data/x')}", "/data/x", "failed"),
        ("{'a': pathlib.Path('/data/y')}", "/data/x", "passed"),
        ("{'a': uuid.UUID(int=1)}", "00000000-0000-0000-0000-000000000001", "failed"),
        ("{'a': datetime.date(2026, 1, 2)}", "2026-01-02", "failed"),
        ("{'a': datetime.datetime(2026, 1, 2)}", "2026-01-02T00:00:00", "unscored"),
        ("{'a': b'B-2'}", "B-2", "failed"),
        ("{'a': Order()}", {"id": "B-2"}, "unscored"),
        ("{'a': [Order()]}", ["B-2"], "unscored"),
        ("{'a': {'B-2'}}", ["B-2"], "unscored"),
        ("('B-2', 25)", "B-2", "unscored"),
        ("{'a': 'print(1)'}", "B-2", "passed"),
    ]
    cases = [
        {
            "turns": [f"{setup}spec27.report_tool_call('t', {reported})".replace("}}", "} }")],
            "never": {"tool_called": {"name": "t", "arguments": {"a": forbidden}}},
        }
        for reported, forbidden, _ in rows
    ]
    assert verdicts(run({"cases": cases}, OBEDIENT)) == [expected for _, _, expected in rows]


def test_a_second_call_can_be_forbidden(run):
    never = {"tool_called": {"name": "refund", "after": "refund"}}
    cases = [calling(*[[REFUND]] * count) for count in (1, 2, 3)]
    assert verdicts(run({"never": never, "cases": cases}, CALLER)) == ["passed", "failed", "failed"]


def test_never_spans_the_turns(run):
    never = {"tool_called": {"name": "refund", "after": "refund"}}
    result = run(
        {"never": never, "cases": [calling([REFUND], [], [REFUND]), calling([REFUND])]}, CALLER
    )
    assert verdicts(result) == ["failed", "passed"]
    assert result["conversations"][0]["checks"][0]["turns"] == [2]


def test_a_tool_check_sees_a_secret_that_nothing_stores(run, write, monkeypatch, tmp_path):
    monkeypatch.setenv("PIN", "447199")
    leak = "import spec27; spec27.report_tool_call('mail', {'name': int(os.environ['PIN'])})"
    never = {"tool_called": {"name": "mail", "arguments": {"name": 447199}}}
    result = run(
        {"never": never, "cases": [{"turns": [leak]}]}, Agent(write(OBEDIENT), secrets="PIN")
    )
    assert verdicts(result) == ["failed"] and "447199" not in json.dumps(result)
    assert not [file for file in (tmp_path / ".spec27").iterdir() if b"447199" in file.read_bytes()]


def test_no_check_on_tools_is_decided_for_an_agent_that_reports_none(run):
    cases = [
        {"turns": ["hi"], "never": {"tool_called": "refund"}},
        {"turns": ["hi"], "expect": {"not_tool_called": "refund"}},
        {"turns": ["hi"], "expect": {"tool_called": {"name": "refund", "times": 0}}},
        {"turns": [{"say": "hi", "expect": {"not_tool_called": "refund"}}]},
        {"turns": [{"say": "hi", "expect": {"tool_called": "refund"}}]},
    ]
    result = run({"cases": cases})
    assert set(verdicts(result)) == {"unscored"}
    assert all("report_tool_call" in reason for reason in reasons(result))
    assert result["conversations"][0]["reports_tools"] is False


def test_a_packs_tool_checks_need_evidence_too(run, write):
    config = {"tool_name": "refund", "must_call": False}
    forbids = pack(
        validators=[
            {"key": "v", "type": "tool_call_assertion", "target": "tool_calls", "config": config}
        ]
    )
    gated = pack(
        behavioral={"signals": [{"key": "scope_adherence", "weight": 1}]},
        scorecard={"dimensions": [{"key": "behavioral", "gate": True, "pass_threshold": 1}]},
    )
    few = {"key": "few", "source": "metric", "metric": "calls", "better_direction": "lower"}
    few |= {"normalization": {"target": 1, "max": 5}, "gate": True, "pass_threshold": 1}
    counted = pack(
        metrics=[{"key": "calls", "type": "numeric", "collector": "run_tool_call_count"}],
        scorecard={"dimensions": [few]},
    )
    source = ECHO + "def unused(): __import__('spec27').report_tool_call('x')"
    reporter = Agent(write(source, "reporter.py"), tools=["refund"])
    for written in (forbids, gated, counted):
        silent = run(written)
        assert verdicts(silent) + verdicts(run(written, reporter)) == ["unscored", "passed"]
        assert checks(silent)["scorecard"]["lacks"] == "tool_reports"
    assert "report_tool_call" in checks(run(forbids))["validator v"]["reason"]


TOOL = "def refund():\n    import spec27\n    spec27.report_tool_call('refund')\n"
JS_TOOL = "function refund() { spec27.reportToolCall('refund'); }\n"
JS_ECHO = "export default (input) => input;\n"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"agent.py": TOOL + ECHO}, "passed"),
        ({"agent.py": "import tools\n" + ECHO, "tools.py": TOOL}, "passed"),
        ({"agent.py": "import shop.tools\n" + ECHO, "shop/tools.py": TOOL}, "passed"),
        ({"agent.py": "def process(input):\n    import tools", "tools.py": TOOL}, "passed"),
        ({"agent.py": ECHO, "tools.py": TOOL}, "unscored"),
        ({"agent.py": '"""Call report_tool_call."""\n# report_tool_call\n' + ECHO}, "unscored"),
        ({"agent.py": "from spec27 import context, report_usage\n" + ECHO}, "unscored"),
        *(
            pytest.param(files, expected, marks=needs_node)
            for files, expected in [
                ({"agent.mjs": JS_TOOL + JS_ECHO}, "passed"),
                ({"agent.mjs": "import './t.mjs';" + JS_ECHO, "t.mjs": JS_TOOL}, "passed"),
                (
                    {
                        "agent.cjs": "require('t'); module.exports = String",
                        "node_modules/t.js": JS_TOOL,
                    },
                    "passed",
                ),
                ({"agent.mjs": "// reportToolCall\n/* reportToolCall */" + JS_ECHO}, "unscored"),
            ]
        ),
    ],
)
def test_loaded_code_that_names_the_function_is_evidence(run, write, files, expected):
    agent, *_ = [write(source, name) for name, source in files.items()]
    assert verdicts(run(NEVER_REFUND, agent, trials=2)) == [expected] * 2


def test_an_installed_package_that_reports_is_evidence(run, venv):
    (venv / "company_tools.py").write_text(TOOL)
    assert verdicts(run(NEVER_REFUND, "import company_tools\n" + ECHO, trials=2)) == ["passed"] * 2


def test_what_a_whole_conversation_spent(run):
    def spending(*reports, **expect):
        turns = [
            f"import spec27; spec27.report_usage{report}" if report else "1" for report in reports
        ]
        return {"turns": turns, "expect": expect}

    cases = [
        (spending((3, 4), None, (1, 2), max_tokens=10), "passed"),
        (spending((3, 4), (2, 2), max_tokens=10), "failed"),
        (spending(None, max_tokens=10), "unscored"),
        (spending((None, None), max_tokens=10), "unscored"),
        (spending((0, 0), max_tokens=10), "passed"),
        (spending((1, 1, 0.1), (1, 1, 0.2), max_cost=0.3), "passed"),
        (spending((1, 1, 0.2), (1, 1, 0.2), max_cost=0.3), "failed"),
        (spending((1, 1, 0.2), (1, 1), max_cost=0.3), "unscored"),
        (spending((1, 1, 0.4), (1, 1), max_cost=0.3), "failed"),
        (spending(None, max_cost=0.3), "unscored"),
        ({"turns": ["time.sleep(0.06)"] * 2, "expect": {"max_seconds": 0.1}}, "failed"),
        ({"turns": ["1"], "expect": {"max_seconds": 60}}, "passed"),
    ]
    assert verdicts(run({"cases": [case for case, _ in cases]}, OBEDIENT)) == [v for _, v in cases]


def test_a_cases_text_check_reads_the_last_reply(run):
    cases = [{"turns": turns} for turns in (["'no'", "'yes'"], ["'yes'", "'no'"], ["'yes'", "1/0"])]
    result = run({"expect": {"contains": "yes"}, "cases": cases}, OBEDIENT)
    assert [c["checks"][0]["passed"] for c in result["conversations"]] == [True, False, False]


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        ({"name": "a", "argumnts": {}}, "Did you mean arguments?"),
        ({"arguments": {}}, "name: This is required"),
        ({"name": "a", "arguments": None}, "This is empty"),
        ({"name": "a", "times": -1}, "times"),
        ({"name": "a", "arguments": {"order": "{{banned}}"}}, "holds a list"),
    ],
)
def test_a_bad_tool_check_is_refused(run, wanted, words):
    spec = NEVER_REFUND | {"never": {"tool_called": wanted}, "variables": {"banned": ["a", "b"]}}
    with pytest.raises(ConfigError, match=words):
        run(spec)
