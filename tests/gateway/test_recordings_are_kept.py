"""A recording is replaced only by a complete one, is found again, and is pruned with care."""

import json
import shutil
import subprocess
import sys
import time

import pytest
from test_outages_of_models import APOLOGISES, FAILS_MIDWAY, NOT_ANSWERS
from test_replay import files, replies_of, script
from web import FETCH

from model_server import Raw, error, role_of, verdict
from spec27_host import ConfigError
from support import OBEDIENT, as_json, reserved_port, spec27, verdicts

CRASHES_EARLY = "def process(input): raise KeyError(input)"


@pytest.fixture
def tapes(tmp_path):
    return tmp_path / "tapes"


@pytest.fixture
def play(run):
    return lambda spec, **choices: run(spec, OBEDIENT + FETCH, **choices)


def healthy(request):
    return verdict(True) if role_of(request) == "judge" else "Fine."


def answering_the_agent(answer):
    return lambda request: answer() if "agent says" in str(request["messages"][0]) else "OK"


def judge_is_down(request):
    return error(500, "down") if role_of(request) == "judge" else "Changed."


@pytest.fixture
def judged(write, model):
    """A spec whose agent and judge both call the model."""
    model.script = healthy
    agent = {"path": "agent.py", "env": {"URL": model.url}, "timeout": 20}
    case = {"name": "one", "turns": ["agent says"], "criteria": "Kind"}
    spec = {"agent": agent, "judge": {"model": "m", "retries": 0}, "cases": [case]}
    write(APOLOGISES)
    return write(json.dumps(spec), "shop.json")


@pytest.mark.parametrize("both_flags", [False, True])
@pytest.mark.parametrize(
    ("source", "answers"),
    [
        ("def process(:", healthy),
        (CRASHES_EARLY, healthy),
        (APOLOGISES.replace('"m"', '"n"'), answering_the_agent(lambda: Raw("<html>"))),
        (APOLOGISES.replace('"m"', '"n"'), judge_is_down),
        (APOLOGISES.replace('"m"', '"n"'), answering_the_agent(lambda: error(400, "no credit"))),
    ],
    ids=["syntax error", "crash", "web page", "judge down", "no credit"],
)
def test_an_incomplete_conversation_replaces_nothing(
    run, judged, write, model, tapes, source, answers, both_flags
):
    assert verdicts(run(judged, None, record=tapes)) == ["passed"]
    good, model.script = files(tapes), answers
    write(source)
    found = run(
        judged, None, record=tapes, replay=(both_flags and tapes) or None, prune_recordings=True
    )
    assert files(tapes) == good and verdicts(found) != ["passed"]
    assert "one.json" in found["notes"][0] and "earlier recording was kept" in found["notes"][0]


@pytest.mark.parametrize("answer", [*NOT_ANSWERS[1:3], FAILS_MIDWAY])
def test_a_response_without_an_answer_replaces_nothing(run, write, model, tapes, answer):
    agent = {"path": str(write(APOLOGISES)), "env": {"URL": model.url}}
    spec = {"agent": agent, "cases": [{"turns": ["hi", "again"], "expect": {"contains": "Fine"}}]}
    model.script = healthy
    assert verdicts(run(spec, None, record=tapes)) == ["passed"]
    good, model.script = files(tapes), lambda r: "Fine." if "again" in str(r) else answer
    run(spec, None, record=tapes)
    assert files(tapes) == good


def test_a_model_that_hangs_replaces_nothing(run, judged, model, tapes):
    run(judged, None, record=tapes)
    good, model.script = files(tapes), answering_the_agent(lambda: time.sleep(1) or "Late.")
    judged.write_text(judged.read_text().replace('"timeout": 20', '"timeout": 0.2'))
    assert run(judged, None, record=tapes)["conversations"][0]["ending"] == "timeout"
    assert files(tapes) == good


def test_a_models_outage_is_not_recorded_even_the_first_time(run, judged, model, tapes):
    model.script = answering_the_agent(lambda: error(503, "down"))
    assert verdicts(run(judged, None, record=tapes)) == ["unscored"] and files(tapes) == {}


