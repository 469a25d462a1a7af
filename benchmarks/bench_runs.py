"""`spec27 run` as a whole command: against the ideal for its concurrency, and at scale."""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import repeat
from pathlib import Path

from measure import COUNTER, SPEC27, at_most, report, scripted_spec, write_agent

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from model_server import ModelServer, roles, says, verdict

PAUSE = 0.2


def run(
    spec: Path,
    total: int,
    *flags: str,
    env: dict[str, str] | None = None,
    command_name: str = "run",
) -> tuple[float, int]:
    """The seconds that it took, and its largest process's peak memory."""
    command = [SPEC27, command_name, spec, "--json", "--store", spec.with_suffix(".db"), *flags]
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, env=os.environ | (env or {}))
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        assert f'"passed": {total},'.encode() in output.read(2000)
    return seconds, usage.ru_maxrss * 1024


def against_the_ideal(folder: Path, concurrency: int, waves: int = 5) -> None:
    agent = write_agent(folder, f"import time\ndef process(input): time.sleep({PAUSE})")
    total, spec = concurrency * waves, folder.with_suffix(".json")
    spec.write_text(json.dumps({"agent": str(agent), "trials": total, "cases": [{"goal": "g"}]}))
    with ModelServer() as model:
        script = roles(simulator=[says("hi")], judge=[verdict(True)])
        model.script = lambda request: time.sleep(PAUSE) or script(request)
        seconds, _ = run(spec, total, "--model=m", f"--concurrency={concurrency}", env=model.env)
    ideal = waves * (6 + 6 + 1) * PAUSE  # Six messages, six replies and a verdict.
    at_most(f"{total} slow conversations, {concurrency} at once / ideal", (seconds, ideal), 1.2)


def at_scale(folder: Path) -> None:
    agent = write_agent(folder, COUNTER)
    (small, _), (large, memory) = (run(scripted_spec(agent, n), n) for n in (2000, 20_000))
    at_most("20,000 conversations / 2,000", (large, small), 11)
    figure = f"{memory / 1e6:.0f} MB"
    report("20,000 conversations: the host's peak memory", figure, "under 300", memory < 300e6)


def write_log(folder: Path, count: int) -> tuple[Path, Path]:
    """Returns a log of three-turn conversations, and a spec that they pass."""
    call = {"id": "1", "function": {"name": "refund", "arguments": '{"order": "A-17"}'}}
    turn = [
        {"role": "user", "content": "Please refund order A-17, which arrived broken."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": '{"ok": true}'},
        {"role": "assistant", "content": "I have refunded order A-17. Is there anything else?"},
    ]
    spec, log = folder.with_suffix(".json"), folder.with_suffix(f".{count}.jsonl")
    spec.write_text('{"expect": {"tool_called": "refund"}, "never": {"contains": "PLUM"}}')
    with open(log, "w") as file:
        file.writelines(repeat(json.dumps({"messages": turn * 3}) + "\n", count))
    return log, spec


def importing(folder: Path) -> None:
    found = []
    for count in (10_000, 100_000):
        log, spec = write_log(folder, count)
        found.append(run(log, count, "--spec", str(spec), command_name="import"))
    (small, little), (large, memory) = found
    at_most("importing 100,000 conversations / 10,000", (large, small), 11)
    figure = f"{memory / 1e6:.0f} MB, and {little / 1e6:.0f} MB for 10,000"
    report("importing 100,000: the peak memory", figure, "under 300", memory < 300e6)


def shrinking(folder: Path) -> None:
    source = """heard = set()
def process(input):
    heard.update(input.split())
    assert not {"coupon", "refund"} <= heard
"""
    turns = [f"some small talk, number {number}" for number in range(30)]
    turns[7], turns[29] = "I have a coupon for you", "now please refund my kettle"
    spec, store = folder.with_suffix(".json"), f"--store={folder}.db"
    spec.write_text(
        json.dumps({"agent": str(write_agent(folder, source)), "cases": [{"turns": turns}]})
    )
    subprocess.run([SPEC27, "run", spec, store], capture_output=True)
    started = time.perf_counter()
    command = [SPEC27, "shrink", "last", store, "--json", f"--output={folder}.yaml"]
    found = json.loads(subprocess.run(command, capture_output=True).stdout)
    seconds = time.perf_counter() - started
    assert found["turns"] == ["coupon", "refund"]
    report(
        "shrinking 30 turns to 2",
        f"{seconds:.1f} s, {found['replays']} replays",
        "under 5",
        seconds < 5,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for concurrency in (8, 50):
            against_the_ideal(Path(temporary, f"slow{concurrency}"), concurrency)
        shrinking(Path(temporary, "planted"))
        at_scale(Path(temporary, "plain"))
        importing(Path(temporary, "log"))
