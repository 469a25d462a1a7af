"""The pages' forms, in Chromium: human turns, reviews and votes, on each kind of store."""

import json

import pytest

from model_server import ModelServer, Raw, roles, verdict
from pack_builder import human, pack, scripted
from support import eventually

pytestmark = pytest.mark.slow

SLOW = """
import os, time
def process(input):
    while input.startswith("/") and not os.path.exists(input):
        time.sleep(0.01)
    return "done"
"""


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    return tmp_path_factory.mktemp("gate")


@pytest.fixture(scope="module")
def folder(folder, gate):
    specs = {
        "hurried.json": pack(scripted("a"), human(timeout_ms=4000, on_timeout="stop")),
        "slow.json": {
            "agent": {"path": "slow.py", "allow_read": str(gate)},
            "cases": [{"turns": ["a"]}],
        },
        "judged.json": {
            "sample_rate": 1,
            "cases": [
                {"name": "judged", "turns": ["hi"], "criteria": "Kind"},
                {"name": "unjudged", "turns": ["hi"]},
            ],
        },
        "empty.json": pack(human(), simulator={"calibration": {"enabled": True, "sample_rate": 1}}),
        "paired.json": pack(
            scripted("a"), human(), simulator={"post_run": {"arena": {"enabled": True}}}
        ),
    }
    for name, spec in specs.items():
        (folder / name).write_text(json.dumps(spec))
    (folder / "slow.py").write_text(SLOW)
    return folder


@pytest.fixture(scope="module")
def judge():
    with ModelServer() as judge:
        judge.script = roles(judge=[verdict(True)])
        yield judge


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def server(serve, request, judge):
    store = "runs.db"
    if request.param == "postgres":
        store = request.getfixturevalue("postgres").new_database()
    return serve("--store", store, "--model=m", env=judge.env)


@pytest.fixture(autouse=True)
def _no_earlier_runs(server):
    for run in server.get("/runs").json()["items"]:
        server.post(f"/runs/{run['run_id']}/cancel")
        assert server.delete(f"/runs/{run['run_id']}").status_code == 200


def tab_to(page, target):
    target.wait_for()
    for _ in range(40):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail("The keyboard does not reach it.")


def send_twice(page, button):
    """As a double click does on a slow line: the same form is sent again before it is answered."""
    send = """async (button) => {
        const body = new URLSearchParams(new FormData(button.form, button));
        const send = () => fetch(button.form.action, {method: "POST", body});
        const answers = await Promise.all([send(), send()]);
        await new Promise((done) => setTimeout(done, 1200));
        return [...answers, await send()].map((answer) => answer.status);
    }"""
    assert button.evaluate(send) == [200, 200, 200]
    page.reload()


def open_a_waiting(page, server, spec, *agents):
    name = server.waiting(run := server.start(spec, *agents))
    page.goto(f"{server.address}/conversations/{name}")
    return run, f"{run}/run-agents/{name}/turns"


def without_updates(page):
    """The page stays as it is, as in a tab that the browser has put to sleep."""
    page.route("**/*", lambda r: r.abort() if r.request.resource_type == "fetch" else r.fallback())


def said(server, run):
    return [turn["user"] for turn in server.finished(run)["conversations"][0]["turns"]]


def test_a_person_takes_a_turn_by_keyboard_and_sees_the_reply_arrive(page, server):
    server.start("people.json")
    tab_to(page, page.get_by_role("link", name="Awaiting a human"))
    page.keyboard.press("Enter")
    tab_to(page, page.get_by_label("What the user says"))
    text = page.inner_text("main")
    assert "1: <script>document.title" in text and "mismatch" in text and "Be brief" in text
    page.keyboard.type("Thanks")
    page.wait_for_timeout(1200)  # A refresh must not take what was typed.
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.get_by_text("2: Thanks").wait_for()
    page.locator("h1 .passed").wait_for()
    assert "p1 · human" in page.inner_text("main")
    assert not page.get_by_label("What the user says").count()
    assert page.title() == "one · Spec27"


def test_a_refused_answer_does_not_move_to_the_next_turn(page, server):
    run, turns = open_a_waiting(page, server, "twice.json")
    without_updates(page)
    page.get_by_label("What the user says").fill("Meant for turn 1")
    server.post(turns, json={"message": "Quicker"})
    page.get_by_role("button", name="Send").click()
    assert "Someone else answered turn 1 first" in page.get_by_role("alert").inner_text()
    assert "Meant for turn 1" in page.inner_text("main")
    assert page.get_by_role("link", name="Back to the conversation").count() == 1
    server.waiting(run)
    page.go_back()
    page.get_by_text("for turn 2").wait_for()
    assert page.get_by_label("What the user says").input_value() == ""
    page.get_by_label("What the user says").fill("For turn 2")
    page.get_by_role("button", name="Send").click()
    assert said(server, run) == ["a", "Quicker", "For turn 2"]


def test_an_update_shows_typed_text_apart_when_its_turn_has_passed(page, server):
    _, turns = open_a_waiting(page, server, "twice.json")
    page.get_by_label("What the user says").fill("Meant for turn 1")
    server.post(turns, json={"message": "Quicker"})
    page.get_by_text("for turn 2,").wait_for()
    assert page.get_by_role("alert").inner_text().endswith("not sent:\nMeant for turn 1")
    assert page.get_by_label("What the user says").input_value() == ""


