import json
import random
import sqlite3
from contextlib import closing

import pytest

from model_server import roles
from spec27_host.records.figures.difference import paired_difference
from support import ECHO


def spec(names):
    return {"cases": [{"name": n, "turns": [{"say": n, "expect": {"equals": n}}]} for n in names]}


def failing(names):
    return f"def process(input): return '' if input in {list(names)} else input"


@pytest.mark.slow
def test_a_regression_between_runs(run, ask):
    names = ["@all <b>|`x`", *"abcdefgh"]
    run(spec([*names, "gone"]), failing("a"), trials=2)
    run(spec([*names, "new"]), failing(names[:1] + names[2:5]), trials=2)
    found = ask("compare", "previous", "last", "--json", status=1)
    assert (found["verdict"], found["difference"]) == ("regression", pytest.approx(-1 / 3))
    assert (found["newly_failing"], found["newly_passing"]) == ([names[0], *"bcd"], ["a"])
    assert (found["only_in_a"], found["only_in_b"]) == (["gone"], ["new"])
    assert found["b"]["latency"]["turns"] == 18

    markdown = ask("compare", "previous", "last", "--markdown", status=1)
    assert markdown.startswith("**Regression") and "<b>" not in markdown and "@" not in markdown
    assert {line.count("|") for line in markdown.splitlines()} == {0, 4, 6}
    assert "Improvement" in ask("compare", "last", "previous")


@pytest.mark.slow
def test_two_agents_of_one_run_and_noise(run, ask, write):
    tokens = "import spec27\ndef process(input): spec27.report_usage(3, 4); return input"
    run(spec("abcdefgh"), [write(tokens, "old.py"), write(failing("a"), "new.py")])
    old, new = (str(write("", ".keep").with_name(name)) for name in ("old.py", "new.py"))
    found = ask("compare", old, new, "--json")
    assert (found["verdict"], found["newly_failing"]) == ("no_clear_change", ["a"])
    assert found["cases"][0]["a"]["tokens"] == 7 and found["a"]["usage"]["agent"]["calls"] == 8
    assert "newly failing  a" in ask("compare", f"last:{old}", f"last:{new}", "--strict", status=1)
    assert "no agent absent" in ask("compare", "last:absent", "last", status=2)


@pytest.mark.slow
def test_what_was_not_scored_is_no_pass(run, ask, model):
    run({"cases": [{"name": "a", "turns": ["hi"]}]}, ECHO)
    model.script = roles(judge=["No."])
    run({"cases": [{"name": "a", "turns": ["hi"], "criteria": "Kind"}]}, ECHO, model="m")
    assert ask("compare", "previous", "last", "--json", status=3)["verdict"] == "unscored"


def called_a_regression(before, after, trials, rounds=2000):
    chance = random.Random(27)

    def tally(rate, count):
        return sum(chance.random() < rate for _ in range(count)), count

    def once():
        pairs = zip(before, after, strict=True)
        return paired_difference([(tally(a, trials[0]), tally(b, trials[1])) for a, b in pairs])

    return sum(once()[2] < 0 for _ in range(rounds)) / rounds


@pytest.mark.parametrize("trials", [(1, 1), (3, 3), (10, 10), (1, 10), (10, 2)])
@pytest.mark.parametrize(
    "rates", [[0.5], [0.1], [0.5] * 4, [0.5] * 8, [0.9] * 30, [1] * 20 + [0.5] * 6 + [0.2] * 4]
)
@pytest.mark.slow
def test_the_same_flaky_agent_is_seldom_called_a_regression(rates, trials):
    assert called_a_regression(rates, rates, trials) <= 0.05


def test_a_real_drop_is_found():
    assert called_a_regression([0.9] * 30, [0.7] * 30, (3, 3)) > 0.85
    assert called_a_regression([1] * 50, [0] + [1] * 49, (3, 3), rounds=1) == 1


@pytest.mark.slow
def test_rows_are_paired_by_what_they_say(run, ask, write):
    for rows in ("a,a\nb,x", "z,z\na,a\nb,x"):
        run(write(f"input_text,expected_output\n{rows}", "rows.csv"))
    found = ask("compare", "previous", "last", "--json", "--strict")
    assert (found["compared"], found["only_in_b"]) == (2, ["rows-1"])


@pytest.mark.slow
def test_an_agent_that_no_longer_loads_has_regressed(run, ask):
    for source in (ECHO, "import absent"):
        run(spec("abc"), source)
    assert "Regression" in ask("compare", "previous", "last", status=1)


def test_one_more_failure_never_hides_a_regression_however_uneven_the_trials():
    chance, regressions = random.Random(27), 0
    for _ in range(1500):
        sizes = [[chance.choice([1, 2, 10]) for _ in "ab"] for _ in range(chance.randint(1, 5))]
        cases = [((a - (chance.random() < 0.2), a), (chance.randint(0, b), b)) for a, b in sizes]
        if paired_difference(cases)[2] < 0:
            regressions += 1
            for place, (before, (passed, scored)) in enumerate(cases):
                worse = (before, (max(0, passed - 1), scored))
                assert paired_difference([*cases[:place], worse, *cases[place + 1 :]])[2] < 0
    assert regressions > 100


@pytest.mark.slow
def test_a_large_run_is_compared_by_its_stored_totals_while_they_are_current(run, ask, write):
    names = ["a", "b"]
    run(spec(names), ECHO, trials=1000)
    write(json.dumps(run(spec(names), failing("a"), trials=1000)), "last.json")
    by_totals, by_results = (
        ask("compare", "previous", side, "--json", status=1) for side in ("last", "last.json")
    )
    assert by_totals == by_results | {"b": by_results["b"] | {"stored": True}}

    lenient = {"cases": [{"name": n, "turns": [n], "never": {"contains": "z"}} for n in names]}
    ask("rescore", "last", "--spec", write(json.dumps(lenient), "lenient.json"))
    assert ask("compare", "previous", "last", "--json")["b"]["pass_rate"] == 1

    with closing(sqlite3.connect(write("", ".keep").parents[1] / ".spec27/runs.db")) as db, db:
        assert db.execute("UPDATE spec27_conversations SET record = '?'").rowcount == 4000
    assert ask("compare", "previous", "last", "--json")["compared"] == 2
