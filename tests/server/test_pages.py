"""The pages, in Chromium."""

import shutil

import pytest

from model_server import ModelServer, Raw

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "These tests need chromium on the PATH."
    nowhere = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[nowhere, "--disable-quic"])


@pytest.fixture
def page(browser, server):
    """Signed in. It fails the test if a script does, or if anything is fetched from elsewhere."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("request", lambda r: r.url.startswith(server.address) or faults.append(r.url))
        page.goto(server.address)
        page.get_by_label("token").fill("made-up")
        page.keyboard.press("Enter")
        page.get_by_role("heading", name="Runs").wait_for()
        yield page
    assert not faults


def tab_to(page, target):
    target.wait_for()
    for _ in range(40):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail("The keyboard does not reach it.")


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
    assert "p1 · human" in page.inner_text("main") and not page.locator("textarea").count()
    assert page.title() == "one · Spec27"


def test_a_run_is_charted_filtered_and_paged(page, server):
    server.finished(run := server.start("plain.json", trials=60))
    page.goto(server.address + run)
    assert page.get_by_role("img", name="50.0% passed").count() == 1
    page.get_by_label("Verdict").select_option("failed")
    page.get_by_role("button", name="Filter").click()
    for link, rows in (("Next", 10), ("Previous", 50)):
        page.wait_for_load_state()
        with page.expect_navigation():
            page.get_by_role("link", name=link).click()
        assert page.locator("#results .badge").all_inner_texts() == ["failed"] * rows


def test_reviewing_and_voting(page, server):
    server.finished(server.start("plain.json", "agent.py", "other.py"))
    page.get_by_role("link", name="Reviews").click()
    page.get_by_role("radio", name="1").check()
    page.get_by_label("Notes").fill("<b>Curt</b>")
    page.get_by_role("button").click()
    page.get_by_role("cell", name="<b>Curt</b>").wait_for()
    assert "0% of 1 reviewed" in page.inner_text("main")

    page.get_by_role("link", name="Arena").click()
    page.wait_for_url("**/arena")  # Until it has loaded its styles.
    left, right = (page.get_by_role("region", name=s).bounding_box() for s in ("Left", "Right"))
    assert left["y"] == right["y"] and ".py" not in page.content()
    page.get_by_role("button", name="Left is better").click()
    page.get_by_role("cell", name="1 of 1").wait_for()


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
