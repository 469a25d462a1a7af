"""A suite for pytest and vcrpy.

With AFRESH set, each case loads the agent's module anew, as under Spec27. Otherwise the cases share
one agent, whose history is cleared by hand. With FORK set too, each case but the first is played in
a bare fork, which shows about the least that a process for each conversation can cost.
"""

import asyncio
import gc
import importlib
import inspect
import json
import os
import sys
from pathlib import Path

import pytest
import vcr

CASES = json.loads(Path("spec.json").read_text())["cases"]
loop = asyncio.new_event_loop()


@pytest.mark.parametrize("number", range(len(CASES)))
def test_case(number):
    if not (os.environ.get("FORK") and "agent" in sys.modules):
        play(number, loop)
        return
    gc.freeze()
    if not os.fork():
        try:
            play(number, asyncio.new_event_loop())
            os._exit(0)
        finally:
            os._exit(1)
    assert os.wait()[1] == 0


def play(number, loop):
    if os.environ.get("AFRESH"):
        sys.modules.pop("agent", None)
    agent = importlib.import_module("agent")
    agent.history.clear()
    options = {"record_mode": os.environ["RECORD_MODE"], "match_on": ["method", "uri", "body"]}
    with vcr.use_cassette(f"cassettes/{number}.yaml", **options) as cassette:
        for turn in CASES[number]["turns"]:
            reply = agent.process(turn["say"])
            reply = loop.run_until_complete(reply) if inspect.isawaitable(reply) else reply
            assert turn["expect"]["contains"] in reply
        assert len(cassette) == 6
        assert "look_up" in str(agent.history)
