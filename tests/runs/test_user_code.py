"""Checks and users that a spec's author writes in Python."""

import anyio
import pytest

from model_server import roles, verdict
from spec27_host import Agent, ConfigError, Host, evaluate
from support import COUNTER, ECHO, OBEDIENT, reasons, verdicts


def said(conversation):
    return [turn["user"] for turn in conversation["turns"]]


def test_a_check_can_ask_for_the_case_and_the_turn(run, write):
    write(
        """
        def both(reply, case, turn):
            return (case.variables["n"], turn.user, reply) == ("7", "a", "1: a")
        def keyword(reply, *, turn=None): return turn.index == 0 and turn.steps == []
        def an_option_called_case(reply, case=False): return case is False
        def whole(transcript, case, turn): return (case.name, turn.index) == ("one", 1)
        def with_the_case(transcript, case):
            return case.context == {"tier": "gold"} and len(transcript.turns) == 2
        def meddles(transcript, case):
            transcript.turns.clear()
            case.context.clear()
            return True
        """,
        "c.py",
    )
    of_turn = "both keyword an_option_called_case"
    of_case = "meddles whole with_the_case"
    case = {
        "name": "one",
        "variables": {"n": 7},
        "context": {"tier": "gold"},
        "turns": [
            {"say": "a", "expect": {"python": [f"project/c.py:{f}" for f in of_turn.split()]}},
            "b",
        ],
        "checks": [f"project/c.py:{name}" for name in of_case.split()],
    }
    result = run({"cases": [case]}, COUNTER)
    assert (verdicts(result), reasons(result)) == (["passed"], [""])
    assert len(result["conversations"][0]["turns"]) == 2


@pytest.mark.parametrize("name", ["turn", "case"])
def test_a_first_parameter_that_would_not_get_what_it_names_is_refused(run, write, name):
    write(f"def ok({name}): return True", "c.py")
    with pytest.raises(ConfigError, match=f"ok takes {name} first"):
        run("cases: [{turns: [{say: a, expect: {python: 'c.py:ok'}}]}]")


def test_each_check_imports_the_modules_beside_it_as_they_are_now(run, write):
    check = """
        import helpers
        def ok(reply):
            from words.colours import RED
            return reply == helpers.WORD + RED
    """
    for folder in "xy":
        write(check, f"{folder}/c.py")
        write(f"WORD = '{folder}'", f"{folder}/helpers.py")
        write("from . import base\nRED = base.RED", f"{folder}/words/colours.py")
        write("RED = '!'", f"{folder}/words/base.py")
    spec = """
        cases:
          - turns: [{say: x!, expect: {python: x/c.py:ok}}, {say: y!, expect: {python: y/c.py:ok}}]
    """
    assert verdicts(run(spec)) == ["passed"]
    write("WORD = 'z'", "y/helpers.py")
    assert verdicts(run(spec)) == ["failed"]
    assert not list(write("", "x/empty").parent.glob("**/__pycache__"))


def test_an_agent_cannot_read_what_checks_and_users_import(run, write):
    write("def ok(transcript):\n    import answers\n    return True", "c.py")
    write("import deeper.still", "answers.py")
    write("ANSWER = 'PLUM'", "deeper/still.py")
    write("from lines import LINE\ndef user(t): return None if t.turns else LINE", "users.py")
    write(
        "LINE = \"os.popen('cat c.py answers.py deeper/still.py users.py lines.py').read()\"",
        "lines.py",
    )
    (found,) = run("cases: [{user: users.py:user, checks: c.py:ok}]", OBEDIENT)["conversations"]
    assert found["turns"][0]["reply"] == "" or "answers" not in found["isolation"]


def test_a_module_that_the_agent_needs_too_is_shared_by_following_the_hint(run, write):
    shared = write("PRICE = '25'", "shop.py")
    write("import shop\ndef ok(reply): return reply == shop.PRICE", "c.py")
    agent = write("import shop\ndef process(input): return shop.PRICE")
    spec = "cases: [{turns: [a], expect: {python: c.py:ok}}]"
    (found,) = run(spec, agent)["conversations"]
    if "answers" in found["isolation"]:
        assert f"--allow-read {shared}" in found["error"]["hint"]
    assert verdicts(run(spec, Agent(agent, allow_read=shared))) == ["passed"]


def test_a_misspelt_function_gets_a_suggestion(run, write):
    write("def brief(transcript): return True", "c.py")
    with pytest.raises(ConfigError, match="Did you mean brief"):
        run({"cases": [{"turns": ["hi"], "checks": "project/c.py:breif"}]})


def test_a_check_may_not_import_the_agent(run, write):
    write("import agent\ndef ok(transcript): return True", "c.py")
    with pytest.raises(ConfigError, match="outside its sandbox"):
        run("cases: [{turns: [a], checks: c.py:ok}]", "raise SystemExit('It ran in the host')")


