"""`spec27 try --from`, `/back` and the debugger."""

import json
import re
import shlex

import pytest

from support import COUNTER, as_json, spec27

BOT = """
import json, os, urllib.request
import spec27

messages = [{"role": "system", "content": "Be brief."}]

def process(input):
    messages.append({"role": "user", "content": input})
    url, body = os.environ["MODEL"] + "/chat/completions", json.dumps({"messages": messages})
    with urllib.request.urlopen(url, body.encode()) as answer:
        messages.append(json.load(answer)["choices"][0]["message"])
    return f"{spec27.context.data['shop']}: {messages[-1]['content']}"
"""


@pytest.fixture
def failed(write, model, monkeypatch):
    """Play a case whose third turn fails, and return the words of the command that reopens it."""
    monkeypatch.chdir(write(BOT).parent)
    model.script = lambda _: f"answer {len(model.requests)}"

    def failed(*flags, observe=True, **case):
        turns = ["a", "b", {"say": "c", "expect": {"contains": "sorry"}}, "d"]
        agent = {"path": "agent.py", "observe": observe, "env": {"MODEL": model.url}}
        case = {"turns": turns, "context": {"shop": "Acme"}} | case
        write(json.dumps({"agent": agent, "cases": [case]}), "spec.json")
        done = spec27("run", "spec.json", *flags)
        assert done.returncode == 1, done.stderr
        return shlex.split(re.search(r"To reopen it: spec27 (.*)", done.stdout)[1])

    return failed


def test_the_printed_command_reopens_the_turn_that_failed(failed, model):
    command = failed("--store", "my runs.db", "--junit", "junit.xml", "--html", "report.html")
    assert command[3:] == ["--turn", "2", "--store", "my runs.db"]
    for name in ("junit.xml", "report.html"):
        with open(name) as report:
            assert " ".join(command[:5]) in report.read()
    transcript = as_json(*command, "-m", "c")
    said = [turn["reply"] for turn in transcript["turns"]]
    assert said == ["Acme: answer 1", "Acme: answer 2", "Acme: answer 5"]
    assert model.requests[4] == model.requests[2] and len(model.requests) == 5


@pytest.mark.slow
def test_an_edited_prompt_gets_the_stored_answers_in_order(failed, write, model):
    command = failed()
    write(BOT.replace("Be brief.", "Always say sorry."))
    done = spec27(*command, "-m", "c")
    assert done.returncode == 0, done.stderr
    assert "2 earlier requests differed from the stored ones" in done.stderr
    assert "before, the reply was: Acme: answer 3" in done.stderr
    sent = [message["content"] for message in model.requests[-1]["messages"]]
    assert sent == ["Always say sorry.", "a", "answer 1", "b", "answer 2", "c"]
    assert len(model.requests) == 5


@pytest.mark.slow
def test_a_conversation_that_was_not_observed_needs_live(failed, model):
    command = failed(observe=False)
    done = spec27(*command, "-m", "c")
    assert done.returncode == 3 and "--live" in done.stderr and len(model.requests) == 4
    assert spec27(*command, "-m", "c", "--live").returncode == 0
    assert len(model.requests) == 7


@pytest.mark.slow
def test_a_recording_answers_the_reopened_turn(failed, model):
    command = failed("--record", "tapes")
    transcript = as_json(*command, "-m", "c", "-m", "d", "--replay", "tapes")
    assert transcript["turns"][-1]["reply"] == "Acme: answer 4" and len(model.requests) == 4


@pytest.mark.slow
def test_the_command_printed_by_a_replay_uses_the_same_recordings(failed, model):
    failed("--record", "my tapes")
    command = failed("--replay", "my tapes")
    assert as_json(*command, "-m", "c")["turns"][-1]["reply"] == "Acme: answer 3"
    assert len(model.requests) == 4
    assert "add --replay 'my tapes'" in spec27(*command[:-2], "-m", "c").stderr