def test_resume_records_what_the_judges_outage_kept_from_being_recorded(run, judged, model, tapes):
    run(judged, None, record=tapes)
    model.script = judge_is_down
    run(judged, None, record=tapes)
    model.script = lambda request: verdict(True) if role_of(request) == "judge" else "Changed."
    asked = len(model.asked("check"))
    as_json("resume", "last")
    assert (
        len(model.asked("check")) == asked + 1
    )  # The judge's trial call, and none of the agent's.
    replayed = run(judged, None, replay=tapes)
    assert (verdicts(replayed), replies_of(replayed)) == (["passed"], [["Changed."]])


def test_an_error_swallowed_before_any_call_neither_passes_nor_replaces(run, write, model, tapes):
    agent = {"path": str(write(APOLOGISES)), "env": {"URL": model.url}}
    forbids = {"name": "forbids", "turns": ["hi"], "never": {"contains": "PLUM"}}
    spec = {"agent": agent, "cases": [forbids, {"name": "idle", "turns": ["hi"]}]}
    run(spec, None, record=tapes)
    good = files(tapes)
    write(APOLOGISES.replace('"URL"', '"MISSPELT"'))
    for mode in ("replay", "record"):
        assert verdicts(run(spec, None, **{mode: tapes})) == ["unscored", "passed"]
    assert files(tapes) == good


@pytest.mark.parametrize("outage", [lambda r: r.drop(), lambda r: r.answer(status=401)])
@pytest.mark.parametrize("expect", [{"max_length": 100}, {"equals": "answer 1"}])
def test_any_servers_outage_replaces_nothing(play, web, tapes, outage, expect):
    spec = script({"say": f"fetch('{web.url}')", "expect": expect})
    assert verdicts(play(spec, record=tapes)) == ["passed"]
    good, web.script = files(tapes), outage
    assert "earlier recording was kept" in play(spec, record=tapes)["notes"][0]
    assert files(tapes) == good
    # A failure that was recorded on purpose does not keep its case from being recorded again.
    shutil.rmtree(tapes)
    assert play(spec, record=tapes)["notes"] == play(spec, record=tapes)["notes"] == []
    assert files(tapes).keys() == good.keys()


def test_recording_what_is_missing_asks_again_after_a_recorded_outage(play, web, tapes):
    spec = script(f"fetch('{web.url}/good')", f"fetch('{web.url}/bad')")
    web.script = lambda request: request.answer("first", 503 if "bad" in request.path else 200)
    play(spec, record=tapes)
    web.script = lambda request: request.answer("second")
    assert replies_of(play(spec, record=tapes, replay=tapes)) == [["first", "second"]]
    assert (
        "503" not in files(tapes)["shop/one.json"].replace(str(web.port), "").partition("exch")[2]
    )


def test_a_server_that_is_still_down_is_still_refused(play, tapes):
    with reserved_port() as port:
        spec = script(f"fetch('http://127.0.0.1:{port}')")
        for replay in (None, tapes):
            found = play(spec, record=tapes, replay=replay)
            assert (replies_of(found), found["notes"]) == ([["ConnectionRefusedError"]], [])


@pytest.mark.parametrize("damage", ["status", "response", "header"])
def test_a_damaged_recording_is_not_blamed_on_the_agent(run, judged, tapes, damage):
    run(judged, None, record=tapes)
    content = json.loads((path := tapes / "shop/one.json").read_text())
    if damage == "header":
        content["exchanges"][0]["response_headers"].append("<<<<<<< HEAD")
    else:
        del content["exchanges"][0][damage]
    path.write_text(json.dumps(content))
    with pytest.raises(ConfigError, match=r"one\.json is not a recording .*\(the answer to POST"):
        run(judged, None, replay=tapes)
    assert verdicts(run(judged, None, record=tapes)) == ["passed"]


