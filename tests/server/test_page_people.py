"""Votes, reviews and human turns, given as a person gives them: with pauses, on live pages."""

import json

import pytest

from model_server import ModelServer, roles, verdict
from pack_builder import human, pack, scripted
from support import eventually, spec27

pytestmark = pytest.mark.slow

CRITERION = "The agent is kind, " + "and says so at length, " * 8 + "to the very end"
SPECS = {
    "many.json": {
        "cases": [{"name": f"case-{n}", "turns": ["hi"]} for n in range(4)],
        "arena": True,
        "sample_rate": 1,
    },
    "judged.json": {"sample_rate": 1, "cases": [{"turns": ["hi"], "criteria": CRITERION}]},
    "unscored.json": {"cases": [{"turns": ["hi"], "never": {"tool_called": "refund"}}]},
    "hurried.json": pack(scripted("a"), human(timeout_ms=3000, on_timeout="stop")),
}


@pytest.fixture(scope="module")
def folder(folder):
    for name, spec in SPECS.items():
        (folder / name).write_text(json.dumps(spec))
    return folder


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("people") / "runs.db"


@pytest.fixture(scope="module")
def server(serve, store):
    with ModelServer() as judge:
        judge.script = roles(judge=[verdict(True)])
        yield serve("--store", store, "--model=m", env=judge.env)


@pytest.fixture(autouse=True)
def _no_earlier_runs(server):
    for run in server.get("/runs").json()["items"]:
        server.post(f"/runs/{run['run_id']}/cancel")
        assert server.delete(f"/runs/{run['run_id']}").status_code == 200


def double_click(page, target):
    """Click twice on one spot, as far apart as a person does, whatever has appeared there."""
    target.click(trial=True)
    box = target.bounding_box()
    for pause in (150, 700):
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        page.wait_for_timeout(pause)


def reviews(server):
    return [(r["score"], r["notes"]) for r in server.get("/calibration-reviews").json()["items"]]


def reviewed_on_a_live_page(server):
    """Return the address of an ended conversation of a run that is under way, reviewed with 1."""
    server.waiting(run := server.start("mixed.json"))
    name = eventually(lambda: (c := server.get(run).json()["conversations"][0])["ending"] and c)[
        "id"
    ]
    server.post("/calibration-reviews", json={"run_agent_id": name, "score": 1, "notes": "Curt"})
    return f"{server.address}/conversations/{name}"


def correct(page, score, notes):
    page.get_by_text("Correct it").click()
    form = page.locator("form[id^=correct]")
    form.get_by_role("radio", name=score).check()
    form.get_by_label("Notes").fill(notes)
    page.locator("h1").click()
    return form.get_by_role("button")


def test_a_double_click_is_one_vote_which_can_be_undone(page, server):
    run = server.start("many.json", "agent.py", "other.py")
    server.finished(run)
    page.goto(f"{server.address}/arena")
    first = page.inner_text("main p b")
    for left in (3, 2):
        double_click(page, page.get_by_role("button", name="Left is better"))
        assert "The vote is recorded: left is better" in page.inner_text("main")
        assert len(server.get("/arena/tasks").json()["items"]) == left
        if left == 3:
            double_click(page, page.get_by_role("link", name="Next pair"))
    second = page.inner_text("main p b")
    double_click(page, page.get_by_role("button", name="Undo"))
    assert page.inner_text("main p b") == second != first
    assert len(server.get("/arena/tasks").json()["items"]) == 3
    voted = [
        c["case"]
        for c in server.get(run).json()["conversations"]
        if c["human_preference"] is not None
    ]
    assert voted == [first, first]
    page.get_by_role("button", name="Left is better").click()
    page.get_by_text("The vote is recorded").wait_for()


def test_a_double_click_on_cancel_does_not_resume(page, server):
    server.waiting(run := server.start("people.json"))
    page.goto(server.address + run)
    double_click(page, page.get_by_role("button", name="Cancel"))
    assert server.get(run).json()["status"] == "interrupted"


def test_a_correction_outlasts_the_updates_of_its_page(page, server):
    page.goto(reviewed_on_a_live_page(server))
    save = correct(page, "5", "Fine after all")
    page.wait_for_timeout(2300)
    save.click()
    page.get_by_text("5 of 5").wait_for()
    assert reviews(server) == [(5, "Fine after all")]
    assert not page.locator("details[open] textarea").count()


