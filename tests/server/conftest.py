import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack

import httpx
import pytest

from pack_builder import human, manifest, pack, say, scripted
from support import COMMAND, COUNTER, OBEDIENT, eventually

SCRIPT = "<script>document.title = 'owned'</script><img src=x onerror=alert(1)>"
SPECS = {
    "people.json": pack(scripted(say(SCRIPT, "sorry")), human(persona="Be brief")),
    "mixed.json": {
        "cases": [
            {"turns": ["a"]},
            {"user_simulator": manifest(scripted("b"), human())},
            {"turns": ["c"]},
        ]
    },
    "twice.json": pack(scripted("a"), human(), human()),
    "plain.json": {
        "name": "Plain",
        "cases": [
            {"name": "good", "turns": ["hi"]},
            {"name": "bad", "turns": [{"say": "hi", "expect": {"equals": "x"}}]},
        ],
        "arena": True,
        "sample_rate": 1,
    },
}


class Server(httpx.Client):
    """`spec27 serve`, and a client of its default workspace."""

    def __init__(self, process, log):
        self.process, self.log = process, log
        self.address = re.search(r"http://\S+(?=/)", process.stdout.readline())[0]
        super().__init__(
            base_url=f"{self.address}/v1/workspaces/default",
            headers={"Authorization": "Bearer made-up"},
            timeout=60,
        )

    def theirs(self):
        """A client of the other workspace."""
        headers = {"Authorization": "Bearer made-up-too"}
        return httpx.Client(base_url=f"{self.address}/v1/workspaces/theirs", headers=headers)

    def open_chat(self, agent="agent.py", **more):
        opened = self.post("/conversations", json={"agent": agent, **more})
        assert opened.status_code == 201, opened.text
        return f"/conversations/{opened.json()['id']}"

    def start(self, spec, *agents, **more):
        started = self.post("/runs", json={"spec": spec, "agents": agents or ["agent.py"], **more})
        assert started.status_code == 202, started.text
        return f"/runs/{started.json()['run_id']}"

    def finished(self, run):
        return eventually(lambda: (found := self.get(run).json())["status"] != "running" and found)

    def waiting(self, run):
        return eventually(lambda: self.get(run).json()["awaiting_human"])[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    files = {"agent.py": COUNTER, "other.py": COUNTER, "obedient.py": OBEDIENT, "bad.py": "1 / 0"}
    for name, text in (files | {name: json.dumps(spec) for name, spec in SPECS.items()}).items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def serve(folder, tmp_path_factory):
    with ExitStack() as stack:

        def serve(*options, env=None):
            log = tmp_path_factory.mktemp("log") / "server.log"
            tokens = {"SPEC27_TOKEN": "made-up", "SPEC27_TOKENS": "theirs=made-up-too"}
            process = subprocess.Popen(
                [*COMMAND, "serve", folder, "--port=0", "--isolation=auto", *options],
                env=os.environ | tokens | (env or {}),
                cwd=tmp_path_factory.mktemp("store"),
                stdout=subprocess.PIPE,
                stderr=stack.enter_context(log.open("w")),
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.send_signal, signal.SIGINT)
            return stack.enter_context(Server(process, log))

        yield serve


@pytest.fixture(scope="module")
def server(serve):
    return serve()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "These tests need chromium on the PATH."
    nowhere = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[nowhere, "--disable-quic"])


@pytest.fixture
def visit(browser):
    """Sign in at an address, in a new browser profile.

    The test fails if a script does, or if anything is fetched from another machine.
    """
    faults = []
    with ExitStack() as stack:

        def visit(address, token="made-up", **options):
            context = stack.enter_context(browser.new_context(**options))
            context.on("weberror", lambda failed: faults.append(failed.error))
            context.on("dialog", lambda dialog: faults.append(dialog))
            context.on("request", lambda r: "//127.0.0.1:" in r.url or faults.append(r.url))
            page = context.new_page()
            page.goto(address)
            page.get_by_label("token").fill(token)
            page.keyboard.press("Enter")
            page.get_by_role("button", name="Sign out").wait_for()
            page.wait_for_load_state()
            return page

        yield visit
    assert not faults


@pytest.fixture
def page(visit, server):
    return visit(server.address)