def test_an_answer_that_is_sent_twice_is_one_turn(page, server):
    run, turns = open_a_waiting(page, server, "twice.json")
    page.get_by_label("What the user says").fill("Once")
    send_twice(page, page.get_by_role("button", name="Send"))
    server.waiting(run)
    server.post(turns, json={"message": "Last", "turn_index": 2})
    assert said(server, run) == ["a", "Once", "Last"]


def test_a_late_answer_is_told_that_time_ran_out(page, server):
    watching = page.context.new_page()
    run, _ = open_a_waiting(watching, server, "hurried.json")
    without_updates(page)
    page.goto(watching.url)
    assert " UTC (" in page.inner_text(".banner") and "s left)" in page.inner_text(".banner")
    page.get_by_label("What the user says").fill("Late")
    server.finished(run)
    page.get_by_role("button", name="Send").click()
    assert page.get_by_role("alert").inner_text() == "Time ran out for turn 1, after 4 s."
    watching.get_by_text("timed out.").wait_for()
    assert not watching.locator(".banner").count()


def test_the_message_is_shown_while_a_slow_agent_answers(page, server, gate):
    open_a_waiting(page, server, "people.json", "slow.py")
    message = gate / str(server.base_url.port)
    page.get_by_label("What the user says").fill(str(message))
    page.get_by_role("button", name="Send").click()
    page.get_by_text("The agent is answering").wait_for()
    assert page.locator(".user").last.inner_text() == str(message)
    message.touch()
    page.get_by_text("Ended: finished").wait_for()
    assert not page.locator(".waiting").count()


def test_a_review_counts_once_can_be_corrected_and_measures_only_a_model_judge(page, server):
    server.finished(server.start("empty.json", skip_human=True))
    server.finished(server.start("judged.json"))
    page.get_by_role("link", name="Reviews").click()
    page.get_by_text("2 in the queue").wait_for()
    notes = "<b>Curt</b> " + "and long " * 30 + "to the end"
    for _ in range(2):
        page.get_by_role("radio", name="1").check()
        page.get_by_label("Notes").fill(notes)
        send_twice(page, page.get_by_role("button", name="Save the review"))
    assert len(server.get("/calibration-reviews").json()["items"]) == 2
    assert "0% of 1 reviewed" in page.inner_text("main")
    assert page.get_by_role("cell", name=notes).count() == 2

    page.get_by_role("link", name="judged", exact=True).first.click()
    page.get_by_text("Correct it").click()
    page.get_by_role("radio", name="5").check()
    page.get_by_role("button", name="Save the correction").click()
    page.get_by_text("5 of 5").wait_for()
    assert len(server.get("/calibration-reviews").json()["items"]) == 2
    assert server.get("/calibration-agreement").json()["agreement"] == 1


def test_voting_stays_blind_and_allows_a_skip_and_a_tie(page, server):
    server.finished(server.start("plain.json", "agent.py", "other.py"))
    page.goto(f"{server.address}/arena")
    left, right = (page.get_by_role("region", name=s).bounding_box() for s in ("Left", "Right"))
    assert left["y"] == right["y"]
    first = page.inner_text("main p b")
    with page.expect_navigation():
        page.get_by_role("link", name="Skip", exact=True).click()
    assert page.inner_text("main p b") != first
    send_twice(page, page.get_by_role("button", name="Left is better"))
    page.get_by_role("link", name="Go back to them").click()
    assert page.inner_text("main p b") == first and ".py" not in page.content()
    page.get_by_role("button", name="It is a tie").click()
    page.get_by_text("No pair awaits a vote").wait_for()
    assert ".py" not in page.content()
    page.get_by_role("link", name="The ranking").click()
    page.get_by_role("heading", name="Ranking").wait_for()
    assert page.locator("[data-label='Votes won']").all_inner_texts() == ["1 of 2", "0 of 2"]
    assert page.locator("[data-label=Ties]").all_inner_texts() == ["1", "1"]


def test_a_run_that_is_being_resumed_holds_up_no_other_pair(page, server):
    run = server.start("paired.json", "agent.py", "other.py", trials=2)
    eventually(lambda: len(server.get(run).json()["awaiting_human"]) == 4)
    conversations = server.get(run).json()["conversations"]
    for name in (each["id"] for each in conversations if each["trial"] == 0):
        server.post(f"{run}/run-agents/{name}/turns", json={"message": "hi"})
    eventually(lambda: server.get(run).json()["summary"]["passed"] == 2)
    server.post(f"{run}/cancel")
    server.finished(server.start("plain.json", "agent.py", "other.py", cases=["good"]))
    assert len(server.get("/arena/tasks").json()["items"]) == 2
    server.post(f"{run}/resume")
    page.goto(f"{server.address}/arena")
    assert page.inner_text("main p b") == "good"
    page.get_by_role("button", name="Right is better").click()
    page.get_by_text("No pair awaits a vote").wait_for()


def test_another_site_cannot_post(page, server):
    name = server.waiting(run := server.start("people.json"))
    form = f'<form method=post action="{server.address}/conversations/{name}/turns">'
    form += "<input name=turn value=1><input name=message value=forged><button>Go</button>"
    with ModelServer() as elsewhere:
        elsewhere.script = lambda _: Raw(form, headers={"Content-Type": "text/html"})
        other = page.context.new_page()
        other.goto(elsewhere.url)
        with other.expect_response(f"{server.address}/**") as response:
            other.get_by_role("button").click()
    assert response.value.status == 403 and server.get(run).json()["awaiting_human"] == [name]
    server.post(f"{run}/cancel")
