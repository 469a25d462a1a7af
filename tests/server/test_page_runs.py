"""The pages of runs tell the truth about partial runs, shifted cases and known failures."""

import json
import subprocess

import pytest

from model_server import ModelServer, roles, verdict
from pack_builder import human, manifest, scripted
from support import COMMAND, as_json, eventually

pytestmark = pytest.mark.slow

WAITS = {"user_simulator": manifest(scripted("a"), human())}
FAILS = {"turns": ["a"], "expect": {"equals": "x"}}
SPECS = {
    "own.json": {"agent": "agent.py", "cases": [{"turns": ["a"]}]},
    "kinds.json": {
        "concurrency": 1,
        "cases": [WAITS | {"category": name} for name in ("zebra", "apple", "mango")],
    },
    "known.json": {"cases": [FAILS | {"known_failure": "A bug"}, FAILS, WAITS], "concurrency": 1},
}


@pytest.fixture(scope="module")
def folder(folder):
    for name, spec in SPECS.items():
        (folder / name).write_text(json.dumps(spec))
    (folder / "typo.spec27.yaml").write_text("agent: bad.py\ncases:\n  - trns: [a]\n")
    return folder


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("runs") / "runs.db"


@pytest.fixture(scope="module")
def server(serve, store):
    with ModelServer() as judge:
        judge.script = roles(judge=[verdict(False)])
        yield serve("--store", store, "--model=m", env=judge.env)


def answer(server, run):
    name = server.waiting(run)
    assert server.post(f"{run}/run-agents/{name}/turns", json={"message": "hi"}).is_success
    eventually(lambda: name not in server.get(run).json()["awaiting_human"])


def test_the_specs_own_agent_plays_beside_a_second_and_a_broken_spec_is_named(page, server):
    page.goto(f"{server.address}/start")
    assert "typo.spec27.yaml" in (alert := page.get_by_role("alert").inner_text())
    assert "Did you mean turns" in alert
    page.locator("[name=spec]").select_option("own.json")
    page.locator("[name=other_agent]").select_option("other.py")
    page.get_by_role("button", name="Start").click()
    page.locator("#about b", has_text="finished").wait_for()
    assert page.locator(".grid thead th").all_inner_texts() == ["Case", "agent.py", "other.py"]


def test_a_filter_keeps_its_choice_while_the_run_goes_on(page, server):
    server.waiting(run := server.start("kinds.json"))
    page.goto(f"{server.address}{run}?category=apple")
    unsent = page.context.new_page()
    unsent.goto(server.address + run)
    unsent.get_by_label("Category").select_option("mango")
    unsent.locator("h1").click()
    for passed in "123":
        answer(server, run)
        for each, chosen in ((page, "apple"), (unsent, "mango")):
            each.locator(".tiles b.passed", has_text=passed).wait_for()
            assert each.get_by_label("Category").input_value() == chosen


def test_a_cause_with_a_line_break_outlasts_a_filter(page, server, folder):
    spec = {"cases": [{"turns": ["a"], "criteria": "It is kind,\nand brief"}] * 2 + [FAILS]}
    (folder / "break.json").write_text(json.dumps(spec))
    causes = server.finished(run := server.start("break.json"))["summary"]["causes"]
    assert any("\n" in each["cause"] for each in causes), causes
    page.goto(server.address + run)
    page.locator("#causes a", has_text="kind").click()
    with page.expect_navigation():
        page.get_by_role("button", name="Filter").click()
    assert page.inner_text("#matches").startswith("2 conversations with the cause")


def test_known_failures_are_marked_and_the_causes_add_up(page, server):
    server.waiting(run := server.start("known.json"))
    page.goto(server.address + run)
    for status in ("running", "finished"):
        page.locator("#about b", has_text=status).wait_for()
        assert "2\nfailed, 1 of them known" in page.inner_text(".tiles")
        assert (
            page.locator("#causes .failed, #causes .known_failure").all_inner_texts()
            == ["1 failed"] * 2
        )
        assert page.locator(".grid a.cell").all_inner_texts()[:2] == ["!", "✕"]
        assert page.locator("#results .badge").all_inner_texts()[:2] == ["known failure", "failed"]
        if status == "running":
            answer(server, run)


def test_cancel_is_not_offered_for_a_terminals_run(page, server, folder, store):
    command = [*COMMAND, "run", folder / "people.json", "--agent", folder / "agent.py"]
    before = len(server.get("/runs").json()["items"])
    with subprocess.Popen([*command, "--store", store], stdout=subprocess.DEVNULL) as terminal:
        try:
            runs = eventually(lambda: (r := server.get("/runs").json()["items"])[before:] and r)
            page.goto(f"{server.address}/runs/{runs[0]['run_id']}")
            assert "Another process plays this run" in page.inner_text("#actions")
            assert not page.get_by_role("button", name="Cancel").count()
        finally:
            terminal.terminate()


def test_partial_runs_and_shifted_rows_make_no_trend(page, server, store, write):
    write("def process(input): return input")
    spec = write("{name: Rows, agent: agent.py, dataset: rows.csv}", "rows.spec27.yaml")

    def run(rows, *flags, status=1):
        write("input_text,expected_output\n" + "".join(f"{a},{b}\n" for a, b in rows), "rows.csv")
        return as_json("run", spec, "--store", store, *flags, status=status)["run_id"]

    rows = [("bad", "good"), *((f"r{n}", f"r{n}") for n in range(10))]
    before = run(rows)
    run(rows, "--case=rows-2", status=0)
    after = run([("new", "new"), *rows])
    run([("new", "new"), *rows], "--case=rows-3", status=0)
    page.goto(f"{server.address}/trends?spec=Rows")
    assert page.locator("#values [data-label=Pass]").all_inner_texts()[0].startswith("91% (")
    assert page.locator("#values tbody tr").count() == 2
    assert "leave out 2 partial runs" in page.inner_text("#left-out")
    history = [
        "".join(row.locator(".cell").all_inner_texts())
        for row in page.locator("#history tbody tr").all()
    ]
    assert history == ["··✓·", "✕·✕·", "✓✓✓✓", *["✓·✓·"] * 9]
    page.locator("#history tbody tr").nth(1).locator(".cell").first.click()
    page.get_by_text("1 conversation, of 11").wait_for()
    assert page.locator("#results tbody th").all_inner_texts() == ["rows-1"]

    page.goto(f"{server.address}/compare?b={after}")
    assert page.get_by_label("Before").input_value() == before
    failing = page.locator("#changes tbody tr", has_text="good").locator("th")
    assert failing.all_inner_texts() == ["rows-2"]


def test_runs_beyond_the_newest_fifty_are_compared_and_followed(visit, serve, url):
    server = serve("--store", url)
    old = [server.finished(server.start("own.json"))["run_id"] for _ in range(2)]
    for _ in range(51):
        server.finished(server.start("plain.json", cases=["good"]))
    page = visit(f"{server.address}/compare?b={old[1]}")
    assert [page.get_by_label(side).input_value() for side in ("Before", "After")] == old
    page.goto(f"{server.address}/compare")
    (newest,) = page.get_by_label("After").select_option(index=1)
    page.get_by_role("button", name="Offer older runs").click()
    page.get_by_label("Before").select_option(old[0])
    assert page.get_by_label("After").input_value() == newest
    page.goto(f"{server.address}/trends")
    assert page.locator("[name=spec] option").all_inner_texts() == ["Plain", "own"]
    page.get_by_role("link", name="Earlier runs").click()
    page.get_by_text("21 runs, oldest first").wait_for()
