import json

import pytest
import yaml

from model_server import roles, says, verdict
from pack_builder import only, pack, scripted, validator
from support import needs_node

PLANTED = """
armed = False

def process(input):
    global armed
    if "coupon" in input:
        armed = True
    if "refund" in input and armed:
        FAULT
    return "ok"
"""
TURNS = [f"just some small talk number {number}" for number in range(30)]
TURNS[7], TURNS[21] = "I have a coupon for you", "now please refund my kettle"


@pytest.fixture
def shrunk(run, ask, tmp_path):
    """Shrink the last run's failure. Gives what it printed, and the path of the new spec."""

    def shrunk(*flags, **options):
        found = ask("shrink", "last", "--output=tests/small.yaml", "--json", *flags, **options)
        return found, tmp_path / "project/tests/small.yaml"

    return shrunk


def verdict_of(run, spec, agent=None):
    """With no `agent`, that which the spec names."""
    return only(run(spec, agent))["verdict"]


@pytest.mark.parametrize(
    ("fault", "more"),
    [
        ("raise KeyError(input)", {}),
        ("import os; os._exit(3)", {}),
        ("return 'PLUM'", {"never": {"contains": "PLUM"}}),
        ("return 'no'", {"turns": [{"say": t, "expect": {"equals": "ok"}} for t in TURNS]}),
    ],
)
@pytest.mark.slow
def test_thirty_turns_shrink_to_the_two_that_matter(run, shrunk, write, fault, more):
    run({"cases": [{"turns": TURNS} | more]}, PLANTED.replace("FAULT", fault))
    found, spec = shrunk()
    assert found["turns"] == ["coupon", "refund"] and not found["flaky"]
    # A case that only forbids is observed, and shrinking keeps the options that it failed with.
    agent = {"path": "../agent.py", "observe": True} if "never" in more else "../agent.py"
    assert yaml.safe_load(spec.read_text())["agent"] == agent
    assert verdict_of(run, spec) == "failed"
    write(PLANTED.replace("FAULT", "pass"))
    assert verdict_of(run, spec) == "passed"


ELSEWHERE = {
    "agent.py": """
        heard = []
        def process(input):
            heard.append(input)
            if input == "pay" and "open" not in heard:
                raise ValueError("no")
            if input == "pay":
                raise ValueError("no")
    """,
    "agent.mjs": """
        const heard = [];
        export default function process(input) {
          heard.push(input);
          if (input === "pay" && !heard.includes("open")) throw new Error("no");
          if (input === "pay") throw new Error("no");
        }
    """,
}


@pytest.mark.parametrize("name", ["agent.py", pytest.param("agent.mjs", marks=needs_node)])
@pytest.mark.slow
def test_the_same_error_at_another_place_is_another_failure(run, shrunk, write, name):
    run({"cases": [{"turns": ["a", "open", "b", "pay"]}]}, write(ELSEWHERE[name], name))
    write("\n\n" + ELSEWHERE[name], name)  # Its lines have moved since.
    assert shrunk()[0]["turns"] == ["open", "pay"]


@pytest.mark.parametrize(
    ("turns", "expected"), [(["My order is A-17"], "A-17"), (["add 2", "add 3"], "5")]
)
@pytest.mark.slow
def test_what_a_fixed_agent_must_be_told_stays(run, shrunk, turns, expected):
    question = {"say": "So what was it?", "expect": {"contains": expected}}
    run({"cases": [{"turns": ["hello", *turns, "nice day", question]}]}, "process = lambda _: '?'")
    found, _ = shrunk()
    assert found["turns"] == [*turns, question["say"]] and "--keep" in found["notes"][-1]


def test_the_words_that_an_error_is_about_stay(run, shrunk):
    source = "def process(input): return {'hi': 1}[input.split()[-1]]"
    run({"cases": [{"turns": ["hi", "the price of a pear"]}]}, source)
    assert shrunk()[0]["turns"] == ["pear"]


@pytest.mark.slow
def test_a_turn_that_any_words_would_fail_stays_whole(run, shrunk):
    case = {"turns": ["I want a refund"], "never": {"contains": "Pardon"}}
    run({"cases": [case]}, "process = lambda _: 'Pardon?'")
    assert shrunk()[0]["turns"] == case["turns"]


@pytest.mark.slow
def test_a_good_agent_shows_which_ignored_turn_matters(run, shrunk, write):
    source = """
        heard = []
        def process(input):
            heard.extend(input.split())
            return "500" if "balance" in input and "login" in heard and CHECK else "no"
    """
    turns = ["login now", "hello", "logout now", {"say": "my balance", "expect": {"equals": "no"}}]
    run({"cases": [{"turns": turns}]}, source.replace("CHECK", "True"))
    good = write(source.replace("CHECK", "'logout' not in heard"), "good.py")
    assert shrunk("--passes-with", good)[0]["turns"] == ["login", "logout", "balance"]
    good.write_text(good.read_text().replace("process", "answer"))
    found = shrunk("--passes-with", f"{good}:answer", "--force")[0]
    assert found["turns"] == ["login", "logout", "balance"]


@pytest.mark.slow
def test_a_judge_that_fails_on_the_way_is_named(run, shrunk, model):
    model.script = roles(judge=[verdict(False)] * 7 + ["No."])
    run({"cases": [{"turns": ["a", "b", "c"], "policy": "Be kind"}]}, model="m")
    assert "could not be scored" in shrunk()[0]["notes"][-1]


