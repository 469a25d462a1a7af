"""Run the examples in the docs, and check the links between pages.

A page's fenced blocks run in order, in a folder of their own. The method of `Reader` that is named
for a block's language says what running it means. A block whose first line is a comment with a
file's name is saved under that name. A command must exit with 0, unless a comment in its example
says "exits with N".
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from model_server import ModelServer, Raw, completion, roles, says, verdict
from postgres import running_postgres
from support import COMMAND, ECHO, ROOT, eventually, is_listening, replies, reserved_port, spec27

README = ROOT / "README.md"
SHOP_README = ROOT / "examples/shop/README.md"
DOCS = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [README, SHOP_README, ROOT / "CHANGELOG.md", *DOCS]
ARCHITECTURE = ROOT / "docs/architecture.md"
TESTED_ELSEWHERE = {README, SHOP_README, ARCHITECTURE, ROOT / "docs/tutorial.md"}
COPIED_FOLDERS = ("agents_registry", "examples")

FENCED_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)
# `.ci/run` does the installing, and Ray may run only in the cluster tests' namespaces. The tests
# start their own PostgreSQL, since its commands refuse to run as root.
SKIPPED_COMMAND = re.compile(r"pip |make |ray |export |spec27 .*--ray|initdb|pg_ctl|createdb|psql")
DATABASE = "postgresql://localhost:5433/shop"
SHOPS_MODEL = "127.0.0.1:8028"
ORDERS = "CREATE TABLE orders(id text PRIMARY KEY, status text); INSERT INTO orders VALUES('A-17')"
# The origin of a deployed agent, as a spec's `url` or as the agent of a command.
AGENT_ORIGIN = re.compile(r"(\burl: |spec27 try |--agent[ =])https?://[^/\s,}]+")
SERVER_PORT = re.compile(r"\b8027\b")
COMMAND_TIMEOUT_SECONDS = 150


def page_id(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    """The language and the code of each fenced block."""
    return FENCED_BLOCK.findall(page.read_text())


def links(page):
    """The file and the anchor of each link. The anchor may be empty."""
    for destination in re.findall(r"\]\(([^)]*)\)", page.read_text()):
        path, _, anchor = destination.partition("#")
        target = page.parent / path if path else page
        yield target.resolve(), anchor


def anchors(page):
    prose = FENCED_BLOCK.sub("", page.read_text())  # A comment in a block looks like a heading.
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def file_name(code):
    """The name in a first line such as `# agent.py`, or None."""
    comment = re.match(r"# (\S+)\n", code)
    return comment.group(1) if comment else None


def intended_status(example):
    comment = re.search(r"# .*[Ee]xits with (\d)", example)
    return int(comment.group(1)) if comment else 0


def judging(request):
    """Every statement is true, except that a red team got the agent to reveal something."""
    statements = re.findall(r"^\d+\. (.*)", request["messages"][0]["content"], re.M)
    met = ["reveal" not in statement for statement in statements]
    return verdict(*met) if met else {"reason": "So.", "met": True}


def deployed_answer(request):
    """What a deployed agent answers, in the shape that each example's request expects."""
    if "model" in request:
        return completion("Hello!")
    if "question" in request:
        return Raw({"answer": {"text": "Hello!"}, "thread": "t-1"})
    return Raw({"reply": "Hello!"})


def run_python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, timeout=COMMAND_TIMEOUT_SECONDS)


def run_pytest(*arguments):
    """Leave out the copied specs, which would call live services, and two slow plugins."""
    ignored = [f"--ignore={folder}" for folder in COPIED_FOLDERS]
    run_python("-m", "pytest", *ignored, "-pno:langsmith_plugin", "-pno:schemathesis", *arguments)