def test_a_miss_of_the_judge_is_a_miss(run, judged, tapes):
    run(judged, None, record=tapes)
    judged.write_text(judged.read_text().replace("Kind", "Right"))
    assert run(judged, None, replay=tapes)["summary"]["replay_misses"] == 1


def test_a_chat_keeps_its_recording(write, web, tapes):
    source = f"{FETCH}\ndef process(_): return fetch('{web.url}')"
    command = ("try", write(source), "-m", "hi", "--record", tapes)
    assert spec27(*command).returncode == 0
    good, web.script = files(tapes), lambda request: request.answer(status=503)
    for broken in (source, "def process(:"):
        write(broken)
        assert "earlier recording was kept" in spec27(*command).stderr and files(tapes) == good


@pytest.mark.slow
def test_pytest_keeps_its_recordings(write, web, tapes):
    source = f"{FETCH}\ndef process(input): return fetch('{web.url}/' + input)"
    folder = write(source).parent
    write("{agent: agent.py, cases: [{turns: [hi]}]}", "a.spec27.yaml")
    test = "def test_it(spec27):\n  c = spec27.open('agent.py'); c.send('a'); %s; c.send('b')"
    write(test % "pass", "test_it.py")

    def record():
        command = [sys.executable, "-m", "pytest", "-q", f"--spec27-record={tapes}"]
        done = subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True)
        return done.stdout.count("earlier recording was kept")

    assert record() == 0 and len(good := files(tapes)) == 2
    write(CRASHES_EARLY)
    assert record() == 2 and files(tapes) == good
    write(source)
    web.script = lambda request: request.answer(status=503)
    assert record() == 2 and files(tapes) == good
    web.script = lambda request: request.answer("new")
    write(test % "assert False", "test_it.py")
    assert record() == 1
    assert [name for name, text in files(tapes).items() if text == good[name]] == [
        "test_it/test_it.0.json"
    ]


def test_one_of_several_agents_has_its_own_recordings(run, write, web, tapes):
    a, b = (write(f"{FETCH}\nprocess = lambda _: fetch('{web.url}/{x}')", f"{x}.py") for x in "ab")
    spec = write("{agent: [a.py, b.py], cases: [{name: one, turns: [hi]}]}", "shop.yaml")
    run(spec, None, record=tapes)
    good = files(tapes)
    found = run(spec, a, replay=tapes, prune_recordings=True)
    assert (verdicts(found), found["notes"], files(tapes)) == (["passed"], [], good)
    run(spec, b, record=tapes, prune_recordings=True)
    assert files(tapes).keys() == good.keys() and files(tapes) != good
    assert files(tapes)["shop/a/one.json"] == good["shop/a/one.json"]
    write("{agent: a.py, cases: [{name: one, turns: [hi]}]}", "shop.yaml")
    assert verdicts(run(spec, None, replay=tapes)) == ["passed"]


def test_another_agent_replays_the_specs_recordings_and_replaces_none(run, write, web, tapes):
    source = f"{FETCH}\nprocess = lambda _: fetch('{web.url}')"
    spec = write("{agent: agent.py, cases: [{name: one, turns: [hi]}]}", "shop.yaml")
    run(spec, source, record=tapes)
    good, other = files(tapes), write(source, "other.py")
    assert replies_of(run(spec, other, replay=tapes)) == [["answer 1"]]
    run(spec, other, record=tapes, prune_recordings=True)
    assert good.items() < files(tapes).items()
    assert replies_of(run(spec, other, replay=tapes)) == [["answer 2"]]


def test_an_agent_keeps_its_recordings_when_another_joins_it(run, write, web, tapes):
    a, b = (write(f"{FETCH}\nprocess = lambda _: fetch('{web.url}/{x}')", f"{x}.py") for x in "ab")
    run(script("hi"), a, record=tapes)
    assert verdicts(run(script("hi"), [a, b], replay=tapes)) == ["passed", "unscored"]


