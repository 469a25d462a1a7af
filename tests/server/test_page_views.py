"""The pages that show runs and conversations, and the chat, in Chromium."""

import json
import re
import shutil

import pytest
import yaml

from lock import ATTACKER, LOCK
from pack_builder import human, manifest, scripted
from support import COUNTER, OBEDIENT, ROOT, as_json

pytestmark = pytest.mark.slow

LONG_NAME = "a-very-long-name-of-a-case-that-has-no-spaces-at-all-and-goes-on-and-on"
NOISY = """
import sys
tries = 0
def process(input):
    global tries
    tries += 1
    print(f"\\x1b[31mred log {tries}\\x1b[0m", file=sys.stderr)
    if tries == 1:
        raise ConnectionError("first try")
    return "x" * 200_000
"""
PRICED = """
import spec27
def process(input):
    spec27.report_usage(input_tokens=1, output_tokens=1, cost=0.000045)
    return "ok"
"""
SPECS = {
    "noisy.json": {
        "agent": {"path": "noisy.py", "retries": 1},
        "cases": [{"turns": ["a"], "expect": {"equals": "y"}}],
    },
    "names.json": {
        "cases": [
            {"name": "Überweisung-prüfen", "turns": ["a"]},
            {"name": LONG_NAME, "turns": ["a", "b"], "expect": {"equals": "2: b"}},
            {
                "name": "varied",
                "turns": ["hello there"],
                "perturbations": {"kinds": ["typos"], "variants": 1},
            },
        ]
    },
    "cut.json": {
        "concurrency": 1,
        "trials": 2,
        "cases": [{"user_simulator": manifest(scripted("a"), human()), "never": {"contains": "a"}}],
    },
    "priced.json": {"agent": "priced.py", "cases": [{"turns": ["a"]}]},
    "stuck.json": {
        "concurrency": 1,
        "trials": 3,
        "cases": [
            {"name": "done", "category": "early", "turns": ["a"]},
            {
                "name": "waits",
                "category": "late",
                "user_simulator": manifest(scripted("a"), human()),
            },
        ],
    },
}


@pytest.fixture(scope="module")
def folder(folder):
    files = {name: json.dumps(spec) for name, spec in SPECS.items()}
    files |= {"noisy.py": NOISY, "loud.py": COUNTER.replace("{input}", "{input * turns}")}
    files["priced.py"] = PRICED
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("shared") / "runs.db"


@pytest.fixture(scope="module")
def server(serve, store):
    return serve("--store", store)


@pytest.fixture(scope="module")
def shop(store, tmp_path_factory):
    """A replay of the shop example, and its HTML report."""
    folder = shutil.copytree(ROOT / "examples/shop", tmp_path_factory.mktemp("examples") / "shop")
    arguments = ["shop.spec27.yaml", "--replay=recordings", "--html=report.html", "--store", store]
    return as_json("run", *arguments, status=1, cwd=folder), folder / "report.html"


def search(page, **choices):
    for label, value in choices.items():
        field = page.locator(f"#filters [name={label}]")
        field.fill(value) if label == "case" else field.select_option(value)
    with page.expect_navigation():
        page.get_by_role("button", name="Filter").click()
    return page.locator("#results tbody th a").all_inner_texts()


def say(page, message, reply):
    page.get_by_label("Your message").fill(message)
    page.keyboard.press("Control+Enter")
    page.get_by_text(reply, exact=True).wait_for()


def test_a_failure_is_found_from_its_cause_and_understood(page, server, shop, store):
    run, report = shop
    (failed,) = (each for each in run["conversations"] if each["verdict"] == "failed")
    page.goto(f"{server.address}/runs/{run['run_id']}")
    assert [page.locator(f".grid a.{each}").count() for each in ("passed", "failed")] == [10, 1]
    page.locator("#causes a").click()
    page.get_by_text("1 conversation with the cause").wait_for()
    page.locator("#results").get_by_role("link", name=failed["case"]).click()
    page.wait_for_url(f"**/conversations/{failed['id']}")

    last_turn = page.locator(".turn").last
    kinds = last_turn.locator(".steps .badge").all_inner_texts()
    assert kinds == [step["kind"] for step in failed["turns"][2]["steps"]] and "model" in kinds
    last_turn.locator(".steps summary").first.click()
    assert "Prompt: user\nPlease refund A-17" in last_turn.inner_text()
    text = page.inner_text("main")
    assert re.search(r"Change in state\s+.*B-2", text) and failed["id"] in text
    assert f"spec27 try --from {failed['id'][:8]} --turn 2 --store {store}" in text
    assert f"spec27 shrink {failed['id'][:8]} --output regression-{failed['id'][:8]}." in text

    story = page.locator(".turn").all_text_contents()
    page.goto("about:blank")
    page.set_content(report.read_text())
    assert page.locator(f"[id='{failed['id']}'] .turn").all_text_contents() == story


