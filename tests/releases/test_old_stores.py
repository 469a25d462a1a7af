"""Stores of formats 0002 and later still open, and their runs can be rescored and continued.

`pin_a_store.py` made them: 0002 with commit 42188e0, 0003 with commit ee51e90, and each later one
with the commit that added it.
"""

import json
import sqlite3
import time
from contextlib import closing

import pytest
from fastapi.testclient import TestClient
from pinned_project import HERE, Project
from test_releases import holds

from spec27_host.server import create_app
from spec27_host.store import sign_outs
from spec27_host.store.place import Place
from spec27_host.store.store import Store
from support import verdicts

FORMATS = ["0002", "0003", "0004"]


def restore(project, format):
    """Make the project's store from a dump. Return what each command printed for that store."""
    with closing(sqlite3.connect(project.store)) as database:
        database.executescript(project.from_pinned((HERE / f"{format}.sql").read_text()))
    return json.loads(project.from_pinned((HERE / f"{format}.json").read_text()))


def shown_runs(printed):
    """The interrupted run, the imported log, the run of two agents, and the run of three specs."""
    return [run for command, run in printed.items() if command.startswith("show ")]


def results(run):
    return [
        (each["case"], each["verdict"], {check["id"]: check["passed"] for check in each["checks"]})
        for each in run["conversations"]
    ]


@pytest.fixture
def project(tmp_path, model):
    return Project(tmp_path, model)


def test_each_format_has_a_pinned_store():
    migrations = (HERE / "../../spec27_host/store/migrations/versions").glob("[0-9]*.py")
    assert sorted(path.name[:4] for path in migrations) == ["0001", *FORMATS]


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_the_store_opens_whole(project, format):
    for command, wanted in restore(project, format).items():
        assert holds(project.ask(*command.split(), "--json"), wanted), command


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("checks_from", ["files", "store"])
def test_rescoring_gives_the_same_results(project, model, format, checks_from):
    _, *finished = shown_runs(restore(project, format))
    if checks_from == "store":
        for spec in project.folder.glob("*.yaml"):
            spec.unlink()
    for run in finished:
        rescored = project.ask("rescore", run["run_id"], "--json", status=1)
        assert results(rescored) == results(run)
        assert all(each["earlier_verdicts"] for each in rescored["conversations"])
    assert model.asked("judge")


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_the_interrupted_run_resumes(project, format):
    interrupted, *_ = shown_runs(restore(project, format))
    resumed = project.ask("resume", interrupted["run_id"], "--skip-human", "--json")
    assert verdicts(resumed) == ["passed"] * 3
    assert resumed["conversations"][0]["id"] == interrupted["conversations"][0]["id"]


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_a_stored_conversation_reopens_from_its_steps(project, model, format):
    *_, shop = shown_runs(restore(project, format))
    refund = shop["conversations"][0]
    branch = project.ask("try", "--from", refund["id"], "--turn", 1, "-m", "Thanks", "--json")
    assert [turn["user"] for turn in branch["turns"]] == ["Refund A-17", "Thanks"]
    assert branch["state"] == refund["state"]
    assert len(model.requests) == 1  # The store answered the first turn's two.


def test_the_tokens_that_a_workspace_spent_still_count(project):
    restore(project, "0003")
    with closing(sqlite3.connect(project.store)) as database, database:
        database.execute("UPDATE spec27_spending SET day = ?", [int(time.time() // 86_400)])
    app = create_app(project.folder, tokens={"made-up": "default"}, store=project.store)
    with TestClient(app, "http://localhost", headers={"Authorization": "Bearer made-up"}) as client:
        assert client.get("/v1/workspaces/default/usage").json()["used"]["tokens"] == 5


def test_a_session_that_was_signed_out_stays_so(project):
    restore(project, "0004")
    with Store(Place(project.store)) as store:
        assert (sign_outs.has(store, "ended"), sign_outs.has(store, "other")) == (True, False)