@pytest.mark.slow
def test_reopening_from_another_folder_says_where_the_store_is(failed, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    done = spec27(*failed(), cwd=elsewhere)
    assert done.returncode == 2 and "the folder in which the run was made" in done.stderr


@pytest.mark.slow
def test_a_fault_that_was_used_up_does_not_fire_again(failed, write, model):
    careful = """
def process(input, ask=process):
    try:
        return ask(input)
    except OSError:
        return "down"
"""
    write(BOT + careful)
    command = failed(faults=[{"url": "*/completions", "status": 503, "times": 1}])
    said = [turn["reply"] for turn in as_json(*command, "-m", "c")["turns"]]
    assert said == ["down", "Acme: answer 1", "Acme: answer 4"]


def test_the_case_has_its_world_again(write, monkeypatch):
    monkeypatch.chdir(
        write("items = []\nprocess = lambda item: items.append(item) or str(items)").parent
    )
    write("import agent\ndef setup(given): agent.items += given['items']", "fixture.py")
    case = {"turns": ["a", "b"], "given": {"items": ["given"]}, "expect": {"equals": "?"}}
    write(json.dumps({"agent": "agent.py", "fixture": "fixture.py", "cases": [case]}), "spec.json")
    assert spec27("run", "spec.json").returncode == 1
    assert as_json("try", "--from=last", "-m", "z")["turns"][1]["reply"] == "['given', 'a', 'z']"


@pytest.mark.slow
def test_bad_requests_to_reopen(failed):
    command = failed()[:3]
    for arguments, words in [
        ([*command, "--turn=5"], "Give 0 to 4"),
        (["try", "--from=ffffffff"], "There is no conversation"),
        (["try", "agent.py", "--turn=1"], "--from ID"),
        ([*command, "--goal=x"], "leave out --goal"),
    ]:
        done = spec27(*arguments)
        assert done.returncode == 2 and words in done.stderr, done.stderr


@pytest.mark.slow
def test_pdb_stops_at_the_reopened_turn(failed):
    done = spec27(*failed(), "-m", "c", "--pdb", input="p input, len(messages)\nc\n")
    assert "('c', 5)" in done.stderr and "agent> Acme: answer 5" in done.stdout


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.slow
def test_pdb_stops_at_an_exception(write, kind):
    path = write(f"{kind} process(input):\n    total = 42\n    return total / 0")
    done = spec27("try", path, "-m", "hi", "--pdb", input="p total + 1\nc\n")
    assert done.returncode == 1 and "43" in done.stderr and "ZeroDivisionError" in done.stderr


def test_a_breakpoint_works_with_given_messages(write):
    path = write("def process(input):\n    breakpoint()\n    return input")
    done = spec27("try", path, "-m", "a", "-m", "b", input="input = 'changed'\nc\n")
    assert re.findall(r"agent> (\w+)", done.stdout) == ["changed", "b"]


def test_back_takes_turns_back(write):
    transcript = as_json("try", write(COUNTER), input="a\nb\n/back\nc\nd\n/back 2\ne\n")
    assert [turn["reply"] for turn in transcript["turns"]] == ["1: a", "2: e"]


@pytest.mark.slow
def test_back_repeats_no_request(write, model):
    path = write(BOT.replace("spec27.context.data['shop']", "1"))
    flags = ["try", path, "--env", f"MODEL={model.url}"]
    transcript = as_json(*flags, "--observe", input="a\nb\n/back\nc\nd\n/back\ne\n")
    assert [turn["user"] for turn in transcript["turns"]] == ["a", "c", "e"]
    assert len(model.requests) == 5
    done = spec27(*flags, input="a\nb\n/back\nc\n")
    assert "--observe" in done.stderr
    assert [request["messages"][-1]["content"] for request in model.requests[5:]] == ["a", "b", "c"]


@pytest.mark.slow
def test_a_history_that_the_models_server_keeps_is_not_rewound(failed, write):
    hosted = BOT.replace("/chat/completions", "/responses")
    write(hosted.replace('{"messages": messages}', '{"messages": [], "conversation": "conv_1"}'))
    done = spec27(*failed(), "-m", "c")
    assert done.returncode == 2 and "kept by its model's server" in done.stderr


@pytest.mark.slow
def test_pdb_opens_in_the_authors_frame_of_a_librarys_exception(write):
    path = write("import json\ndef process(input):\n    order = 'A-17'\n    json.loads(input)")
    done = spec27("try", path, "-m", "hi", "--pdb", input="p order * 2\nc\n")
    assert "A-17A-17" in done.stderr and "denied" not in done.stderr


@pytest.mark.slow
def test_the_spec_is_used_as_it_is_now(write, monkeypatch):
    source = "import os\nprocess = lambda input: ' '.join(os.environ.get(n, '-') for n in 'ABC')"
    monkeypatch.chdir(write(source).parent)
    spec = "{agent: {path: agent.py, %s}, cases: [{turns: [a]}]}"
    write(spec % "timeout: 20, env: {A: old, B: old, C: old}", "s.yaml")
    as_json("run", "s.yaml", "--env=B=flag")
    command = ("try", "--from", "last", "--turn", 0, "-m", "a")
    assert "has changed" not in spec27(*command).stderr
    write(spec % "timeout: 30, env: {A: new, B: new}", "s.yaml")
    done = spec27(*command)
    assert "new flag -" in done.stdout and "now has its current env, timeout." in done.stderr


@pytest.mark.slow
def test_every_report_of_a_replay_reopens_it_with_the_recordings(failed):
    failed("--record", "tapes")
    reports = ["--junit=j.xml", "--html=h.html", "--markdown=m.md"]
    command = failed("--replay", "tapes", *reports)
    assert command[-2:] == ["--replay", "tapes"]
    assert " ".join(command) in spec27("show", command[2]).stdout
    for name in ("j.xml", "h.html", "m.md"):
        with open(name) as report:
            assert " ".join(command) in report.read()