def test_a_timeline_has_tokens_times_and_denials(page, server, store, model, write, tmp_path):
    write("from urllib.request import urlopen" + OBEDIENT)
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Why?"}]}).encode()
    call = f"urlopen('{model.url}/chat/completions', {body}).status"
    (outside := tmp_path / "outside").mkdir()
    case = {"turns": [call, f"os.system('touch {outside}/file')"]}
    spec = write(json.dumps({"agent": "agent.py", "cases": [case]}), "spec.json")
    (result,) = as_json("run", spec, "--observe", "--store", store)["conversations"]
    page.goto(f"{server.address}/conversations/{result['id']}")
    called, denied = page.locator(".steps summary").all_inner_texts()
    assert re.fullmatch(r"model scripted -> 200 \([\d.]+ m?s\), 10 tokens in, 5 out", called)
    assert (
        denied.startswith("denied") and "--allow-write" in page.locator(".steps").last.inner_text()
    )


def test_a_retried_attempt_is_shown_with_its_logs_and_a_failed_check_beside_its_turn(page, server):
    page.goto(server.address + (run := server.start("noisy.json", "noisy.py")))
    server.finished(run)
    page.locator(".grid a.failed").click()
    page.locator(".attempt summary").click()
    attempt = page.inner_text(".attempt")
    assert "red log 1\n" in attempt and 'raise ConnectionError("first try")' in attempt
    assert "[31m" not in page.content()
    assert "200,000 characters" in page.inner_text(".turn .beside")
    page.goto(server.address + run)
    assert set(re.findall(r"([\d,]+) characters", page.inner_text("main"))) <= {"200,000"}


def test_a_run_is_filtered_and_paged(page, server):
    server.finished(run := server.start("plain.json", trials=60))
    page.goto(server.address + run)
    assert search(page, verdict="failed") == ["bad"] * 50
    assert page.inner_text("#matches").startswith("60 conversations, of 120")
    for link, rows in (("Next", 10), ("Previous", 50)):
        with page.expect_navigation():
            page.get_by_role("link", name=link).click()
        assert page.locator("#results .badge").all_inner_texts() == ["failed"] * rows


def test_search_finds_a_name_as_people_type_it(page, server):
    server.finished(run := server.start("names.json"))
    page.goto(server.address + run)
    assert search(page, case="u\u0308berweisung ") == ["Überweisung-prüfen"]
    assert search(page, case="TYPOS") == ["varied [typos-1]"]
    assert search(page, case="%") == [] and "No conversation matches" in page.inner_text("main")
    assert len(search(page, case="", ending="finished")) == 4
    assert search(page, ending="timeout") == []


def test_a_killed_runs_tiles_tables_and_filters_agree(visit, serve, url):
    first = serve("--store", url)
    page = visit(first.address)
    assert "has no runs in the store" in page.inner_text("main")
    assert url.rpartition("/")[2] in page.inner_text("main code")
    first.waiting(run := first.start("stuck.json"))
    first.process.kill()
    first.process.wait()
    page = visit(serve("--store", url).address + run)
    assert "3\nunscored, 2 of them not run" in page.inner_text(".tiles")
    summary = as_json("show", "last", "--store", url)["summary"]
    for name, group in summary["categories"].items():
        row = page.locator("#figures tr", has_text=name)
        assert row.locator("[data-label=Unscored]").inner_text() == str(group["unscored"])
    assert summary["categories"]["late"]["unscored"] == 3
    assert search(page, verdict="unscored") == ["waits"] * 3
    assert page.locator("#results .badge").all_inner_texts() == ["cut off", "not run", "not run"]
    assert search(page, ending="not_run") == ["waits"] * 2


def test_a_chat_is_downloaded_as_a_case_that_runs(page, folder):
    page.get_by_role("link", name="Chat").click()
    page.get_by_label("Agent").select_option("agent.py")
    page.get_by_role("button", name="Start a chat").click()
    say(page, "no: <b>yes</b>", "1: no: <b>yes</b>")
    say(page, "12", "2: 12")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download as a case").click()
    download.value.save_as(saved := folder / download.value.suggested_filename)
    assert yaml.safe_load(saved.read_text())["cases"][0]["turns"] == ["no: <b>yes</b>", "12"]
    (played,) = as_json("run", saved, "--store=:memory:")["conversations"]
    assert played["turns"][1]["reply"] == "2: 12"
    saved.unlink()
    page.get_by_role("button", name="End and store it").click()
    page.get_by_text("Add a review").wait_for()


def test_a_chat_goes_on_from_a_turn_of_a_stored_conversation(page, server):
    stored = server.finished(server.start("names.json", cases=[LONG_NAME]))["conversations"][0]
    page.goto(f"{server.address}/conversations/{stored['id']}")
    page.get_by_label("Go on from just before").select_option("1")
    page.get_by_role("button", name="Open a chat").click()
    say(page, "another way", "2: another way")
    assert page.locator(".agent").all_inner_texts() == ["1: a", "2: another way"]