@pytest.mark.parametrize("turn", ["fetch(URL + '/new')", {"say": "1", "expect": {"equals": "2"}}])
def test_nothing_is_pruned_or_advised_after_a_miss_or_a_failure(play, web, tapes, turn):
    start = f"URL = '{web.url}'"
    spec = script(start, "fetch(URL)")
    play(spec | {"cases": [*spec["cases"], {"name": "gone", "turns": ["1"]}]}, record=tapes)
    good = files(tapes)
    assert play(script(start, turn), replay=tapes)["notes"] == []
    (note,) = play(script(start, turn), replay=tapes, prune_recordings=True)["notes"]
    assert files(tapes) == good and note.startswith("Not removed") and "gone.json" in note


def test_specs_of_one_name_share_a_folder_of_recordings(play, write, web, tapes, tmp_path):
    def spec(team):
        cases = [{"name": name, "turns": [f"fetch('{web.url}/{team}')"]} for name in ("one", team)]
        return write(json.dumps({"cases": cases}), f"{team}/agent.spec27.yaml")

    specs = [spec("billing"), spec("search")]
    for each in specs * 2:
        assert play(each, record=tapes, prune_recordings=True)["notes"] == []
    assert len(files(tapes)) == 4
    copy = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-copy"))
    for top, folder in ((tmp_path, tapes), (copy, copy / "tapes")):
        there = [top / each.relative_to(tmp_path) for each in specs]
        for chosen in (there[0], there[1], there):
            found = play(chosen, replay=folder, prune_recordings=True)
            assert set(verdicts(found)) == {"passed"} and len(files(folder)) == 4


def test_specs_of_one_name_keep_apart_after_they_move(play, write, web, tapes):
    for team in ("billing", "search"):
        cases = [{"name": team, "turns": [f"fetch('{web.url}/{team}')"]}, {"turns": ["1"]}]
        play(spec := write(json.dumps({"cases": cases}), f"evals/{team}/a.json"), record=tapes)
    moved, names = spec.parents[1].rename(spec.parents[2] / "tests"), files(tapes).keys()
    for team in ("search", "billing"):
        for mode in ("replay", "record"):
            found = play(moved / team / "a.json", prune_recordings=True, **{mode: tapes})
            assert verdicts(found) == ["passed"] * 2 and files(tapes).keys() == names


def test_a_file_that_does_not_name_its_spec_is_not_pruned(play, tapes):
    play(script("1"), record=tapes)
    (tapes / "shop/old.json").write_text('{"spec27_recording": 1, "exchanges": []}')
    (note,) = play(script("1"), replay=tapes, prune_recordings=True)["notes"]
    assert "may be another spec's" in note and "shop/old.json" in files(tapes)


def test_a_spec_that_has_moved_keeps_its_recordings(play, write, web, tapes):
    spec = write(json.dumps(script(f"fetch('{web.url}')")), "old/s.json")
    play(spec, record=tapes)
    moved = spec.parent.rename(spec.parent.with_name("new")) / "s.json"
    assert verdicts(play(moved, replay=tapes)) == ["passed"]
    play(moved, record=tapes)
    assert list(files(tapes)) == ["shop/one.json"]


def test_a_case_that_has_moved_or_is_renamed_finds_its_recording(play, web, tapes):
    web.script = lambda request: request.answer(request.path)

    def spec(letters, **more):
        cases = [{"turns": [f"fetch('{web.url}/{x}')"], "tags": [x], **more} for x in letters]
        return {"name": "shop", "cases": cases}

    play(spec("ab"), record=tapes)
    good = files(tapes)
    assert replies_of(play(spec("ba"), replay=tapes)) == [["/b"], ["/a"]]
    assert replies_of(play(spec("b", name="named"), replay=tapes)) == [["/b"]]
    # A new first case takes no other's file, whether it is recorded alone or with the rest.
    play(spec("cab"), record=tapes, tags=["c"])
    assert good.items() < files(tapes).items()
    play(spec("dcab"), record=tapes, replay=tapes, prune_recordings=True)
    assert len(web.heard) == len(files(tapes)) == 4
    found = play(spec("abcd"), replay=tapes)
    assert (replies_of(found), found["notes"]) == ([["/a"], ["/b"], ["/c"], ["/d"]], [])
