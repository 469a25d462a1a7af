"""Kill `spec27 run` at random moments, and resume it."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from spec27_host.store.place import Place
from spec27_host.store.store import Store

AGENT = """
import os, time
from spec27 import context

with open(os.environ["LOADS"], "a") as file:
    file.write(f"{context.trial}\\n")

def process(input):
    time.sleep(0.05)
    return f"{context.trial} {input}"
"""
AT_ONCE = 8


def kill_and_resume(kills, seed):
    chance, total = random.Random(seed), 120 * kills
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        for folder in ("agent", "shared", "scratch"):
            (top / folder).mkdir()
        (top / "agent/agent.py").write_text(AGENT)
        (loads := top / "shared/loads").touch()
        agent = {"path": "agent/agent.py", "allow_write": "shared", "env": {"LOADS": str(loads)}}
        spec = {"agent": agent, "trials": total, "cases": [{"turns": ["a", "b"]}]}
        (top / "spec.json").write_text(json.dumps(spec | {"concurrency": AT_ONCE}))
        finished, loaded = {}, Counter()

        def start():
            with Store(Place(top / "runs.db"), create=False) as store:
                words = ["resume", "last"] if store.runs() else ["run", "spec.json"]
            command = [sys.executable, "-m", "spec27_host", *words, "--store=runs.db", "--json"]
            env = os.environ | {"TMPDIR": str(top / "scratch")}
            return subprocess.Popen(command, cwd=top, env=env, stdout=subprocess.PIPE)

        def audit():
            while any((top / "scratch").iterdir()):  # Until its warden has cleaned up.
                time.sleep(0.01)
            now = Counter(map(int, loads.read_text().split()))
            assert all(now[trial] == loaded[trial] for trial in finished), "One was played again."
            with Store(Place(top / "runs.db"), create=False) as store:
                results = [r for run in store.runs() for _, r in store.results(run.run_id)]
            passed = {result.trial: result.id for result in results if result.verdict == "passed"}
            assert passed.items() >= finished.items(), "A finished conversation was lost."
            assert len((now - loaded).keys() - passed.keys()) <= AT_ONCE, "More than those in hand."
            finished.update(passed)
            loaded.update(now - loaded)

        for _ in range(kills):
            with start() as process:
                time.sleep(chance.uniform(0.05, 2))
                assert process.poll() is None, "It ended too soon to be killed."
                process.kill()
            audit()
        early = len(finished)
        with start() as process:
            found = json.loads(process.communicate()[0])["conversations"]
        audit()
    replies = [[turn["reply"] for turn in each["turns"]] for each in found]
    assert replies == [[f"{trial} a", f"{trial} b"] for trial in range(total)]
    assert process.returncode == 0 and len(set(finished.values())) == total
    print(
        f"{kills} kills: {total:,} conversations each stored once, {early:,} before the last kill"
    )