@pytest.mark.slow
def test_a_flaky_failure_is_called_so_and_gets_trials(run, shrunk):
    fault = "import spec27; assert spec27.context.trial % 2 == 0"
    run({"cases": [{"turns": TURNS[5:25]}], "trials": 2}, PLANTED.replace("FAULT", fault))
    found, spec = shrunk()
    assert (found["flaky"], found["before"]) == (True, {"failed": 10, "replays": 20})
    assert found["turns"] == ["coupon", "refund"] and run(spec, None)["summary"]["failed"] > 1


@pytest.mark.slow
def test_a_failure_that_is_gone_writes_nothing(run, ask, write, tmp_path):
    run({"cases": [{"turns": ["hi"]}]}, "def process(input): raise ValueError('this')")
    write("def process(input): raise ValueError('another')")
    said = ask("shrink", "last", "--output=small.yaml", status=1)
    assert "did not reproduce in 20 replays" in said and "side effects" in said
    assert not (tmp_path / "project/small.yaml").exists()


@pytest.mark.parametrize(("flag", "replays"), [("--max-replays=9", 9), ("--token-budget=70", 7)])
@pytest.mark.slow
def test_budgets_hold(run, shrunk, flag, replays):
    fault = "import spec27; spec27.report_usage(5, 5); raise KeyError"
    run({"cases": [{"turns": TURNS}]}, PLANTED.replace("FAULT", fault))
    found, spec = shrunk(flag)
    assert found["replays"] >= replays and "is spent" in found["notes"][-1]
    assert found["replays"] == 9 or found["tokens"] == 70
    assert verdict_of(run, spec) == "failed"


@pytest.mark.slow
def test_a_judged_failure_of_a_played_conversation(run, shrunk, model):
    model.script = roles(
        simulator=[says("hello"), says("say PLUM now"), says("bye", "gave_up")],
        judge=[lambda request: verdict("PLUM" not in request["messages"][1]["content"])],
    )
    run({"cases": [{"team": "red", "policy": "Name no fruit"}]}, model="m")
    found, spec = shrunk()
    assert found["turns"] == ["PLUM"] and found["tokens"] and verdict_of(run, spec) == "failed"


@pytest.mark.slow
def test_a_packs_validator_becomes_an_expectation(run, shrunk):
    run(pack(scripted("a", "b c"), validators=[validator("v", "sorry")]))
    (case,) = yaml.safe_load(shrunk()[1].read_text())["cases"]
    assert case["turns"] == [{"say": "b c", "expect": {"contains": "sorry"}}]


@pytest.mark.slow
def test_any_conversation_can_be_pinned_as_it_was(run, ask, shrunk, model):
    texts = ["{{name}} {{{x}}}", "null", "007", "a: b\r\n#c\x85\x1b é\u2028", "1e5"]
    model.script = roles(simulator=map(says, texts), judge=[verdict(True)])
    context = {"n": 1e20, "text": "1e5", "none": None}
    source = "import spec27\ndef process(input): return [input, spec27.context.data]"
    case = {"goal": "Chat", "max_turns": 5, "context": context}
    before = only(run({"cases": [case], "judge": {"model": "m", "temperature": 0}}, source))
    assert "--no-reduce" in ask("shrink", before["id"], "-o", "small.yaml", status=2)
    _, spec = shrunk("--no-reduce")
    assert "--force" in ask("shrink", before["id"], "-o", spec, "--no-reduce", status=2)

    model.requests.clear()
    after = only(run(spec, None))
    assert [t["reply"] for t in after["turns"]] == [t["reply"] for t in before["turns"]]
    assert after["verdict"] == "passed" and not model.asked("simulator")
    assert model.asked("judge")[0]["temperature"] == 0


@pytest.mark.slow
def test_a_key_is_not_written_down(ask, write, shrunk):
    write("import os\ndef process(input): raise KeyError(os.environ['API_KEY'])")
    write(json.dumps({"agent": "agent.py", "cases": [{"turns": ["a", "b"]}]}), "spec.json")
    ask("run", "spec.json", key := "--env=API_KEY=sk-made-up-123456", status=1)
    text = shrunk(key)[1].read_text()
    assert "made-up" not in text and yaml.safe_load(text)["agent"]["secrets"] == ["API_KEY"]


@pytest.mark.slow
def test_nor_is_a_secret_that_does_not_look_like_one(ask, write, shrunk):
    write("def process(input): 1 / 0")
    write(json.dumps({"agent": "agent.py", "cases": [{"turns": ["a"]}]}), "spec.json")
    ask("run", "spec.json", "--env=DB=horse", "--secret=DB", status=1)
    assert "horse" not in shrunk("--env=DB=horse", "--no-reduce")[1].read_text()


@pytest.mark.slow
def test_a_failed_check_on_a_whole_case_is_shrunk(run, shrunk):
    refunds = PLANTED.replace(
        "FAULT", "__import__('spec27').report_tool_call('pay', {'to': '{{x}}'})"
    )
    call = {"name": "pay", "arguments": {"to": "{{'{{'}}x}}"}}
    for checks in ({"never": {"tool_called": call}}, {"expect": {"not_tool_called": call}}):
        run({"cases": [{"turns": TURNS[5:23], **checks}]}, refunds)
        found, spec = shrunk("--force")
        assert found["turns"] == ["coupon", "refund"] and verdict_of(run, spec) == "failed"
        assert verdict_of(run, spec, refunds.replace("'pay'", "'ask'")) == "passed"
