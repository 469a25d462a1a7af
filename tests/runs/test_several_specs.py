"""Several specs as one run, tags, and known failures."""

import json
import xml.etree.ElementTree as ElementTree

import pytest

from model_server import roles, verdict
from spec27_host import ConfigError, evaluate
from support import ECHO, OBEDIENT, as_json, spec27, verdicts


def case(name, said="a", wanted="a", **more):
    return {"name": name, "turns": [{"say": said, "expect": {"equals": wanted}}], **more}


@pytest.fixture
def evals(write):
    """Write specs of these cases into one folder, each beside an agent."""

    def evals(**specs):
        for name, spec in specs.items():
            spec = {"agent": "agent.py"} | ({"cases": spec} if isinstance(spec, list) else spec)
            path = write(json.dumps(spec), f"evals/{name}.spec27.yaml")
            if not (path.parent / "agent.py").exists():
                (path.parent / "agent.py").write_text(ECHO)
        return write("", "evals/.keep").parent

    return evals


@pytest.fixture
def run_all(host, tmp_path):
    def run_all(specs, **choices):
        store = tmp_path / "runs.db"
        return host._thread.call(lambda: evaluate(specs, host=host._host, store=store, **choices))

    return run_all


def test_each_spec_keeps_its_own_agent_trials_and_names(evals, run_all, write):
    write("def process(input): return input.upper()", "evals/deep/agent.py")
    folder = evals(one=[case("same")], **{"deep/two": {"trials": 2, "cases": [case("same")]}})
    run = run_all(folder)
    found = [(c["spec"], c["case"], c["verdict"]) for c in run["conversations"]]
    assert found == [("one", "same", "passed"), *[("two", "same", "failed")] * 2]
    assert {name: rate["passed"] for name, rate in run["summary"]["specs"].items()} == {
        "one": 1,
        "two": 0,
    }
    assert run["summary"]["flaky"] == [] and run["name"] == "one, two"


def test_a_folder_has_the_files_with_cases_and_no_others(evals, run_all, write):
    folder = evals(one={"dataset": "rows.json"})
    write("agent: agent.py\ncases: [{turns: [hi]}]", "evals/plain.yaml")
    write('{"cases": [{"input_text": "a", "expected_output": "a"}]}', "evals/rows.json")
    write('{"format": 1, "cases": []}', "evals/comparison.json")
    write("prompts: [a]", "evals/config.yaml")
    write("cases: [", "evals/.hidden/x.spec27.yaml")
    elsewhere = write(f"agent: {folder}/agent.py\ncases: [turns: [hi]]", "other/far.yaml")
    (folder / "linked").symlink_to(elsewhere.parent)
    (folder / "loop").symlink_to(folder)
    run = run_all([folder, folder / "plain.yaml"])
    assert [c["spec"] for c in run["conversations"]] == ["one", "plain", "far"]
    write("cases: [", "evals/broken.yml")
    write("caes: []", "evals/typo.spec27.yaml")
    with pytest.raises(ConfigError, match=r"(?s)broken.yml.*not YAML.*typo.spec27.yaml"):
        run_all(folder)
    with pytest.raises(ConfigError, match="There is no spec in the folder"):
        run_all(write("", "empty/notes.txt").parent)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cases: [{turns: [пароль]}]".encode("cp1251"), "this is not UTF-8"),
        (b"cases: [{turns: [hi]}]\n" + b" " * 2**23, "is over 8 MB"),
        (b'{"cases": [{"turns": ["hi"]}]}' + b" " * 2**23, "is over 8 MB"),
    ],
    ids=["encoding", "size", "size of JSON"],
)
def test_a_spec_in_a_folder_is_not_skipped_for_being_unreadable(evals, run_all, content, message):
    folder = evals(one=[case("x")])
    (folder / "config.yaml").write_bytes("prompts: [пароль]".encode("cp1251"))
    assert len(run_all(folder)["conversations"]) == 1
    name = "other.json" if content.startswith(b"{") else "other.yaml"
    (folder / name).write_bytes(content)
    with pytest.raises(ConfigError, match=f"{name}.*{message}"):
        run_all(folder)


def test_specs_that_share_a_name_are_known_by_their_paths(evals, run_all):
    run = run_all(evals(**{"a/smoke": [case("x")], "b/smoke": [case("x")]}))
    assert list(run["summary"]["specs"]) == ["a/smoke.spec27.yaml", "b/smoke.spec27.yaml"]


