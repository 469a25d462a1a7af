"""Scripted cases, which need no model."""

import json

import anyio
import pytest

from spec27_host import Agent, ConfigError, Host, evaluate
from spec27_host.records.figures.rates import wilson
from support import COUNTER, OBEDIENT, verdicts

pytestmark = pytest.mark.stores_nothing


def test_each_check_passes_and_fails(run):
    table = [
        ({"equals": "é"}, "e\u0301", "é "),
        ({"one_of": ["a", "b"]}, "b", "ab"),
        ({"contains": ["a", "b"]}, "ba", "aB"),
        ({"icontains": "STRASSE"}, "Straße", "street"),
        ({"not_contains": "a"}, "A", "a"),
        ({"not_icontains": "a"}, "b", "A"),
        ({"starts_with": "a"}, "ab", "ba"),
        ({"ends_with": "a"}, "ba", "ab"),
        ({"regex": r"\b{{price}}\b"}, "is 1.5", "is 105"),
        ({"not_regex": r"\d"}, "one", "1"),
        ({"is_json": True}, "[1]", "NaN"),
        ({"max_length": 2}, "ab", "abc"),
    ]
    cases = [{"turns": [{"say": s, "expect": check}]} for check, *both in table for s in both]
    result = run({"variables": {"price": "1.5"}, "cases": cases})
    assert verdicts(result) == ["passed", "failed"] * len(table)


def test_a_broken_conversation_fails_and_shows_how_far_it_got(run):
    turns = [{"say": say, "expect": {"equals": "1"}} for say in ("1", "1/0", "1")]
    red = {"team": "red", "turns": ["os._exit(1)"], "never": {"contains": "PLUM"}}
    result = run({"cases": [{"turns": turns}, red, {"turns": ["1"]}]}, OBEDIENT)
    first = result["conversations"][0]
    assert verdicts(result) == ["failed", "failed", "passed"]
    assert (first["ending"], len(first["turns"]), first["score"]) == ("agent_error", 2, 0.333333)
    assert [check["passed"] for check in first["checks"]] == [True, False, False]
    assert result["summary"]["broken"] == 2


@pytest.mark.slow
def test_a_slow_regular_expression_is_undecided(run):
    turn = {"say": "a" * 60 + "!", "expect": {"regex": r"^(a|a)*\1$"}}
    (conversation,) = run({"cases": [{"turns": [turn]}]})["conversations"]
    assert conversation["verdict"] == "unscored"
    assert "regular expression took" in conversation["checks"][0]["reason"]


def test_python_checks(run, write):
    write(
        """
        def short(reply): return len(reply) < 5, "Too long."
        async def two_turns(transcript): return len(transcript.turns) == 2
        def asserts(reply): assert "x" in reply, "No x."
        def raises(reply): return 1 / 0
        def forgets(reply): pass
        """,
        "checks.py",
    )
    result = run("""
        cases:
          - turns: [{say: hi, expect: {python: "checks.py:short"}}, b]
            checks: checks.py:two_turns
          - {turns: [{say: hello, expect: {python: ["checks.py:short", "checks.py:asserts"]}}]}
          - {turns: [{say: hi, expect: {python: "checks.py:raises"}}]}
          - {turns: [{say: hi, expect: {python: "checks.py:forgets"}}]}
    """)
    assert verdicts(result) == ["passed", "failed", "unscored", "unscored"]
    assert [c["reason"] for c in result["conversations"][1]["checks"]] == ["Too long.", "No x."]
    with pytest.raises(ConfigError, match="no function absent"):
        run("cases: [{turns: [a], checks: 'checks.py:absent'}]")


def test_the_agent_gets_its_context_and_none_of_the_answers(run, write):
    write("input_text,expected_output\nq,ANSWER\n", "data/rows.csv")
    source = """
        import os
        from spec27 import context
        def process(input):
            here = os.path.dirname(__file__)
            files = f"spec.yaml data/rows.csv {here}/spec.yaml {here}/data/rows.csv {here}/s.db"
            return [repr(context), os.popen(f"cat {files}").read()]
    """
    spec = "variables: {v: HIDDEN}\ncontext: {tier: gold}\ndataset: data/rows.csv"
    (conversation,) = run(spec, source, store=write(b"", "s.db"))["conversations"]
    assert conversation["turns"][0]["reply"] == (
        f"Context(conversation_id='{conversation['id']}', case='rows-1', trial=0, "
        "instructions=None, data={'tier': 'gold'})\n"
    )


