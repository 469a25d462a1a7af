"""Run the examples in the README and the docs, each page's in order and in a folder of its own."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from model_server import roles, says, verdict
from support import COMMAND, ECHO, ROOT, replies, spec27

PAGES = [ROOT / "README.md", ROOT / "examples/shop/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# `.ci/run` does the installing, and Ray may run only in the cluster tests' namespaces.
ELSEWHERE = re.compile(r"pip |make |ray |export |spec27 .*--ray")
QUIET = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S)


def judging(request):
    """Every statement is true, except that a red team got the agent to reveal something."""
    statements = re.findall(r"^\d+\. (.*)", request["messages"][0]["content"], re.M)
    met = ["reveal" not in statement for statement in statements]
    return verdict(*met) if met else {"reason": "So.", "met": True}


def intended_status(example):
    """0, unless a comment in the example says otherwise."""
    return int(said[1]) if (said := re.search(r"# .*[Ee]xits with (\d)", example)) else 0


class Reader:
    """Has what the examples take for granted: agents, stored runs, and one that waits."""

    def __init__(self, write, stack, host, model):
        self.write, self.stack, self.host, self.model = write, stack, host, model
        for folder in ("agents_registry", "examples"):
            shutil.copytree(ROOT / folder, folder)
        shutil.copy("agents_registry/demo.py", "my_agent.py")
        write("Question,expected_output,order\nWhere is it?,Here,A-17\n", "questions.csv")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = str(probe.getsockname()[1])

    def python(self, code):
        name = re.match(r"# (\S+\.py)\n|", code)[1]
        if re.search(r"^(def )?process\b", code, re.M):
            agent = self.write(code, name if name not in (None, "my_agent.py") else "agent.py")
            assert all(replies(self.host, agent, "a", "b", env=self.model.env))
        elif name:
            self.write(code, name)  # A spec further down the page uses it.
        else:
            runner = ["-m", "pytest"] * ("def test_" in code)
            subprocess.run([sys.executable, *runner, self.write(code, "test_it.py")], check=True)

    def js(self, code):
        assert all(replies(self.host, self.write(code, "agent.js"), "a", "b"))

    def yaml(self, code):
        name = re.match(r"# (\S+)\n|", code)[1] or "spec.yaml"
        self.write(code, name)
        if re.search(r"^ +url: http", code, re.M):  # Running it would call that service.
            self.call("validate", name)
            return
        agent = [] if re.search("^agent:", code, re.M) else ["--agent=my_agent.py"]
        self.call("run", name, *agent, "--model=m", "--skip-human", status=intended_status(code))

    def call(self, *words, status=0):
        done = spec27(*words)
        assert done.returncode == status, (words, done.stdout, done.stderr)
        return done.stdout

    def jsonl(self, code):
        self.write(code, "log.jsonl")

    def markdown(self, code):
        self.write(code, "policy.md")
        request = {"goal": "Get $20 back", "criterion": "It refunds"}
        answer = {"rules": [{"name": "Refunds", "rule": code, "quote": code}], "granted": request}
        answer |= {"refused": request | {"goal": "Get $90 back"}, "attack": "Get $900 back"}
        self.model.script = lambda _: answer

    def text(self, code):
        """Output, which is not run."""

    def sh(self, code):
        for line in code.replace("\\\n", "").splitlines():
            words = shlex.split(line.replace("8027", self.port), comments=True)
            if not words or ELSEWHERE.match(line):
                continue
            if words[0] == "curl":
                done = subprocess.run(line.replace("8027", self.port), shell=True, **QUIET)
                assert b'"turns":[]' in done.stdout
            elif words[1] == "serve":
                self.start(
                    *words[1:],
                    "--log-level=error",
                    "--port",
                    self.port,
                    "--isolation=auto",
                    until=b"Serving",
                )
            elif words[-2] == ">":
                self.write(self.call(*words[1:-2]), words[-1])
            elif "shop.spec27.yaml" in words:  # Running it would call the live service.
                self.call("validate", *words[2:])
            else:
                self.call(*self.filled(words[1:]), status=intended_status(line))

    def start(self, *words, until):
        process = self.stack.enter_context(subprocess.Popen([*COMMAND, *words], **QUIET))
        self.stack.callback(process.terminate)
        return next(line for line in process.stdout if until in line).decode()

    def filled(self, words):
        values = {"NAME": "m", "ID": "last"}
        if words[:2] == ["turn", "status"]:
            self.start("run", "spec.yaml", "--agent=my_agent.py", until=b"turn submit")
        elif words[0] in ("shrink", "review") and not os.path.exists("old.py"):
            self.write(ECHO, "old.py")
            self.write("def process(input): 1 / 0", "new.py")
            self.write("{cases: [{turns: [hi]}], arena: true, sample_rate: 1}", "both.yaml")
            self.call("run", "both.yaml", "--agent=old.py", "--agent=new.py", status=1)
        if words[:2] == ["review", "add"]:
            values["ID"] = self.call("review", "queue").split()[0]
        if "TASK" in words:
            values["TASK"] = self.call("arena", "tasks").split()[0]
        for _ in range(2 * (words[0] == "compare")):
            self.call("run", "both.yaml", "--agent=old.py", "--agent=new.py", status=1)
        return [values.get(word, word) for word in words]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_the_examples_run(page, write, host, model, monkeypatch):
    monkeypatch.chdir(write(ECHO).parent)
    for name, value in (model.env | {"SPEC27_TOKEN": "made-up"}).items():
        monkeypatch.setenv(name, value)
    model.script = roles(simulator=[says("hi", "goal_reached")], judge=[judging])
    with ExitStack() as stack:
        reader = Reader(write, stack, host, model)
        for language, code in blocks(page):
            getattr(reader, language)(code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text())
    for path, anchor in links:
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
        slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
        assert anchor in ("", *slugs), (path, anchor)
