"""Runs that commit 8c3515a stored can still be resumed, rescored, compared and voted on.

`0001-unjudged.sql` has two runs, of an agent that reports no tools and of one that does. The first
was played while its judge was down. The second is of a pack that scores votes.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from model_server import roles, verdict
from support import ECHO, spec27, verdicts


@pytest.fixture
def ask(write, model):
    folder = write(ECHO, "a.py").parent
    write(ECHO, "b.py")
    script = Path(__file__).with_name("0001-unjudged.sql").read_text()
    with closing(sqlite3.connect(store := folder / "runs.db")) as database:
        database.executescript(script.replace("/project", str(folder)))

    def ask(*words):
        done = spec27(*words, "--store", store, env=model.env)
        return json.loads(done.stdout) if "--json" in words else done.stdout

    return ask


@pytest.mark.slow
def test_old_transcripts_keep_their_verdicts_and_gain_their_steps(ask, model):
    model.script = roles(judge=[verdict(True)])
    resumed = ask("resume", "previous", "--json")
    assert verdicts(resumed) == ["passed", "failed", "failed", "failed", "passed", "passed"]
    assert (resumed["summary"]["pass_rate"], len(model.asked("judge"))) == (0.5, 4)
    rescored = ask("rescore", "previous", "--json")
    # The first shows no tool call, and was stored before it was known whether agents report them.
    assert verdicts(rescored) == ["unscored", *verdicts(resumed)[1:]]
    assert rescored["conversations"][0]["earlier_verdicts"] == ["passed"]
    (step,) = rescored["conversations"][1]["turns"][0]["steps"]
    assert (step["kind"], step["name"], step["arguments"]) == ("tool", "find", {"q": "hi"})


@pytest.mark.slow
def test_an_old_run_whose_judge_was_down_is_compared_without_those_cases(ask):
    found = ask("compare", "previous:a.py", "previous:b.py", "--json")
    assert [row["change"] for row in found["cases"]] == ["newly_failing", "unscored", "unscored"]


@pytest.mark.slow
def test_an_old_pack_takes_votes_and_is_rescored(ask, model):
    (task,) = ask("arena", "tasks", "--json")
    ask("arena", "vote", task["id"], "left")
    voted = ask("show", "last", "--json")
    assert sorted((c["verdict"], c["score"]) for c in voted["conversations"]) == [
        ("failed", 0.666667),
        ("passed", 1),
    ]
    model.script = roles(judge=[{"reason": "So.", "met": True}])
    assert verdicts(ask("rescore", "last", "--json")) == verdicts(voted)
