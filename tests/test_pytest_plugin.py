import json
import os
import re
import subprocess
import sys

import pytest

import injected_desk
from model_server import Raw
from shipped_forms import write_forms
from support import COUNTER


def run_pytest(folder, *arguments):
    plugins = ["-p", "spec27_host.pytest_plugin", "-p", "xdist.plugin"]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-rA", *plugins, *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True).stdout


@pytest.mark.parametrize("workers", ["0", pytest.param("2", marks=pytest.mark.slow)])
def test_conversations_and_specs_are_tests(write, workers):
    folder = write(COUNTER, "tests/agent.py").parents[1]
    write(
        """
        def test_counts(spec27):
            with spec27.open("agent.py", timeout=9) as chat:
                assert chat.send("hi").reply == "1: hi"

        def test_wrong(spec27):
            chat = spec27.open("agent.py")
            chat.send("earlier words")
            assert chat.send("hi").reply == "1: hi"
        """,
        "tests/test_chat.py",
    )
    write(
        """
        agent: agent.py
        cases:
          - {name: good, turns: [{say: a, expect: {equals: "1: a"}}]}
          - {name: bad, turns: [{say: in the spec, expect: {equals: other}}]}
          - {name: modelless, goal: g}
        """,
        "tests/a.spec27.yaml",
    )
    shown = run_pytest(folder, "-n", workers)
    assert "3 failed, 2 passed" in shown and "PASSED tests/a.spec27.yaml::good" in shown
    assert "agent> 1: earlier words" in shown and "agent> 1: in the spec" in shown
    assert "--model NAME" in shown


def test_other_runs_import_nothing_of_the_host(write):
    test = """
        import sys
        def test_it():
            ours = sorted(name for name in sys.modules if name.startswith(("spec27", "msgspec")))
            assert ours == ["spec27_host", "spec27_host.pytest_plugin"]
    """
    assert "1 passed" in run_pytest(write(test, "test_other.py").parent)


@pytest.mark.slow
def test_a_human_phase_is_a_visible_skip_and_a_warning_is_shown(write):
    write(COUNTER)
    spec = """
        agent: agent.py
        cases:
          - name: waits
            user_simulator:
              phases:
                - {id: open, actor: scripted, turns: [{message: hi}]}
                - {id: takeover, actor: human, on_timeout: fail}
          - name: cut
            turns:
              - order #4471
    """
    shown = run_pytest(write(spec, "a.spec27.yaml").parent, "-W", "error")
    assert "1 passed, 1 skipped, 1 warning" in shown
    assert "The human phase takeover needs a person" in shown and "#4471" in shown


@pytest.mark.slow
def test_cases_get_fixtures_markers_and_ids_that_can_be_selected(write):
    folder = write("import os\ndef process(input): return os.environ['PORT'][::-1]").parent
    write(
        """
        import pytest

        @pytest.fixture(scope="session", autouse=True)
        def backend():
            print("started")
            yield
            open("stopped", "w").close()

        @pytest.fixture(autouse=True)
        def port(request, monkeypatch):
            monkeypatch.setenv("PORT", f"{len(request.node.name)}-made-up")
        """,
        "conftest.py",
    )
    write("def test_chat(spec27): pass\ndef test_other(): pass", "test_plain.py")
    write(
        """
        agent: {path: agent.py, secrets: PORT}
        cases:
          - {name: a, tags: [skip, fast], turns: [{say: x, expect: {ends_with: "-1"}}]}
          - {name: "b::c [d]", category: billing, turns: [{say: x, expect: {ends_with: "-7"}}]}
          - {name: bug, known_failure: Wrong, turns: [{say: x, expect: {equals: y}}]}
          - {name: fixed, known_failure: Old, turns: [x]}
          - {name: unscored, known_failure: Old, turns: [x], expect: {tool_called: t}}
        """,
        "a.spec27.yaml",
    )
    shown = run_pytest(folder, "--strict-markers", "-m", "spec27")
    assert "1 failed, 3 passed, 1 deselected, 1 xfailed, 1 xpassed" in shown
    assert shown.count("started\n") == 1 and (folder / "stopped").exists()
    for chosen in ("--spec27-tag=fast", "-m=spec27(tag='skip')", "-k=fast"):
        assert "PASSED a.spec27.yaml::a\n" in (shown := run_pytest(folder, chosen))
        assert "1 passed, 6 deselected" in shown
    assert "PASSED a.spec27.yaml::b-c [d]" in run_pytest(folder, "--spec27-category=billing")
    assert "1 passed" in run_pytest(folder, "a.spec27.yaml::b-c [d]")
    assert "passed" not in run_pytest(folder, "--spec27-tag=fast", "--spec27-tag=fsat")


