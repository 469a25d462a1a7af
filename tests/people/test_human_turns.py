import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pexpect
import pytest

from pack_builder import human, manifest, only, pack, scripted
from spec27_host.store import waits
from spec27_host.store.place import Place
from spec27_host.store.store import Store
from support import COMMAND, COUNTER, eventually, spec27


@pytest.fixture
def store(url):
    with Store(Place(url)) as store:
        yield store


@pytest.fixture
def begin(run, store, url):
    """Start a run, and return its future and the conversation that waits."""
    with ThreadPoolExecutor() as pool:

        def begin(written):
            future = pool.submit(run, written, COUNTER, store=url)
            return future, *eventually(lambda: waits.waiting(store))

        yield begin


def test_of_answers_at_once_exactly_one_wins(begin, store):
    future, name = begin(pack(scripted("hi"), human(timeout_ms=30_000)))

    def answer(text):
        with suppress(waits.NotWaiting):
            waits.submit(store, name, f" {text}\0 ")
            return text

    with ThreadPoolExecutor(8) as pool:
        (winner,) = filter(None, pool.map(answer, "abcdefgh"))
    turn = only(future.result())["turns"][1]
    assert (turn["actor"], turn["reply"]) == ("human", f"2: {winner}\0")


def test_a_late_answer_does_not_take_the_next_turn(begin, store):
    future, name = begin(pack(human(timeout_ms=30_000), human(timeout_ms=30_000)))
    waits.submit(store, name, "first", 0)
    eventually(lambda: waits.waiting(store))
    with pytest.raises(waits.NotWaiting, match="waiting for turn 1, not for turn 0"):
        waits.submit(store, name, "late", 0)
    waits.submit(store, name, "second", 1)
    assert [turn["user"] for turn in only(future.result())["turns"]] == ["first", "second"]


@pytest.mark.slow
def test_waiting_counts_against_no_other_deadline(begin, store):
    future, name = begin(pack(human(timeout_ms=30_000), runtime_limits={"max_duration_ms": 2000}))
    time.sleep(2.1)
    waits.submit(store, name, "at last")
    assert only(future.result())["verdict"] == "passed"


@pytest.mark.parametrize(("on_timeout", "verdict"), [("stop", "passed"), ("fail", "failed")])
def test_a_timeout_ends_the_conversation(run, on_timeout, verdict):
    found = only(
        run(pack(scripted("a"), human(timeout_ms=20, on_timeout=on_timeout), scripted("b")))
    )
    assert (found["ending"], found["verdict"], len(found["turns"])) == ("human_timeout", verdict, 1)


def test_a_skip_is_recorded_and_later_phases_go_on(run):
    found = run(pack(human(), scripted("b")), skip_human=True)
    assert found["summary"]["skipped_human_turns"] == 1 and only(found)["turns"][0]["user"] == "b"


@pytest.fixture
def command(write, monkeypatch):
    monkeypatch.chdir(write(COUNTER).parent)
    write(json.dumps(pack(scripted("hi"), human(persona="Be brief", timeout_ms=60_000))), "p.json")
    return [*COMMAND, "run", "p.json", "--agent", "agent.py", "--json"]


@pytest.mark.slow
def test_answering_from_another_terminal(command):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as playing:
        told = next(line for line in playing.stderr if "spec27 turn submit" in line).split()
        status = json.loads(spec27("turn", "status", told[3], "--json").stdout)
        assert (status["turn_index"], status["prompt_hint"]) == (1, "Be brief")
        assert spec27(*told[1:-1], "thanks").returncode == 0
        assert only(json.loads(playing.communicate()[0]))["turns"][1]["reply"] == "2: thanks"
    again = spec27(*told[1:-1], "thanks")
    assert again.returncode == 2 and "not waiting" in again.stderr


@pytest.mark.slow
def test_answering_at_the_runs_own_terminal(command):
    with pexpect.spawn(command[0], command[1:], encoding="utf-8", timeout=60) as terminal:
        terminal.expect("by typing here")
        terminal.sendline("thanks")
        terminal.expect('"reply": "2: thanks"')
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0


@pytest.mark.slow
def test_a_killed_run_no_longer_waits(command):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as playing:
        next(line for line in playing.stderr if b"spec27 turn submit" in line)
        playing.kill()
    assert "not waiting" in spec27("turn", "status", "last").stdout
    resume = [*COMMAND, "resume", "last"]
    with subprocess.Popen(resume, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as playing:
        next(line for line in playing.stderr if b"spec27 turn submit" in line)
        submitted = spec27("turn", "submit", "last", "-m", "hi")
        if submitted.returncode:
            playing.kill()
    assert (submitted.stderr, playing.returncode) == ("", 0)


def test_a_conversation_with_no_turn_is_no_pass(run):
    assert only(run(pack(human()), skip_human=True))["verdict"] == "unscored"
    native = {"cases": [{"user_simulator": manifest(human(timeout_ms=1))}]}
    assert only(run(native))["verdict"] == "unscored"


@pytest.mark.slow
def test_a_half_typed_line_is_not_sent_to_the_next_turn(command, write):
    write(json.dumps(pack(human(), human())), "p.json")
    with pexpect.spawn(command[0], command[1:], encoding="utf-8", timeout=60) as terminal:
        terminal.expect("--turn 0")
        terminal.send("half ")
        terminal.expect("half ")
        spec27("turn", "submit", "last", "-m", "from elsewhere")
        terminal.expect("dropped")
        terminal.sendline("whole")
        terminal.expect('"reply": "2: whole"')
