"""Chats in Chromium: which case they start as, and that nothing of them is lost."""

import json

import pytest
import yaml

from model_server import ModelServer
from support import as_json

pytestmark = pytest.mark.slow

CLERK = """
import os, time, urllib.request, spec27, notes
def process(input):
    if input == "crash":
        os._exit(1)
    if input.startswith("http"):
        urllib.request.urlopen(input).read()
    time.sleep(1.5 * (input == "slowly"))
    notes.said.append(input)
    return f"{spec27.context.instructions}: {len(notes.said)}"
"""
NOTES = """
import sys
said = []
def setup(given): sys.modules["notes"] = sys.modules[__name__]
def state(): return {"said": said}
"""
CHECKED = {
    "name": "checked",
    "instructions": "second",
    "turns": [
        {"say": "one", "expect": {"contains": "1"}},
        {"say": "two", "expect": {"contains": "2"}},
    ],
    "never": {"contains": "swordfish"},
}
FAULTY = {"name": "faulty", "turns": ["a"], "faults": [{"url": "*/pay", "status": 503, "times": 1}]}
SPEC = {
    "agent": "clerk.py",
    "fixture": "fake.py",
    "cases": [{"name": "usual", "instructions": "first", "turns": ["a"]}, CHECKED, FAULTY],
}


@pytest.fixture(scope="module")
def folder(folder):
    files = {"clerk.py": CLERK, "fake.py": NOTES, "clerk.spec27.json": json.dumps(SPEC)}
    files["broken.py"] = "def process(input): pass\n1 / 0"
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def start(page, agent="clerk.py", case=None):
    page.get_by_role("navigation").get_by_role("link", name="Chat").click()
    page.get_by_label("Agent").select_option(agent)
    if case:
        page.get_by_label("Spec and case").select_option(label=f"clerk.spec27.json: {case}")
    page.get_by_role("button", name="Start a chat").click()


def say(page, message, shown):
    page.get_by_label("Your message").fill(message)
    page.keyboard.press("Control+Enter")
    page.get_by_text(shown).first.wait_for()


def store(page):
    page.locator("#store").click()
    page.get_by_text("Add a review").wait_for()
    return page.inner_text("main")


def reopen(page, turn):
    page.get_by_label("Go on from just before").select_option(turn)
    page.get_by_role("button", name="Open a chat").click()


def download(page, folder):
    with page.expect_download() as found:
        page.get_by_role("link", name="Download as a case").click()
    found.value.save_as(saved := folder / found.value.suggested_filename)
    return saved


def test_a_download_keeps_its_checks_and_does_not_become_the_agents_spec(page, folder):
    start(page, case="checked")
    say(page, "one", "second: 1")
    say(page, "other", "second: 2")
    assert "spec clerk.spec27.json and the case checked" in page.inner_text("#about")
    saved = download(page, folder)
    try:
        (result,) = as_json("run", saved, "--store=:memory:")["conversations"]
        assert [check["kind"] for check in result["checks"]] == ["contains", "never"]
        start(page)
        say(page, "hi", "first: 1")
        assert "spec clerk.spec27.json and the case usual" in page.inner_text("#about")
    finally:
        saved.unlink()
    start(page, case="faulty")
    assert "*/pay: 1 of those requests will get the status 503" in page.inner_text("#faults")


def test_a_chat_that_is_stored_during_a_reply_is_whole_and_can_be_found_again(page, folder):
    start(page)
    say(page, "slowly", "The agent is answering")
    address, text = page.url.partition("#")[0], store(page)
    assert "Ended: finished" in text and 'said[0]: added "slowly"' in text
    parent = page.url
    page.goto(address)
    assert page.url == parent and page.inner_text("h1").startswith("slowly")

    reopen(page, "1")
    page.get_by_text('said[0]: added "slowly"').wait_for()
    say(page, "more", "first: 2")
    saved = download(page, folder.parent)
    assert "hide" not in str(yaml.safe_load(saved.read_text()))
    store(page)
    assert parent.endswith(page.locator("#about a").last.get_attribute("href"))
    page.get_by_role("navigation").get_by_role("link", name="Chat").click()
    assert page.locator("#stored tbody th a").all_inner_texts() == ["slowly", "slowly"]


def test_the_state_outlasts_a_crash(page):
    start(page)
    say(page, "kept", "first: 1")
    say(page, "crash", "Ended: crashed")
    assert 'added "kept"' in page.inner_text("main") and 'added "kept"' in store(page)


def test_a_chat_that_is_cut_off_says_what_its_state_may_lack(page):
    start(page)
    say(page, "slowly", "The agent is answering")
    page.get_by_role("button", name="End it").click()
    page.get_by_text("Ended: cancelled").wait_for()
    assert "read before the last turn" in store(page)


def test_an_unsent_message_is_shown_once_its_chat_is_stored(page):
    start(page)
    say(page, "hi", "first: 1")
    page.get_by_label("Your message").fill("Never sent")
    assert "was not sent:\nNever sent" in store(page)


def test_an_idle_chat_can_still_be_stored_with_its_state(visit, serve):
    page = visit(serve("--idle-timeout=2").address)
    start(page)
    say(page, "kept", "first: 1")
    assert "If nothing is said, it ends at" in page.inner_text("#about")
    page.get_by_text("Ended: cancelled (idle)").wait_for()
    page.wait_for_timeout(3000)
    assert 'added "kept"' in page.inner_text("main") and 'added "kept"' in store(page)


def test_an_error_at_import_has_its_file_and_line(page):
    start(page, "broken.py")
    assert 'broken.py", line 2' in page.inner_text("main pre")


def test_reopening_an_unobserved_agent_advises_the_checkbox(page):
    with ModelServer() as elsewhere:
        start(page, "obedient.py")
        url, body = f"{elsewhere.url}/chat/completions", b'{"messages": []}'
        ask = f"import urllib.request as r; r.urlopen({url!r}, {body}).status"
        say(page, ask, "Turn 0")
        store(page)
        reopen(page, "1")
        alert = page.get_by_role("alert").inner_text()
        assert "tick “Play the earlier turns again for real”" in alert and "--" not in alert
        page.get_by_role("link", name="Back to the conversation").click()
        page.get_by_label("Play the earlier turns").check()
        reopen(page, "1")
        page.get_by_label("Your message").wait_for()