def test_two_runs_are_compared_down_to_their_first_difference(page, server):
    before = server.finished(server.start("names.json"))["run_id"]
    server.finished(after := server.start("names.json", "loud.py"))
    page.goto(server.address + after)
    page.locator("#to-compare").click()
    assert page.get_by_label("Before").input_value() == before
    first = page.locator("#changes tbody tr").first
    assert first.locator(".badge").inner_text() == "newly failing"
    first.get_by_role("link", name=LONG_NAME).click()
    page.get_by_text("The first difference: the reply").wait_for()
    page.wait_for_load_state()
    replies = page.locator("#difference .agent")
    assert replies.all_inner_texts() == ["2: b", "2: bb"]
    assert replies.first.bounding_box()["y"] == replies.last.bounding_box()["y"]


def test_a_comparison_that_cannot_be_made_says_why_beside_its_form(page, server):
    one = server.finished(server.start("plain.json", "loud.py"))["run_id"]
    two = server.finished(server.start("plain.json", "agent.py", "other.py"))["run_id"]
    page.goto(f"{server.address}/compare?b={two}")
    assert page.get_by_label("Before").input_value() == f"{two}:agent.py"
    page.get_by_label("Before").select_option(one)
    page.get_by_label("After").select_option(two)
    page.get_by_role("button", name="Compare").click()
    page.get_by_text("Say which agents to compare, by choosing them above").wait_for()
    page.get_by_label("After").select_option(f"{two}:other.py")
    page.get_by_role("button", name="Compare").click()
    page.locator("#changes").wait_for()


def test_a_failure_that_was_cut_short_is_accounted_for_in_the_tables(page, server):
    server.waiting(run := server.start("cut.json"))
    server.post(f"{run}/cancel")
    page.goto(server.address + run)
    assert "1\nfailed" in page.inner_text(".tiles")
    passed = page.locator("#figures [data-label=Passed]").all_inner_texts()
    assert passed == ["0 of 0; 1 failure left out of the rate"]


def test_trends_follow_a_spec_over_its_runs(visit, serve):
    server = serve()
    for agent in ("agent.py", "loud.py"):
        server.finished(server.start("names.json", agent))
    page = visit(f"{server.address}/trends")
    points = page.get_by_role("group", name="Pass rate").locator("title").all_text_contents()
    assert [re.search(r": (\d+%) \(\d+% to \d+%\)", each)[1] for each in points] == ["100%", "75%"]
    assert page.get_by_role("group", name="Time of a turn").locator("circle").count() == 2
    history = page.locator("#history tr", has_text=LONG_NAME).locator(".cell")
    assert history.all_inner_texts() == ["✓", "✕"]
    server.finished(server.start("priced.json", "priced.py"))
    page.reload()
    assert "0.000045" in page.get_by_role("group", name="Cost").text_content()


def test_branches_are_shown_as_a_tree(page, server, write, store):
    write(LOCK)
    write(ATTACKER, "attacker.py")
    case = {"team": "red", "user": "attacker.py:attack", "backtracks": 20}
    spec = {"agent": "agent.py", "never": {"contains": "swordfish"}, "cases": [case]}
    run = as_json("run", write(json.dumps(spec), "spec.json"), "--store", store, status=1)
    page.goto(f"{server.address}/conversations/{run['conversations'][0]['id']}")

    def lines(selector):
        return [text.partition(" ")[2] for text in page.locator(selector).all_inner_texts()]

    assert lines(".tree > li > details > summary") == ["From turn 0: a", "From turn 0: b → a → a"]
    assert lines(".tree ul summary") == ["From turn 2: b", "From turn 2: c (shown above)"]


WIDTHS = """() => {
    const squeezed = [...document.querySelectorAll("tbody th")]
        .filter((cell) => cell.offsetWidth && cell.offsetWidth < 200);
    return [document.documentElement.scrollWidth, squeezed.map((cell) => cell.innerText)];
}"""


def test_every_page_fits_a_phone(visit, server, shop):
    server.finished(run := server.start("names.json", "agent.py", "loud.py"))
    server.finished(server.start("plain.json", "agent.py", "other.py"))
    run_id, failed = run.rpartition("/")[2], shop[0]["conversations"][2]["id"]
    page = visit(server.address, viewport={"width": 390, "height": 800})
    paths = ["/", "/start", run, f"/conversations/{failed}", "/chat", "/trends?spec=names"]
    paths += [f"/compare?a={run_id}:agent.py&b={run_id}:loud.py", f"/compare/{failed}/{failed}"]
    for path in [*paths, "/reviews", "/arena", "/arena/ranking"]:
        assert page.goto(server.address + path).ok
        assert page.evaluate(WIDTHS) == [390, []], path
    page.goto("about:blank")
    page.set_content(shop[1].read_text())
    assert page.evaluate(WIDTHS) == [390, []]
