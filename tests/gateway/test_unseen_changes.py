"""A change that no request shows, to a timeout or to a signature, does not pass in a replay."""

import sys
import time

import pytest
from web import FETCH

from spec27_host import Agent
from spec27_host.runs.recordings.code_hashes import hashes_of
from support import verdicts

SPEC = {"cases": [{"turns": ["hi"], "expect": {"contains": "fine"}}]}


def test_a_timeout_that_has_become_too_short_fires(run, web, tmp_path):
    def trickle(request):
        time.sleep(0.3)
        request.start_stream()
        for piece in [b"data: fine\n\n"] * 8 + [b""]:
            request.piece(piece)
            time.sleep(0.15)

    def play(seconds, **mode):
        source = FETCH.replace("20", "PATIENCE") + f"PATIENCE = {seconds}\n"
        return verdicts(run(SPEC, f"{source}def process(_): return fetch({web.url!r})", **mode))

    web.script, tapes = trickle, tmp_path / "tapes"
    assert play(20, record=tapes) == ["passed"]
    assert play(0.1) == play(0.1, replay=tapes) == ["failed"]
    assert play(1.2, replay=tapes) == ["passed"]  # It is longer than each wait, and not their sum.
    assert len(web.heard) == 2


@pytest.mark.slow
def test_the_timeout_of_a_library_that_is_new_to_the_agent_fires(run, web, tmp_path, caplog):
    def play(client, **mode):
        source = f"import {client}\ndef process(_): return {client}.get({web.url!r}).text"
        return verdicts(run(SPEC, source, **mode))

    web.script, tapes = lambda request: time.sleep(5.5) or request.answer("fine"), tmp_path / "r"
    assert play("requests", record=tapes) == play("requests", replay=tapes) == ["passed"]
    assert "have changed" not in caplog.text
    assert play("httpx", replay=tapes) == ["failed"] and len(web.heard) == 1
    assert "libraries have changed" in caplog.text


def test_only_the_versions_of_the_agents_own_libraries_count(write, tmp_path):
    def hash_with(*installed):
        python = tmp_path / "-".join(installed) / "bin/python"
        for name in installed:
            (python.parents[1] / f"lib/python3.11/site-packages/{name}.dist-info").mkdir(
                parents=True
            )
        python.parent.mkdir()
        python.symlink_to(sys.executable)
        return hashes_of(Agent(write("from agents import Agent"), python=python)).libraries

    first = hash_with("openai_agents-1", "httpx-1")
    assert first == hash_with("openai_agents-1", "httpx-1", "ipython-9")
    assert first != hash_with("openai_agents-2", "httpx-1")
    assert first != hash_with("openai_agents-1", "httpx-2")


def test_only_the_versions_of_a_javascript_agents_own_libraries_count(write):
    def hash_with(name, version):
        write(f'{{"version": "{version}"}}', f"node_modules/{name}/package.json")
        return hashes_of(
            Agent(write('import { ask } from "@acme/sdk/chat";', "agent.py"))
        ).libraries

    assert hash_with("@acme/sdk", 1) == hash_with("eslint", 9) != hash_with("@acme/sdk", 2)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("agent.py", "client = OpenAI(timeout=#)"),
        ("agent.py", "await asyncio.wait_for(\n    ask(input),\n    #,\n)"),
        ("agent.py", "BASE: float = #\nLIMIT = BASE\nhttpx.get(url, timeout=LIMIT)"),
        ("lib/ask.ts", "const patience = #;\nfetch(url, {signal: AbortSignal.timeout(patience)})"),
        ("main.go", "client := http.Client{Timeout: # * time.Second}"),
        ("config.yaml", "model:\n  request_timeout: #"),
        (".env", "REQUEST_TIMEOUT=#"),
        ("limits.json", '{"retries": 2, "llm": #}'),
    ],
)
def test_only_a_change_to_a_timeout_slows_a_replay(write, name, source):
    def hash_with(number, other=""):
        agent = Agent(write("ask(timeout=load('limits.json')['llm'])"))
        write(f"{other}\n{source.replace('#', number)}", name)
        return hashes_of(agent).timeouts

    assert hash_with("30") == hash_with("30", "total = 5") != hash_with("1")


SIGNS = """
import base64, hashlib
def process(input):
    made = hashlib.sha256(b"SIGNED").hexdigest()
    token = f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJzaG9wIn0.{made}"
    return CALL
"""


@pytest.mark.parametrize(
    "call",
    [
        "fetch(URL, '{}', Signature=made)",
        "fetch(URL + '/?id=1&signature=' + made)",
        "fetch(URL, Authorization='Bearer ' + token)",
    ],
)
def test_a_signature_that_cannot_be_checked_needs_the_same_code(run, write, web, tmp_path, call):
    def play(signed, **mode):
        source = SIGNS.replace("CALL", call).replace("SIGNED", signed)
        return verdicts(run(SPEC, f"{FETCH}URL = {web.url!r}{source}", **mode))

    web.script, tapes = lambda request: request.answer("fine"), tmp_path / "tapes"
    assert play("right", record=tapes) == ["passed"]
    write("PROMPT = 'Be brief.'", "prompts.py")
    assert play("right", replay=tapes) == ["passed"]
    assert play("wrong", replay=tapes) == ["unscored"] and len(web.heard) == 1
    assert play("wrong", replay=tapes, record=tapes) == ["passed"] and len(web.heard) == 2
    assert play("wrong", replay=tapes) == ["passed"]


def test_no_hash_depends_on_a_password(write):
    def hashes_with(password):
        write(f"SIGNATURE_URL=postgresql://me:{password}@db/shop?connect_timeout=5", ".env")
        source = "connect(password=env['DB_PASSWORD'], pin=env['CARD_PIN'], timeout=5)"
        return hashes_of(Agent(write(source), env={"DB_PASSWORD": password, "CARD_PIN": password}))

    assert hashes_with("4711") == hashes_with("0815")
