"""A change that no request shows, to a timeout or to a signature, does not pass in a replay."""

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
        return hashes_of(Agent(write("")))

    assert hashes_with("4711") == hashes_with("0815")
