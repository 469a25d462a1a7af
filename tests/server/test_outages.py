"""A store that stops, freezes or stays locked."""

import json
import os
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager

import httpx
import pytest

from support import COMMAND, as_json, eventually, spec27

pytestmark = pytest.mark.slow

TOTAL = 60


@pytest.fixture(scope="module")
def folder(folder):
    (folder / "slow.py").write_text("import time\nprocess = lambda text: time.sleep(0.03) or text")
    spec = {"agent": "slow.py", "concurrency": 2, "trials": TOTAL, "cases": [{"turns": ["a", "b"]}]}
    (folder / "long.json").write_text(json.dumps(spec))
    (folder / "endless.json").write_text(json.dumps(spec | {"trials": 10_000}))
    return folder


@contextmanager
def locked(url):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield


@pytest.fixture
def outage(request, url):
    """`outage("stopped")` or `outage("frozen")`. For SQLite, both hold its lock."""
    if url.startswith("sqlite"):
        return lambda _: locked(url)
    return lambda kind: getattr(request.getfixturevalue("postgres"), kind)()


def under_way(server, spec):
    run = server.start(spec, "slow.py")
    eventually(lambda: server.get(run).json()["summary"]["passed"])
    return run


def has_logged(server, words):
    eventually(lambda: words in server.log.read_text(), 40)


def test_a_run_and_a_persons_turn_go_on_after_a_short_outage(serve, postgres):
    server = serve("--store", postgres.new_database())
    people = server.start("people.json")
    waiting, run = server.waiting(people), under_way(server, "long.json")
    with postgres.stopped():
        has_logged(server, "Trying again for up to 60 s")
        assert server.get(run).status_code == 503
        ready = httpx.get(f"{server.address}/ready")
        assert (ready.status_code, ready.json()["checks"]["store"]) == (503, False)
        turn = server.post(f"{server.open_chat()}/messages", json={"message": "hi"})
        assert turn.json()["reply"] == "1: hi"
    server.post(f"{people}/run-agents/{waiting}/turns", json={"message": "still here"})
    assert server.finished(run)["summary"]["passed"] == TOTAL
    assert server.finished(people)["conversations"][0]["turns"][1]["user"] == "still here"


def test_a_run_is_resumable_after_a_long_outage(serve, url, outage):
    server = serve("--store", url, env={"SPEC27_STORE_TIMEOUT": "0.5"})
    run = under_way(server, "long.json")
    with outage("stopped"):
        has_logged(server, "has stopped. Cannot write to the store")
    stopped = server.finished(run)
    assert stopped["status"] == "stopped" and "Cannot write to the store" in stopped["notes"][0]
    assert server.post(f"{run}/resume").status_code == 202
    assert server.finished(run)["summary"]["passed"] == TOTAL


def test_a_server_exits_although_its_store_does_not_answer(serve, url, outage):
    server = serve("--store", url)
    run = under_way(server, "endless.json")
    with outage("frozen"):
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(45) == 0
    assert "Not saved: " in server.log.read_text()
    assert as_json("show", run.rpartition("/")[2], "--store", url)["status"] == "interrupted"


def start_a_run(folder, url, spec="endless.json"):
    command = [*COMMAND, "run", folder / spec, "--store", url]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def has_passed_some(url):
    runs = as_json("runs", "--store", url)
    return runs and runs[0]["summary"]["passed"]


def test_one_ctrl_c_ends_a_run_whose_store_does_not_answer(folder, url, outage):
    with start_a_run(folder, url) as running:
        try:
            eventually(lambda: has_passed_some(url), 60)
            with outage("frozen"):
                running.send_signal(signal.SIGINT)
                printed = running.communicate(timeout=45)[0]
        finally:
            running.kill()
    assert running.returncode == 130 and "Not saved: " in printed and "spec27 resume" in printed
    assert "Traceback" not in printed


def test_a_run_that_another_process_has_taken_over_is_left_to_it(folder, tmp_path):
    url = f"sqlite:///{tmp_path}/runs.db"
    with start_a_run(folder, url) as running:
        try:
            eventually(lambda: has_passed_some(url), 60)
            with closing(sqlite3.connect(tmp_path / "runs.db", timeout=30)) as database, database:
                database.execute("UPDATE spec27_runs SET owner = 'elsewhere/x/y 1 1'")
            printed = running.communicate(timeout=45)[0]
        finally:
            running.kill()
    assert running.returncode == 3 and "Another process has resumed or deleted" in printed
    assert as_json("runs", "--store", url)[0]["status"] == "running"


def test_a_backup_of_a_store_in_use_can_be_restored_and_resumed(folder, url, tmp_path, request):
    with start_a_run(folder, url, "long.json") as running:
        eventually(lambda: has_passed_some(url), 60)
        if url.startswith("sqlite"):
            restored = str(tmp_path / "backup.db")
            with closing(sqlite3.connect(tmp_path / "runs.db")) as database:
                database.execute("VACUUM INTO ?", [restored])
        else:
            postgres, dump = request.getfixturevalue("postgres"), tmp_path / "runs.dump"
            restored, programs = postgres.new_database(), postgres.programs
            subprocess.run([f"{programs}/pg_dump", "-Fc", "-f", dump, url], check=True)
            subprocess.run([f"{programs}/pg_restore", "-d", restored, dump], check=True)
        running.communicate()
    assert as_json("resume", "last", "--store", restored)["summary"]["passed"] == TOTAL


def test_a_timeout_that_is_no_number():
    done = spec27("runs", env=os.environ | {"SPEC27_STORE_TIMEOUT": "soon"})
    assert done.returncode == 2 and "SPEC27_STORE_TIMEOUT" in done.stderr


def test_a_second_server_takes_over_the_run_of_one_that_is_killed(serve, url):
    first, second = serve("--store", url), serve("--store", url, "--resume")
    run = under_way(first, "long.json")
    assert second.post(f"{run}/cancel").json()["error"]["code"] == "not_running_here"
    first.process.kill()
    first.process.wait()
    eventually(lambda: second.get(run).json()["status"] == "finished", 60)
    assert second.get(run).json()["summary"]["passed"] == TOTAL


def test_a_server_exits_although_requests_wait_for_a_frozen_store(serve, postgres):
    server = serve("--store", postgres.new_database())
    server.get("/runs")
    with postgres.frozen():
        with pytest.raises(httpx.TimeoutException):
            server.get("/runs", timeout=0.5)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(45) == 0
