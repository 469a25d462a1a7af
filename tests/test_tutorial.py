"""Follow the READMEs, the tutorial and the architecture page in a real shell, as a reader would.

Each page's fenced blocks are taken in order:

- `sh` is typed into one Bash that lasts for the page. A command must exit with 0, unless its
  comment says "Exits with N".
- `text` is what the commands before it printed. `…` stands for anything, and ids and times may
  differ.
- `diff` is an edit of the file that its first line names.
- Any other block is saved if its first line is a comment that names a file. Python without a name
  is run, and YAML without a name is what `spec27 init` wrote.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pexpect
import pytest
import yaml

from support import ROOT, eventually, is_listening, reserved_port

pytestmark = pytest.mark.slow

FENCED_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)
# `.ci/run` installs the wheel and runs `make`. A chat at the terminal is tested in `tests/cli`.
SKIPPED_COMMAND = re.compile(r"python3 -m venv|source |pip |make |spec27 try \S+\s*(#|$)")
MODEL_PORT = "8028"


def without_ids_and_times(text):
    text = re.sub(r"\b[0-9a-f]{8}(-[0-9a-f-]{27})?\b", "ID", text)
    return re.sub(r"[\d,.]+ m?s\b", "TIME", text)


class Reader:
    def __init__(self, home, port):
        self.port = port
        self.printed = ""
        self.output = home / "output"
        env = {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        self.folder = home / "repository"
        shutil.copytree(ROOT / "examples", self.folder / "examples")
        self.shell = pexpect.spawn(
            "bash",
            ["--norc", "--noediting"],
            cwd=self.folder,
            env=env,
            echo=False,
            encoding="utf-8",
            timeout=150,
        )

    def type(self, command):
        """Run a command in the shell, and return its exit status and its output."""
        self.shell.sendline(f'{{ {command}\n}} >{self.output} 2>&1; echo "[status $? in $PWD]"')
        self.shell.expect(r"\[status (\d+) in (.*)\]")
        self.folder = Path(self.shell.match[2])
        printed = self.output.read_text()
        self.output.unlink()  # A command in the background keeps the old file.
        return int(self.shell.match[1]), printed

    def follow(self, language, code):
        code = code.replace(MODEL_PORT, str(self.port))
        name = re.match(r"# (\S+)\n", code)
        if language in ("sh", "text", "diff"):
            getattr(self, language)(code)
        elif name:
            self.save(name[1], code)
        elif language == "python":
            self.save("example.py", code)
            self.sh("python example.py")
        else:
            written = (self.folder / "agent.spec27.yaml").read_text()
            assert yaml.safe_load(written) == yaml.safe_load(code)

    def save(self, name, code):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(code)

    def sh(self, code):
        self.printed = ""
        for command in code.splitlines():
            if SKIPPED_COMMAND.match(command):
                continue
            status, printed = self.type(command)
            comment = re.search(r"# .*Exits with (\d)", command)
            assert status == (int(comment[1]) if comment else 0), (command, printed)
            self.printed += printed
            if command.endswith("&"):
                eventually(lambda: is_listening(self.port))

    def text(self, code):
        parts = re.split(r"\n?\s*…\n?", without_ids_and_times(code.strip()))
        pattern = ".*".join(map(re.escape, parts))
        printed = without_ids_and_times(self.printed.strip())
        assert re.fullmatch(pattern, printed, re.S), self.printed

    def diff(self, code):
        heading, *lines = code.splitlines()
        path = self.folder / heading.removeprefix("--- ")
        before = "\n".join(line[1:] for line in lines if line[0] in " -")
        after = "\n".join(line[1:] for line in lines if line[0] in " +")
        assert path.read_text().count(before) == 1
        path.write_text(path.read_text().replace(before, after))


@pytest.fixture
def reader(tmp_path):
    with reserved_port() as port:
        reader = Reader(tmp_path, port)
        with reader.shell:  # Closing the terminal also ends the shell's background jobs.
            yield reader


def follow(reader, page):
    for language, code in FENCED_BLOCK.findall((ROOT / page).read_text()):
        reader.follow(language, code)


@pytest.mark.parametrize("page", ["README.md", "examples/shop/README.md"])
def test_a_readme_shows_what_really_happens(reader, page):
    follow(reader, page)


def test_the_tutorial_leads_to_a_gate_that_catches_the_bug(reader):
    follow(reader, "docs/tutorial.md")

    workflow = yaml.safe_load((reader.folder / ".github/workflows/evals.yml").read_text())
    gate = "GITHUB_STEP_SUMMARY=job.md; " + workflow["jobs"]["gate"]["steps"][-1]["run"]
    assert reader.type(gate)[0] == 1
    reader.type("sed -i 's/quote(current_order)/quote(order)/' agent.py")
    assert reader.type(gate)[0] == 0
    assert "The gate passed." in (reader.folder / "job.md").read_text()


def test_the_architecture_page_adds_a_check_a_user_and_an_option_that_work(reader):
    shutil.copytree(ROOT / "spec27_host", reader.folder / "spec27_host")
    follow(reader, "docs/architecture.md")

    reader.type("sed -i 's/min_length: 10/min_length: 100/' zone.spec27.yaml")
    assert reader.type("python -m spec27_host run zone.spec27.yaml")[0] == 1