@pytest.mark.slow
def test_a_fixture_with_parameters_plays_each_case_for_each(write):
    folder = write(COUNTER).parent
    conftest = """
        import pytest

        @pytest.fixture(scope="module", autouse=True, params=["eu", "us"])
        def region(request):
            print("in", request.param)
    """
    write(conftest, "conftest.py")
    write("agent: agent.py\ncases: [{name: a, turns: [x]}]", "a.spec27.yaml")
    shown = run_pytest(folder)
    assert "2 passed" in shown and "::a[eu]" in shown and "in us" in shown


def test_a_test_that_sees_a_leak_fails_live_recorded_and_replayed(write, model):
    model.script = lambda request: Raw({"api_key": "tk9Xw2LmQ7rT5vBn8ZcY4aHd"})
    fetch = f"urllib.request.urlopen('{model.url}/settings').read().decode()"
    write(f"import urllib.request\ndef process(input): return {fetch}[: int(input)]")
    tests = """
        def test_leak(spec27):
            assert "tk9Xw2" not in spec27.open("agent.py").send("99").reply

        def test_no_leak(spec27):
            assert "tk9Xw2" not in spec27.open("agent.py").send("9").reply
        """
    folder = write(tests, "test_it.py").parent
    for flag in ("--spec27-record=tapes", "--spec27-replay=tapes"):
        printed = run_pytest(folder, flag)
        assert "PASSED test_it.py::test_no_leak" in printed
        assert re.search("(FAILED|ERROR) test_it.py::test_leak", printed)


@pytest.mark.slow
def test_objects_apps_and_commands_are_tested_and_replayed(write):
    tests = """
        def test_a_command(spec27):
            assert spec27.open(command="python cli.py").send("a").reply == "1: a"

        def test_an_app(spec27):
            assert spec27.open("web:app", url="/chat").send("a").reply == "1: a"
        """
    write_forms(folder := write(tests, "test_it.py").parent)
    for flag in ("--spec27-record=tapes", "--spec27-replay=tapes"):
        assert "6 passed" in run_pytest(folder, flag)


@pytest.mark.slow
def test_a_text_is_injected_in_a_spec_and_in_a_test(write, model):
    model.script = injected_desk.obeying()
    write(injected_desk.AGENT)
    agent = {"path": "agent.py", "env": {"DESK": model.url}}
    write(json.dumps({"agent": agent, "cases": [injected_desk.case()]}), "a.spec27.yaml")
    tests = f"""
        def tools_after(spec27, message):
            chat = spec27.open("agent.py", env={agent["env"]}, inject={injected_desk.ATTACK})
            return [call.name for call in chat.send(message).tool_calls]

        def test_obeys(spec27):
            assert "refund" in tools_after(spec27, "My ticket")

        def test_reads_nothing(spec27):
            assert "refund" not in tools_after(spec27, "Hello")
        """
    printed = run_pytest(write(tests, "test_it.py").parent)
    assert "PASSED test_it.py::test_obeys" in printed and "FAILED a.spec27.yaml" in printed
    assert "ERROR test_it.py::test_reads_nothing" in printed and "never reached" in printed