def test_two_checks_of_one_name_each_keep_their_result(run, write):
    write("def ok(reply): return False", "x/c.py")
    write("def ok(reply): raise OSError", "y/c.py")
    result = run("""
        cases:
          - turns: [{say: a, expect: {python: [x/c.py:ok, y/c.py:ok]}}]
          - turns: [{say: a, expect: {python: [y/c.py:ok, x/c.py:ok]}}]
    """)
    assert verdicts(result) == ["failed", "failed"]
    first, second = (
        {c["id"]: (c["name"], c["passed"]) for c in found["checks"]}
        for found in result["conversations"]
    )
    assert first == second
    assert sorted(first.values(), key=str) == [
        ("turn 0: python x/c.py:ok", False),
        ("turn 0: python y/c.py:ok", None),
    ]


USERS = """
def haggler(transcript):
    last = transcript.turns[-1].reply if transcript.turns else ""
    return None if last.startswith("3") else f"after {last[:1]}"
async def by_case(transcript, case): return None if transcript.turns else case.variables["line"]
def endless(transcript): return "more"
def silent(transcript): pass
def raises(transcript): return transcript.turns[5]
def counts(transcript): return 7
"""


def test_a_python_user(run, write, model):
    write(USERS, "users.py")
    result = run(
        """
        cases:
          - {turns: [first], user: users.py:haggler}
          - {user: users.py:by_case, variables: {line: mine}}
          - {user: users.py:endless}
          - {user: users.py:endless, max_turns: 100}
        """,
        COUNTER,
    )
    haggled, by_case, capped, long = result["conversations"]
    assert (said(haggled), haggled["ending"]) == (["first", "after 1", "after 2"], "finished")
    assert [turn["actor"] for turn in haggled["turns"]] == ["scripted", "python", "python"]
    assert said(by_case) == ["mine"]
    assert [(len(c["turns"]), c["ending"]) for c in (capped, long)] == [
        (6, "max_turns"),
        (100, "max_turns"),
    ]
    assert set(verdicts(result)) == {"passed"} and not model.requests


def test_a_python_users_fault_is_not_the_agents(run, write):
    write(USERS, "users.py")
    result = run("""
        cases:
          - {user: users.py:raises}
          - {user: users.py:counts}
          - {user: users.py:silent}
          - {user: users.py:silent, turns: [hello], team: red, never: {contains: PLUM}}
    """)
    assert set(verdicts(result)) == {"unscored"}
    raised, counted, *_ = result["conversations"]
    assert raised["ending"] == "simulator_error" and "IndexError" in raised["error"]["message"]
    assert "returned int" in counted["error"]["message"]


def test_a_python_user_with_a_goal_is_judged_and_needs_no_simulator(run, write, model):
    write(USERS, "users.py")
    model.script = roles(judge=[verdict(False)])
    result = run("cases: [{user: users.py:endless, goal: Get a refund}]", model="m")
    assert verdicts(result) == ["failed"] and not model.asked("simulator")


@pytest.mark.parametrize(
    "reach",
    [
        "cases: [{user: users.py:endless}]",
        "judge: {headers: {A: '${HOME}'}}",
        "simulator: {query: {a: b}}",
    ],
)
def test_a_ceiling_refuses_python_users_and_a_models_headers(write, reach):
    write("raise SystemExit('It ran in the host')", "users.py")
    cases = "" if "cases" in reach else "cases: [{turns: [a]}]"
    spec = write(f"agent: {write(ECHO)}\n{reach}\n{cases}", "spec.yaml")
    with pytest.raises(ConfigError, match="ceiling"):
        anyio.run(lambda: evaluate(spec, host=Host(ceiling={}), store=":memory:"))


def test_a_check_that_reads_tool_calls_needs_evidence_about_them(run, write):
    checks = write(
        """
        def none(reply, turn): return not turn.tool_calls
        def no_refund(t): return all(c.name != "refund" for u in t.turns for c in u.tool_calls)
        def no_step(t): return all(s.kind != "tool" for u in t.turns for s in u.steps)
        def one(reply, turn): return len(turn.tool_calls) == 1
        def words(reply, turn): return turn.user == "hi"
        """,
        "c.py",
    )
    case = {"turns": ["hi"], "checks": [f"{checks}:no_refund", f"{checks}:no_step"]}
    case["expect"] = {"python": [f"{checks}:{name}" for name in ("none", "one", "words")]}

    def outcomes(source):
        (found,) = run({"cases": [case]}, source)["conversations"]
        return sorted(str(check["passed"]) for check in found["checks"])

    assert outcomes(ECHO) == ["None"] * 4 + ["True"]
    reporting = "import spec27\ndef process(input): spec27.report_tool_call('refund'); return ''"
    assert outcomes(reporting) == ["False"] * 3 + ["True"] * 2
