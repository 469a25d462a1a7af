"""Signing in, and pages that stay open while things change, in Chromium."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import trustme

from pack_builder import human, manifest, pack, say, scripted
from support import eventually, reserved_port

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(folder):
    waits = {"user_simulator": manifest(scripted("a"), human())}
    specs = {
        "failing.json": pack(scripted(say("a", "never said")), human()),
        "sorted.json": {
            "concurrency": 1,
            "cases": [waits | {"category": "first"}, {"turns": ["b"], "category": "second"}],
        },
    }
    for name, spec in specs.items():
        (folder / name).write_text(json.dumps(spec))
    return folder


def status(page, text):
    page.locator("#connection", has_text=text).wait_for()


def answer(server, run, message="hi"):
    sent = server.post(f"{run}/run-agents/{server.waiting(run)}/turns", json={"message": message})
    assert sent.is_success


def test_signing_in_leads_to_the_link_that_was_followed(visit, server):
    server.finished(run := server.start("plain.json"))
    page = visit(f"{server.address}{run}?verdict=failed")
    assert page.url == f"{server.address}{run}?verdict=failed"
    page.get_by_role("button", name="Sign out").click()
    page.get_by_role("heading", name="Sign in").wait_for()
    assert page.goto(server.address + run).status == 401
    assert visit(f"{server.address}/login?next=//127.0.0.1:1/").url == f"{server.address}/"


def test_two_servers_on_one_machine_keep_their_own_sign_ins(page, server, serve):
    other = serve(env={"SPEC27_TOKEN": "another"})
    assert page.goto(f"{other.address}/?token=another").ok
    assert page.goto(server.address).ok and page.goto(other.address).ok


def test_a_tab_says_when_another_has_signed_in_to_another_workspace(page, server):
    with server.theirs() as theirs:
        started = theirs.post("/runs", json={"spec": "plain.json", "agents": ["agent.py"]})
    second = page.context.new_page()
    second.goto(f"{server.address}/?token=made-up-too")
    second.get_by_text(started.json()["run_id"][:8]).wait_for()
    status(page, "Another tab has signed in to theirs")
    assert started.json()["run_id"][:8] not in page.inner_text("body")


def test_a_page_says_that_its_server_is_gone_and_keeps_its_text_over_a_new_sign_in(
    visit, serve, tmp_path
):
    with reserved_port() as port:
        options = [f"--port={port}", "--store", tmp_path / "runs.db"]
        first = serve(*options)
        name = first.waiting(run := first.start("people.json"))
        page = visit(f"{first.address}/conversations/{name}")
        page.get_by_label("What the user says").fill("Do not lose this")
        watching = page.context.new_page()
        watching.goto(first.address + run)
        first.process.kill()
        status(watching, "The server cannot be reached")
        second = serve(*options, env={"SPEC27_TOKEN": "new"})
        status(watching, "You are signed out")

        page.get_by_role("button", name="Send").click()
        page.get_by_label("token").fill("new")
        assert "Do not lose this" in page.inner_text("main")
        page.keyboard.press("Enter")
        page.locator("h1", has_text="cut off").wait_for()
        assert page.url == f"{second.address}/conversations/{name}"
        watching.locator("#about b", has_text="interrupted").wait_for()
        assert not watching.inner_text("#connection")


def test_text_typed_before_the_script_arrives_is_kept(page, server):
    name = server.waiting(server.start("people.json"))
    held = []
    page.route("**/live.js", lambda request: held.append(request))
    page.goto(f"{server.address}/conversations/{name}", wait_until="commit")
    field = page.get_by_label("What the user says")
    field.fill("Typed early")
    # Playwright runs the route's handler only during one of its own calls.
    eventually(lambda: field.is_visible() and held)[0].continue_()
    page.wait_for_load_state()
    assert field.input_value() == "Typed early"

    page.unroute("**/live.js")
    page.reload()
    assert field.input_value() == "Typed early"
    page.get_by_role("button", name="Send").click()
    page.get_by_text("2: Typed early").wait_for()


def test_a_conversation_that_has_failed_a_check_goes_on_updating(page, server):
    name = server.waiting(run := server.start("failing.json"))
    page.goto(f"{server.address}/conversations/{name}")
    page.get_by_text("mismatch").wait_for()
    answer(server, run, "later")
    page.get_by_text("2: later").wait_for()
    page.get_by_text("Ended: finished").wait_for()
    assert "Not judged yet" not in page.inner_text("main")


def test_a_run_is_started_cancelled_and_resumed_from_its_page(page, server):
    page.get_by_role("link", name="Start a run").click()
    page.get_by_label("Spec", exact=False).first.select_option("sorted.json")
    page.locator("[name=agent]").select_option("agent.py")
    page.get_by_role("button", name="Start").dblclick()
    waiting = page.get_by_role("link", name="Awaiting a human").get_attribute("href")
    assert "with agent.py" in page.inner_text("#awaiting")
    assert [run["name"] for run in server.get("/runs").json()["items"]].count("sorted") == 1
    run = page.url.removeprefix(server.address)

    watching = page.context.new_page()
    page.get_by_role("button", name="Cancel").click()
    page.locator("#about b", has_text="interrupted").wait_for()
    watching.goto(server.address + run)
    page.get_by_role("button", name="Resume").click()
    watching.locator("#about b", has_text="running").wait_for()

    server.waiting(run)
    page.goto(server.address + waiting)
    assert not page.url.endswith(waiting)
    page.get_by_label("What the user says").fill("hi")
    page.get_by_role("button", name="Send").click()
    watching.locator("#about b", has_text="finished").wait_for()
    assert watching.locator("#results .badge").all_inner_texts() == ["passed", "passed"]


def test_an_update_moves_neither_the_focus_nor_a_choice(page, server):
    server.waiting(run := server.start("sorted.json"))
    page.goto(server.address + run)
    assert page.locator("[name=category] option").all_inner_texts() == ["Any", "first", "second"]
    page.get_by_label("Verdict").select_option("passed")
    link = page.locator("#results a[href]").first
    link.focus()
    answer(server, run)
    page.locator("#about b", has_text="finished").wait_for()
    assert link.evaluate("link => link === document.activeElement")
    assert page.get_by_label("Verdict").input_value() == "passed"


class TlsProxy(BaseHTTPRequestHandler):
    """Ends TLS and passes each request on, with the header that such proxies add."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        headers = dict(self.headers) | {"X-Forwarded-Proto": "https"}
        reply = httpx.request(
            self.command, self.server.upstream + self.path, headers=headers, content=body
        )
        self.send_response(reply.status_code)
        for name, value in reply.headers.multi_items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def behind_tls(server):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    with ThreadingHTTPServer(("127.0.0.1", 0), TlsProxy) as proxy:
        proxy.socket = tls.wrap_socket(
            proxy.socket, server_side=True, do_handshake_on_connect=False
        )
        proxy.upstream, proxy.handle_error, proxy.block_on_close = server.address, print, False
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield f"https://127.0.0.1:{proxy.server_address[1]}"
        proxy.shutdown()


def test_signing_in_and_answering_behind_a_tls_proxy(behind_tls, visit, server):
    name = server.waiting(run := server.start("people.json"))
    page = visit(f"{behind_tls}/conversations/{name}", ignore_https_errors=True)
    (cookie,) = page.context.cookies()
    assert cookie["secure"] and cookie["httpOnly"]
    page.get_by_label("What the user says").fill("Over TLS")
    page.get_by_role("button", name="Send").click()
    page.get_by_text("2: Over TLS").wait_for()
    assert page.url.startswith(behind_tls)
    eventually(lambda: server.get(run).json()["status"] == "finished")