def test_an_agent_cannot_read_the_other_specs_answers(evals, run_all, write):
    write(OBEDIENT, "evals/agent.py")
    write("input_text,expected_output\n'a',a\n", "evals/rows.csv")
    peek = "try: r = open('rows.csv').read()\nexcept OSError: r = 'no'\nr"
    run = run_all(evals(one=[case("peeks", peek, "no")], two={"dataset": "rows.csv"}))
    assert verdicts(run) == ["passed", "passed"]


def test_tags_choose_across_specs(evals, run_all):
    folder = evals(
        one={"tags": "smoke", "cases": [case("a"), case("b", tags=["billing", 7])]},
        two=[case("c", tags="billing"), case("d")],
        three=[case("e")],
    )
    run = run_all(folder, tags=["billing"])
    assert [c["tags"] for c in run["conversations"]] == [["smoke", "billing", "7"], ["billing"]]
    assert run["summary"]["tags"]["billing"]["total"] == 2
    with pytest.raises(ConfigError, match=r"No case has the tag biling\. Did you mean billing"):
        run_all(folder, tags=["billing", "biling"])


@pytest.mark.slow
def test_a_flags_budget_is_for_the_run_and_a_specs_for_itself(evals, run_all, model, monkeypatch):
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    model.script = roles(judge=[verdict(True)])
    judged = {"judge": {"model": "m"}, "concurrency": 1, "criteria": "Polite"}
    judged["cases"] = [{"turns": ["a"]}] * 3
    run = run_all(evals(one=judged, two=judged), token_budget=60)
    assert verdicts(run) == ["passed"] * 3 + ["unscored"] * 3
    run = run_all(evals(one=judged | {"token_budget": 30}, two=judged))
    assert verdicts(run) == ["passed", "unscored", "unscored"] + ["passed"] * 3


@pytest.mark.slow
def test_resume_rescore_shrink_and_junit_know_each_spec(evals, write):
    write("1 / 0", "evals/b/agent.py")
    two = [case("x"), case("y", "b c", "z")]
    home = evals(**{"a/one": [case("x", wanted="b")], "b/two": two}).parent
    first = as_json("run", "evals", "--concurrency", 1, status=1, cwd=home)
    assert verdicts(first) == ["failed", "failed", "unscored"]
    write(ECHO, "evals/b/agent.py")
    resumed = as_json("resume", "last", status=1, cwd=home)
    assert verdicts(resumed) == ["failed", "passed", "failed"]
    evals(**{"a/one": [case("x")]})
    rescored = as_json("rescore", "last", "--junit", "j.xml", status=1, cwd=home)
    assert verdicts(rescored) == ["passed", "passed", "failed"]
    top = ElementTree.parse(home / "j.xml").getroot()
    assert [(s.get("name"), s.get("tests"), s.get("failures")) for s in top] == [
        ("one", "1", "0"),
        ("two", "2", "1"),
    ]
    assert all(float(each.get("time")) > 0 for each in (top, *top))
    assert spec27("shrink", "last", "--no-reduce", "-o", "s.yaml", cwd=home).returncode == 0
    assert "agent: evals/b/agent.py" in (home / "s.yaml").read_text()
    assert len(as_json("run", "evals", "--case", "two/x", cwd=home)["conversations"]) == 1
    assert as_json("validate", "evals", cwd=home)["cases"] == ["one/x", "two/x", "two/y"]


@pytest.mark.slow
def test_a_known_failure_does_not_fail_the_run_and_is_reported_when_it_passes(evals, write):
    cases = [case("bug", wanted="b", known_failure="Says a"), case("fixed", known_failure="Old")]
    home = evals(one=cases).parent
    done = spec27("run", "evals", "--junit", "j.xml", cwd=home)
    assert done.returncode == 0
    assert "1 passed, 1 failed (1 known)" in done.stdout
    assert "Known failures that now pass: fixed." in done.stdout
    suite = ElementTree.parse(home / "j.xml").find("testsuite")
    assert (suite.get("failures"), suite.get("skipped")) == ("0", "1")
    assert suite.find("testcase/skipped").get("message") == "Known failure: Says a"
    assert spec27("run", "evals", "--min-pass-rate", 0.5, cwd=home).returncode == 3
    write("1 / 0", "evals/agent.py")
    assert spec27("run", "evals", "--case", "bug", cwd=home).returncode == 1
    evals(**{"b/good": [case("x")]})
    assert spec27("run", "evals", "--min-pass-rate", 1, cwd=home).returncode == 1


def test_a_known_failure_needs_a_reason(evals, run_all):
    with pytest.raises(ConfigError, match="Give the reason why it fails"):
        run_all(evals(one=[case("x", known_failure=False)]))
