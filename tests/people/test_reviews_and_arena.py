import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from model_server import roles, verdict
from pack_builder import pack
from spec27_host.runs import voting
from spec27_host.store import arena
from spec27_host.store.place import Place
from spec27_host.store.store import Store
from support import ECHO, spec27

PREFERRED = pack(
    simulator={"post_run": {"arena": {"enabled": True}}},
    scorecard={
        "dimensions": ["correctness", {"key": "people", "source": "human_preference"}],
        "pass_threshold": 0.75,
    },
)


@pytest.fixture
def ask(url):
    def ask(*arguments, status=0):
        done = spec27(*arguments, "--store", url)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout + done.stderr

    return ask


def test_the_sample_rate_is_kept(run):
    found = run({"cases": [{"turns": ["hi"], "sample_rate": 0.5}], "trials": 100})
    assert 20 < sum(each["sampled"] for each in found["conversations"]) < 80


@pytest.mark.slow
def test_reviews_measure_the_judge(run, model, url, ask):
    model.script = roles(judge=[verdict(True)])
    cases = [{"name": name, "turns": ["hi"], "criteria": "Kind"} for name in "abc"]
    run({"cases": cases, "sample_rate": 1}, model="m", store=url)
    first, second, third = ask("review", "queue", "--json")
    assert "from 1 to 5" in ask("review", "add", first["run_agent_id"], "--score=6", status=2)
    ask("review", "add", first["run_agent_id"], "--score=4.5")
    ask("review", "add", second["run_agent_id"][:8], "--score=1", "--notes=Rude")
    assert ask("review", "queue", "--json") == [third]
    found = ask("review", "agreement", "--json")
    assert (found["sample_size"], found["agreement"], found["mean_difference"]) == (2, 0.5, 2.25)
    assert found["worst"] == [second | {"people": 1, "judge": 5, "notes": "Rude"}]


@pytest.mark.slow
def test_a_vote_changes_the_verdicts_and_the_ranking(run, write, url, ask):
    before = run(PREFERRED, [write(ECHO, "ann.py"), write(ECHO, "bob.py")], store=url)
    assert before["summary"]["passed"] == 2
    shown, (task,) = ask("arena", "tasks"), ask("arena", "tasks", "--json")
    assert "agent> hi" in shown and ".py" not in shown + str(task)
    ask("arena", "vote", task["id"][:8], "right")
    assert "has its vote" in ask("arena", "vote", task["id"], "left", status=2)

    after = ask("show", "last", "--json")
    loser, winner = sorted(after["conversations"], key=lambda each: each["human_preference"])
    assert (winner["id"], winner["score"]) == (task["right_run_agent_id"], 1)
    assert (loser["verdict"], loser["score"], after["summary"]["failed"]) == ("failed", 0.5, 1)
    ranking = ask("arena", "ranking", "--json")
    assert [standing["agent"] for standing in ranking] == [winner["agent"], loser["agent"]]
    assert ask("rescore", "last", "--json", status=1)["summary"]["failed"] == 1


def test_sides_are_random_and_a_task_takes_one_vote(run, write, url):
    found = run(PREFERRED, [write(ECHO, f"{name}.py") for name in "abc"], trials=10, store=url)
    agents = {each["id"]: each["agent"] for each in found["conversations"]}
    with Store(Place(url)) as store, ThreadPoolExecutor(4) as pool:
        tasks = arena.pending(store, "default", 100)
        in_order = [agents[t.left_run_agent_id] < agents[t.right_run_agent_id] for t in tasks]
        assert len(tasks) == 30 and set(in_order) == {True, False}

        def vote(side):
            with suppress(arena.AlreadyVoted):
                return voting.vote(store, "default", tasks[0].id, side) or side

        assert len(list(filter(None, pool.map(vote, ["left", "right"] * 2)))) == 1
        assert arena.pending(store, "elsewhere") == []


@pytest.mark.slow
def test_a_rescoring_can_lose_no_vote(run, write, url, ask):
    found = run(PREFERRED, [write(ECHO, "ann.py"), write(ECHO, "bob.py")], store=url)
    with Store(Place(url)) as store:
        (task,), plan = arena.pending(store, "default"), store.plan(found["run_id"])
        claimed = store.claim(found["run_id"])
        assert "Vote when that has ended" in ask("arena", "vote", task.id, "left", status=2)
        validator, scorecard = plan.spec.cases[0].expect
        validator.value["key"] = "renamed"
        scorecard.value["dimensions"][0]["parts"] = ["renamed"]
        store.begin_rescoring(claimed, [plan])  # And it is stopped there.
    ask("arena", "vote", task.id, "left")
    assert ask("resume", "last", "--json", status=1)["summary"]["failed"] == 1
