"""`spec27 run` reads its specs in a child process, and exits without Python's clean-up.

Neither shortcut may change what a user sees.
"""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from support import COMMAND, ECHO, eventually, is_running, spec27

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2,
        reason="Specs are read in a child process only on Linux, with several cores",
    ),
]

SPEC = "{agent: agent.py, cases: [{turns: [{say: hi, expect: {equals: hi}}]}]}"
# Makes the reading of specs wait, wherever it happens, for as long as the file `hold` exists.
SLOW_TO_OPEN = """
import os, sys, time

def wait_at_the_spec(event, arguments):
    if event == "open" and str(arguments[0]).endswith("spec.yaml") and os.path.exists("hold"):
        with open("reader.new", "w") as file:
            file.write(str(os.getpid()))
        os.rename("reader.new", "reader")
        while os.path.exists("hold"):
            time.sleep(0.01)

sys.addaudithook(wait_at_the_spec)
from spec27_host.cli import main
main()
"""


@pytest.fixture(autouse=True)
def _in_the_project(write, monkeypatch):
    monkeypatch.chdir(write(ECHO).parent)


def run_on(cores, *arguments):
    """Run the command on this many cores. With one, it reads its specs itself."""
    chosen = sorted(os.sched_getaffinity(0))[:cores]
    command = ["taskset", "-c", ",".join(map(str, chosen)), *COMMAND, "run", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=150)


@pytest.fixture
def held_run(write):
    """A run whose child is in the middle of reading the spec, and that child."""
    write(SPEC, "spec.yaml")
    reader_file = write("", "hold").with_name("reader")
    command = [sys.executable, "-c", SLOW_TO_OPEN, "run", "spec.yaml"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
        try:
            eventually(reader_file.exists)
            child = psutil.Process(int(reader_file.read_text()))
            assert child.ppid() == run.pid
            yield run, child
        finally:
            reader_file.with_name("hold").unlink(missing_ok=True)
            run.kill()


def test_a_large_dataset_gives_the_same_run_whichever_process_reads_it(write):
    shared = "Be brief. é😀 " * 400
    rows = [
        {"input_text": f"row {n}", "expected_output": f"row {n}", "n": n / 3} for n in range(900)
    ]
    write("\n".join(map(json.dumps, rows)), "rows.jsonl")
    spec = {"agent": "agent.py", "dataset": "rows.jsonl", "instructions": shared}
    write(json.dumps(spec), "spec.json")

    def outcome(cores):
        done = run_on(cores, "spec.json", "--case=*89*", "--json")
        assert done.returncode == 0, done.stderr
        run = json.loads(done.stdout)
        return run["case_digests"], [c["turns"][0]["reply"] for c in run["conversations"]]

    digests, replies = outcome(cores=2)
    assert "row 890" in replies and (digests, replies) == outcome(cores=1)


def test_a_faulty_spec_gives_the_same_error_whichever_process_reads_it(write):
    write("agent: agent.py\ncases:\n  - turns: [hi]\n    expèct: {}\n", "spec.yaml")
    alone, with_a_child = (run_on(cores, "spec.yaml") for cores in (1, 2))
    assert (with_a_child.returncode, with_a_child.stderr) == (2, alone.stderr)
    assert "expèct" in alone.stderr and "spec.yaml:4" in alone.stderr


def test_the_run_reads_its_specs_itself_if_the_child_is_killed(held_run):
    run, child = held_run
    child.kill()
    os.remove("hold")
    assert b"1 passed" in run.communicate(timeout=150)[0] and run.returncode == 0


def test_an_interrupted_run_leaves_no_child(held_run):
    run, child = held_run
    run.send_signal(signal.SIGINT)
    assert b"Traceback" not in run.communicate(timeout=150)[0]
    assert run.returncode == 130 and not is_running(child.pid)


def test_a_file_that_a_python_check_leaves_open_is_still_written(write):
    check = "log = open('seen.txt', 'w')\n\ndef note(reply):\n    return bool(log.write(reply))\n"
    seen = write(check, "checks.py").with_name("seen.txt")
    write(SPEC.replace("equals: hi", "python: 'checks.py:note'"), "spec.yaml")
    assert spec27("run", "spec.yaml").returncode == 0
    assert seen.read_text() == "hi"