def test_a_stale_correction_erases_nothing_and_keeps_its_notes(page, visit, server):
    page.goto(address := reviewed_on_a_live_page(server))
    save = correct(page, "2", "Mine")
    correct(other := visit(address), "4", "Theirs").click()
    other.get_by_text("4 of 5").wait_for()
    page.get_by_text("4 of 5").wait_for()
    save.click()
    assert "changed meanwhile, and now gives 4" in page.get_by_role("alert").inner_text()
    assert "Mine" in page.inner_text("main") and reviews(server) == [(4, "Theirs")]
    page.get_by_role("link", name="Back to the conversation").click()
    page.get_by_role("button", name="Save the correction").click()
    page.get_by_text("2 of 5").wait_for()
    assert reviews(server) == [(2, "Mine")]


def test_notes_outlast_a_save_that_reaches_no_server(page, server):
    name = server.finished(server.start("judged.json"))["conversations"][0]["id"]
    page.goto(f"{server.address}/reviews")
    assert CRITERION in page.inner_text("#asked") and "passed" not in page.inner_text("form.card")
    assert page.get_by_role("link", name="The whole").get_attribute("href").endswith(name)
    page.get_by_role("radio", name="3").check()
    page.get_by_label("Notes").fill("Worth keeping")
    page.route("**/reviews/*", lambda request: request.abort(), times=1)
    with page.expect_event("requestfailed"):
        page.get_by_role("button", name="Save the review").click(no_wait_after=True)
    page.wait_for_timeout(300)
    page.goto(f"{server.address}/reviews")
    page.get_by_role("button", name="Save the review").click()
    page.get_by_text("Nothing awaits review").wait_for()
    assert reviews(server) == [(3, "Worth keeping")]


def test_a_finished_runs_conversation_is_not_fetched_again(page, server):
    (found,) = server.finished(server.start("unscored.json"))["conversations"]
    page.goto(f"{server.address}/conversations/{found['id']}")
    assert (found["verdict"], page.get_attribute("main", "data-refresh")) == ("unscored", "")


@pytest.mark.parametrize("path", ["reviews", "arena"])
def test_skipping_hides_only_what_was_shown(page, server, path):
    agents = ["agent.py", "other.py"][: 1 + (path == "arena")]
    server.finished(server.start("many.json", *agents))
    page.goto(f"{server.address}/{path}")
    first, seen = page.inner_text("main p b"), []
    double_click(page, page.get_by_role("link", name="Skip", exact=True))
    if path == "arena":  # Somebody else deals with the skipped one.
        task = server.get("/arena/tasks").json()["items"][0]
        vote = {"task_id": task["id"], "winner_run_agent_id": task["left_run_agent_id"]}
        server.post("/arena/votes", json=vote)
    else:
        queued = server.get("/calibration-queue").json()["items"][0]["run_agent_id"]
        server.post("/calibration-reviews", json={"run_agent_id": queued, "score": 3})
    page.reload()
    for _ in range(3):
        seen.append(page.inner_text("main p b"))
        with page.expect_navigation():
            page.get_by_role("link", name="Skip", exact=True).click()
    assert sorted([first, *seen]) == [f"case-{n}" for n in range(4)]
    assert "that you skipped are left" in page.inner_text("main")


@pytest.mark.parametrize(
    ("spec", "why"),
    [("hurried.json", "Time ran out for turn 1"), ("people.json", "Someone else answered turn 1")],
)
def test_a_closed_form_and_the_command_say_why(page, server, store, spec, why):
    name = server.waiting(run := server.start(spec))
    page.goto(f"{server.address}/conversations/{name}")
    if spec == "people.json":
        server.post(f"{run}/run-agents/{name}/turns", json={"message": "Quicker"})
    page.get_by_role("alert").get_by_text(why).wait_for()
    for id in (name, server.finished(run)["run_id"]):
        assert why in spec27("turn", "submit", id, "-m", "Late", "--store", store).stderr


def test_a_resumed_conversation_says_why_it_asks_again(page, server):
    name = server.waiting(run := server.start("twice.json"))
    server.post(f"{run}/run-agents/{name}/turns", json={"message": "First"})
    page.goto(f"{server.address}/conversations/{name}")
    page.get_by_text("for turn 2,").wait_for()
    server.post(f"{run}/cancel")
    server.post(f"{run}/resume")
    page.get_by_text("for turn 1,").wait_for()
    assert "resumed, so this conversation has begun again" in page.inner_text("#began-again")