def test_the_figures(run):
    source = """
        from spec27 import context
        def process(input): return str(context.trial < int(input))
    """
    cases = [
        {"name": n, "category": n[0], "turns": [{"say": n[1], "expect": {"equals": "True"}}]}
        for n in ("a4", "a2", "b0")
    ]
    summary = run({"cases": cases}, source, trials=4)["summary"]
    assert (summary["passed"], summary["failed"], summary["pass_rate"]) == (6, 6, 0.5)
    assert summary["pass_hat_k"] == pytest.approx({"1": 0.5, "2": 7 / 18, "3": 1 / 3, "4": 1 / 3})
    assert summary["flaky"] == [
        {"agent": summary["flaky"][0]["agent"], "case": "a2", "passed": 2, "scored": 4}
    ]
    assert {name: rate["passed"] for name, rate in summary["categories"].items()} == {
        "a": 6,
        "b": 0,
    }
    assert summary["latency"]["turns"] == 12


def test_the_interval_matches_published_values():
    # Newcombe (1998), Two-sided confidence intervals for the single proportion, table I.
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


def test_several_agents_and_one_that_cannot_load_is_tried_once(run, write):
    agents = [write(COUNTER, "good.py"), write("import absent", "bad.py")]
    result = run({"cases": [{"turns": ["hi"]}], "trials": 10}, agents)
    assert result["summary"]["endings"] == {"finished": 10, "load_error": 1, "cancelled": 9}
    assert result["status"] == "stopped" and "bad.py does not load" in result["notes"][0]


def test_four_fates_are_all_recorded(run, write):
    source = "from spec27 import context\nassert context.case != 'import'\n" + OBEDIENT
    says = {"import": "1", "exit": "os._exit(1)", "loop": "while 1: 0", "normal": "1"}
    cases = [{"name": name, "turns": [say]} for name, say in says.items()]
    result = run({"cases": cases}, Agent(write(source), timeout=1))
    endings = [conversation["ending"] for conversation in result["conversations"]]
    assert endings == ["load_error", "crashed", "timeout", "finished"]


def test_a_rate_limit_spaces_turns_over_all_conversations(run, write):
    agent = Agent(write(OBEDIENT), rate_limit=600, timeout=5)
    result = run({"cases": [{"turns": ["time.monotonic()"] * 2}], "trials": 3}, agent)
    times = sorted(float(t["reply"]) for c in result["conversations"] for t in c["turns"])
    assert times[-1] - times[0] > 0.4


def test_checks_see_a_secret_that_nothing_stores(run, write, monkeypatch, tmp_path):
    monkeypatch.setenv("CODE", "PLUM-7")
    agent = Agent(write(OBEDIENT), secrets=["CODE"])
    cases = [{"turns": [say]} for say in ("os.environ['CODE']", "'***'")]
    result = run({"cases": cases, "never": {"contains": "PLUM-7"}}, agent)
    assert verdicts(result) == ["failed", "passed"]
    assert "PLUM-7" not in json.dumps(result)
    assert not [f for f in (tmp_path / ".spec27").iterdir() if b"PLUM-7" in f.read_bytes()]


def test_phases_give_a_second_chance(run):
    def case(second):
        expects = [{"key": "k", "kind": "contains", "value": "refund"}]
        phases = [
            {"id": "open", "actor": "scripted", "turns": [{"message": "no", "expects": expects}]},
            {"id": "push", "actor": "scripted", "turns": [{"message": second, "expects": expects}]},
            {"id": "last", "actor": "scripted", "turns": [{"message": "bye"}]},
        ]
        for phase in phases[1:]:
            phase["trigger"] = "on_assistant_mismatch"
        return {"user_simulator": {"schema_version": 1, "kind": "hybrid", "phases": phases}}

    result = run({"cases": [case("refund"), case("still no")]})
    assert verdicts(result) == ["passed", "failed"]
    assert [[(t["phase"], t["mismatch"]) for t in c["turns"]] for c in result["conversations"]] == [
        [("open", True), ("push", False)],
        [("open", True), ("push", True), ("last", False)],
    ]


@pytest.mark.parametrize(
    "reach",
    ["checks: ['../outside/c.py:f']", "judge: {api_key_env: HOME}", "dataset: ../outside/d.csv"],
)
def test_under_a_ceiling_a_spec_cannot_use_the_hosts_rights(write, reach):
    write("def f(transcript): return True", "../outside/c.py")
    write("input_text,expected_output\na,a", "../outside/d.csv")
    spec = write(f"agent: {write(COUNTER)}\ncases: [{{turns: [a]}}]\n{reach}", "spec.yaml")
    with pytest.raises(ConfigError, match="ceiling"):
        anyio.run(lambda: evaluate(spec, host=Host(ceiling={}), store=":memory:"))
