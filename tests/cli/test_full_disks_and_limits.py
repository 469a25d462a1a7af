"""A fault of the machine exits with 2 or 3, with no traceback, and destroys no file."""

import json
import os
import resource
import subprocess
from pathlib import Path

import pytest

from spec27_host.atomic_file import write_atomically
from support import COMMAND, ECHO, spec27


@pytest.fixture(autouse=True)
def _in_the_project(write, monkeypatch):
    write("agent: agent.py\ncases: [{turns: [{say: hi, expect: {equals: hi}}]}]", "spec.yaml")
    monkeypatch.chdir(write(ECHO).parent)


def limited(kind, limit, *arguments, stdout=subprocess.PIPE):
    done = subprocess.run(
        [*COMMAND, *arguments],
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        timeout=150,
        preexec_fn=lambda: resource.setrlimit(kind, (limit, limit)),
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def test_a_small_baseline_needs_little_memory(write):
    write(spec27("run", "spec.yaml", "--json").stdout, "main.json")
    done = limited(resource.RLIMIT_AS, 2_000_000 * 1024, "compare", "main.json", "main.json")
    assert done.returncode == 0


def test_too_little_memory_is_not_blamed_on_the_agent():
    done = limited(resource.RLIMIT_AS, 40 * 2**20, "run", "spec.yaml")
    assert done.returncode == 3 and "ran out of memory" in done.stderr


@pytest.mark.parametrize("flags", [["--json"], [], ["--events=/dev/full"]])
def test_output_to_a_full_disk_exits_with_3(flags):
    with open(os.devnull if "--events=/dev/full" in flags else "/dev/full", "w") as stdout:
        done = limited(resource.RLIMIT_CORE, 0, "run", "spec.yaml", *flags, stdout=stdout)
    assert done.returncode == 3 and done.stderr.count("No space left") == 1


def test_output_to_a_closed_pipe_exits_with_3():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as stdout:
        done = limited(resource.RLIMIT_CORE, 0, "run", "spec.yaml", stdout=stdout)
    assert done.returncode == 3 and "Broken pipe" in done.stderr


@pytest.mark.parametrize(
    "command",
    [
        "import log.jsonl --output old.yaml --force --store :memory:",
        "import log.jsonl --csv old.yaml --store :memory:",
        "init agent.py --output new.yaml",
        "registry copy demo",
    ],
)
def test_a_full_disk_leaves_every_file_as_it_was(write, command):
    said = [{"role": "user", "content": "hi" * 200}, {"role": "assistant", "content": "Hello"}]
    write(json.dumps({"messages": said}), "log.jsonl")
    folder = write("The old text", "old.yaml").parent
    before = {path: path.read_text() for path in folder.iterdir()}
    done = limited(resource.RLIMIT_FSIZE, 100, *command.split())
    assert done.returncode in (2, 3) and "Cannot write" in done.stderr
    assert {path: path.read_text() for path in folder.iterdir()} == before


def test_a_replaced_file_keeps_its_mode_and_its_links(write):
    (target := write("old", "private.txt")).chmod(0o600)
    (link := target.with_name("link.txt")).symlink_to(target)
    with write_atomically(link) as file:
        file.write("new")
        assert target.read_text() == "old"
    assert link.is_symlink() and target.read_text() == "new"
    assert target.stat().st_mode & 0o777 == 0o600


def test_a_report_can_go_to_standard_output():
    assert '"passed"' in spec27("run", "spec.yaml", "--csv", "/dev/stdout").stdout
    with open("both.txt", "w") as file:  # As after the shell's `>`.
        subprocess.run([*COMMAND, "run", "spec.yaml", "--csv", "/dev/stdout"], stdout=file)
    assert '"passed"' in (text := Path("both.txt").read_text()) and "1 passed" in text