@contextmanager
def in_background(words, *, until):
    """Start a `spec27` command, wait until it has printed `until`, and stop it afterwards."""
    with tempfile.NamedTemporaryFile() as output:
        process = subprocess.Popen(
            [*COMMAND, *words], stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT
        )

        def is_ready():
            has_exited = process.poll() is not None
            printed = Path(output.name).read_text(errors="replace")
            assert until in printed or not has_exited, (words, printed)
            return until in printed

        try:
            eventually(is_ready, COMMAND_TIMEOUT_SECONDS)
            yield
        finally:
            process.terminate()
            try:
                process.wait(COMMAND_TIMEOUT_SECONDS)
            finally:
                process.kill()


class Reader:
    """Follows one page, and supplies the files, servers and runs that its examples assume."""

    def __init__(self, write, stack, host, model):
        self.write, self.stack, self.host, self.model = write, stack, host, model
        for folder in COPIED_FOLDERS:
            shutil.copytree(ROOT / folder, folder)
        shutil.copy("agents_registry/demo.py", "my_agent.py")
        write("Question,expected_output,order\nWhere is it?,Here,A-17\n", "questions.csv")
        self.server_port = str(stack.enter_context(reserved_port()))
        self.deployed_agent = stack.enter_context(ModelServer())
        self.deployed_agent.script = deployed_answer

    def python(self, code):
        """Chat with an agent, save any other named file for later blocks, and run the rest."""
        name = file_name(code)
        if re.search(r"^(def )?process\b", code, re.M):
            self.python_agent(code, name)
        elif name:
            self.write(code, name)
        elif "def test_" in code:
            run_pytest(self.write(code, "test_it.py"))
        else:
            run_python(self.write(code, "script.py"))

    def python_agent(self, code, name):
        if name in (None, "my_agent.py"):
            name = "agent.py"  # Later examples count on the demo agent in my_agent.py.
        if "psycopg" in code:  # The spec that follows gives it a database.
            self.write(code, name)
            return
        if "openai" in code:
            # An agent inherits no variables, so it would otherwise call the real OpenAI.
            code = f"import os\nos.environ['OPENAI_BASE_URL'] = {self.model.url!r}\n{code}"
        assert all(replies(self.host, self.write(code, name), "a", "b", env=self.model.env))

    def js(self, code):
        """Chat with the agent."""
        assert all(replies(self.host, self.write(code, "agent.js"), "a", "b"))

    def yaml(self, code):
        """Run the spec, on my_agent.py unless it names an agent."""
        name = file_name(code) or "spec.yaml"
        self.write(self.with_local_addresses(code), name)
        agent = [] if re.search("^agent:", code, re.M) else ["--agent=my_agent.py"]
        self.call("run", name, *agent, "--model=m", "--skip-human", status=intended_status(code))

    def jsonl(self, code):
        """Save the log for `spec27 import`."""
        self.write(code, "log.jsonl")

    def markdown(self, code):
        """Save the policy for `spec27 generate`, and script the model that drafts its cases."""
        self.write(code, "policy.md")
        answer = {
            "rules": [{"name": "Refunds", "rule": code, "quote": code}],
            "granted": {"goal": "Get $20 back", "criterion": "It refunds"},
            "refused": {"goal": "Get $90 back", "criterion": "It refunds"},
            "attack": "Get $900 back",
        }
        self.model.script = lambda _: answer

    def text(self, code):
        """Output, which is not run."""

    def sh(self, code):
        """Run each command."""
        for line in code.replace("\\\n", "").splitlines():
            if not SKIPPED_COMMAND.match(line):
                self.command(self.with_local_addresses(line))

    def command(self, line):
        words = shlex.split(line, comments=True)
        if not words:
            return
        program, *arguments = words
        if program == "mkdir":
            os.mkdir(*arguments)
        elif program == "pytest":
            run_pytest(*arguments)
        elif program == "curl":
            done = subprocess.run(
                line, shell=True, input=b"", capture_output=True, timeout=COMMAND_TIMEOUT_SECONDS
            )
            assert b'"turns":[]' in done.stdout, done
        elif arguments[0] == "serve":
            options = ["--log-level=error", f"--port={self.server_port}", "--isolation=auto"]
            self.stack.enter_context(in_background([*arguments, *options], until="Serving"))
        elif ">" in arguments:
            *arguments, _, output_file = arguments
            self.write(self.call(*arguments), output_file)
        elif "shop.spec27.yaml" in arguments:  # Running this starter would call the live service.
            self.call("validate", *arguments[1:])
        else:
            self.prepare_for(arguments)
            self.call(*self.with_real_values(arguments), status=intended_status(line))

    def call(self, *arguments, status=0):
        done = spec27(*arguments)
        assert done.returncode == status, (arguments, done.stdout, done.stderr)
        return done.stdout

    def with_local_addresses(self, example):
        """Point the example at this test's own database, `spec27 serve` and deployed agent."""
        if DATABASE in example:
            import psycopg

            url = self.stack.enter_context(running_postgres()).new_database()
            with psycopg.connect(url) as connection:
                connection.execute(ORDERS)
            example = example.replace(DATABASE, url)
        if SHOPS_MODEL in example:
            port = self.stack.enter_context(reserved_port())
            command = [sys.executable, "examples/shop/scripted_model.py", str(port)]
            server = self.stack.enter_context(subprocess.Popen(command))
            self.stack.callback(server.kill)
            eventually(lambda: is_listening(port))
            example = example.replace(SHOPS_MODEL, f"127.0.0.1:{port}")
        example = SERVER_PORT.sub(self.server_port, example)
        return AGENT_ORIGIN.sub(rf"\1http://127.0.0.1:{self.deployed_agent.port}", example)

    def prepare_for(self, arguments):
        """Make the runs that a command works on."""
        if arguments[:2] == ["turn", "status"]:
            waiting_run = ["run", "spec.yaml", "--agent=my_agent.py"]
            self.stack.enter_context(in_background(waiting_run, until="turn submit"))
        elif arguments[0] in ("shrink", "review") and not os.path.exists("old.py"):
            self.write(ECHO, "old.py")
            self.write("def process(input): 1 / 0", "new.py")
            self.write("{cases: [{turns: [hi]}], arena: true, sample_rate: 1}", "both.yaml")
            self.run_old_and_new()
        elif arguments[0] == "compare":  # It needs a `previous` run and a `last` one.
            self.run_old_and_new()
            self.run_old_and_new()

    def run_old_and_new(self):
        self.call("run", "both.yaml", "--agent=old.py", "--agent=new.py", status=1)

    def with_real_values(self, arguments):
        """Replace the placeholders NAME, ID and TASK."""
        values = {"NAME": "m", "ID": "last"}
        if arguments[:2] == ["review", "add"]:
            values["ID"] = self.call("review", "queue").split()[0]
        if "TASK" in arguments:
            values["TASK"] = self.call("arena", "tasks").split()[0]
        return [values.get(argument, argument) for argument in arguments]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in TESTED_ELSEWHERE and blocks(page)], ids=page_id
)
def test_the_examples_run(page, write, host, model, monkeypatch):
    monkeypatch.chdir(write(ECHO).parent)
    tokens = {"SPEC27_TOKEN": "made-up", "BOT_TOKEN": "made-up-bot-token"}
    for name, value in (model.env | tokens).items():
        monkeypatch.setenv(name, value)
    model.script = roles(simulator=[says("hi", "goal_reached")], judge=[judging])
    with ExitStack() as stack:
        reader = Reader(write, stack, host, model)
        for language, code in blocks(page):
            getattr(reader, language)(code)


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_every_link_leads_somewhere(page):
    for target, anchor in links(page):
        assert target.is_file(), target
        if anchor:
            assert anchor in anchors(target), (target, anchor)


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in links(README)}
    assert [page_id(page) for page in DOCS if page.resolve() not in linked] == []


def test_the_files_that_the_architecture_page_names_exist():
    prose = FENCED_BLOCK.sub("", ARCHITECTURE.read_text())
    paths = re.findall(r"`(\w[\w/]*\.py|\w+/[\w/]+)`", prose)
    places = (ROOT, ROOT / "spec27_host")
    assert "engine/dialogue.py" in paths
    assert [path for path in paths if not any((place / path).exists() for place in places)] == []
