"""Run the examples in the README and the docs, each page's in order and in a folder of its own."""

import json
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

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# `.ci/run` does the installing, and Ray may run only in the cluster tests' namespaces.
ELSEWHERE = re.compile(r"pip |make |ray |export |spec27 .*--ray")
QUIET = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S)


def judging(request):
    count = len(re.findall(r"^\d+\. ", request["messages"][0]["content"], re.M))
    return verdict(*[True] * count) if count else {"reason": "So.", "met": True}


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
        if re.search(r"^(def )?process\b", code, re.M):
            assert all(replies(self.host, self.write(code), "a", "b", env=self.model.env))
        elif "checks.py" in code:
            self.write(code, "checks.py")
            turn = {"say": "hi", "expect": {"python": "checks.py:is_brief"}}
            self.yaml(json.dumps({"cases": [{"turns": [turn], "checks": "checks.py:asks_first"}]}))
        else:
            runner = ["-m", "pytest"] * ("def test_" in code)
            subprocess.run([sys.executable, *runner, self.write(code, "test_it.py")], check=True)

    def js(self, code):
        assert all(replies(self.host, self.write(code, "agent.js"), "a", "b"))

    def yaml(self, code):
        name = re.match(r"# (\S+)\n|", code)[1] or "spec.yaml"
        self.write(code, name)
        self.call("run", name, "--agent=my_agent.py", "--model=m", "--skip-human")

    def call(self, *words):
        done = spec27(*words)
        assert done.returncode in (0, 1) and "\nerror:" not in f"\n{done.stderr}", (
            words,
            done.stderr,
        )
        return done.stdout

    def sh(self, code):
        for line in code.replace("\\\n", "").splitlines():
            words = shlex.split(line.replace("8027", self.port), comments=True)
            if not words or ELSEWHERE.match(line):
                continue
            if words[0] == "curl":
                done = subprocess.run(line.replace("8027", self.port), shell=True, **QUIET)
                assert b'"turns":[]' in done.stdout
            elif words[1] == "serve":
                self.start(*words[1:], "--port", self.port, "--isolation=auto", until=b"Serving")
            elif "shop.spec27.yaml" in words:  # Running it would call the live service.
                self.call("validate", *words[2:])
            else:
                self.call(*self.filled(words[1:]))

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
            self.call("run", "both.yaml", "--agent=old.py", "--agent=new.py")
        if words[:2] == ["review", "add"]:
            values["ID"] = self.call("review", "queue").split()[0]
        if "TASK" in words:
            values["TASK"] = self.call("arena", "tasks").split()[0]
        for _ in range(2 * (words[0] == "compare")):
            self.call("run", "both.yaml", "--agent=old.py", "--agent=new.py")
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
