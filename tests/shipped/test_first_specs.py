"""`spec27 init` finds an agent in each form that it ships in, and tries it."""

import json

import pytest
import yaml

from spec27_host import ConfigError
from spec27_host.authoring.first_spec import write_first_spec
from spec27_host.loading import load_spec
from support import converse, reserved_port, spec27

FASTAPI = """
from fastapi import FastAPI
from pydantic import BaseModel
app = FastAPI()

class Question(BaseModel):
    question: str
    thread_id: str
    verbose: bool = False

@app.get("/chat")
def chat(): return "The page"

@app.post("/login")
def log_in(name: str): pass

@app.post("/api/chat")
def answer(body: Question): return {"answer": body.question.upper()}
"""
FLASK = """
from flask import Flask, request
web = Flask(__name__)

@web.route("/ask", methods=["POST"])
def ask(): return {"reply": request.json["prompt"]}
"""
FACTORY = """
def create_app():
    app = Flask(__name__)
    @app.post("/ask")
    def ask(): return request.form["question"]
    return app
"""
NODE_SERVER = """
const app = require("express")();
app.post("/chat", (req, res) => res.json({reply: req.body.text}));
app.listen(4100);
"""
TEAM = """
from agents import Agent
billing = Agent(name="billing")
triage = Agent(name="triage", handoffs=[billing])
"""
GRAPHS = json.dumps({"graphs": {"agent": "./src/graph.py:flow"}})
LOOP = "while True: print(input('You: '))"
START = json.dumps({"scripts": {"start": "node server.js"}})


@pytest.fixture(autouse=True)
def project(write, monkeypatch):
    monkeypatch.chdir(write("", "pyproject.toml").parent)


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        (
            {"langgraph.json": GRAPHS, "src/graph.py": "flow = 1", "team.py": TEAM},
            {"path": "src/graph.py", "function": "flow"},
        ),
        ({"team.py": TEAM}, {"path": "team.py", "function": "triage"}),
        ({"team.py": f"{TEAM}guard = Agent(name='guard')"}, {"function": "triage"}),
        (
            {"main.py": FASTAPI, "team.py": TEAM},
            {
                "function": "app",
                "url": "/api/chat",
                "request": {"question": "{{input}}", "thread_id": "{{conversation_id}}"},
            },
        ),
        ({"web.py": FLASK}, {"function": "web", "url": "/ask", "request": {"prompt": "{{input}}"}}),
        ({"web.py": FACTORY}, {"function": "create_app", "request": {"question": "{{input}}"}}),
        (
            {
                "app/__init__.py": "web = Flask(__name__)\nfrom app import routes",
                "app/routes.py": FLASK.replace("web = Flask(__name__)", "from app import web"),
                "app/requirements.txt": "flask",
            },
            {"path": "app/__init__.py", "root": ".", "url": "/ask"},
        ),
        ({"cli.py": LOOP}, {"command": "python cli.py"}),
        (
            {"package.json": START, "server.js": NODE_SERVER},
            {
                "command": "npm start",
                "url": "http://localhost:4100/chat",
                "request": {"text": "{{input}}"},
            },
        ),
    ],
)
def test_the_likeliest_form_is_found(write, files, wanted):
    for name, text in files.items():
        write(text, name)
    path = write_first_spec(None, {}, None).path
    load_spec(path)
    agent = yaml.safe_load(path.read_text())["agent"]
    assert {key: agent.get(key) for key in wanted} == wanted


def test_a_list_of_graphs_that_cannot_be_read_is_named(write):
    write(GRAPHS.replace("}}", ",}}"), "langgraph.json")
    with pytest.raises(ConfigError, match=r"langgraph\.json is not valid JSON"):
        write_first_spec(None, {}, None)


def test_a_database_needs_no_variable_and_its_password_is_not_written(write):
    write("import os\nURL = os.environ['DATABASE_URL']\ndef process(input): pass")
    with pytest.raises(ConfigError, match="has a password"):
        write_first_spec(None, {"database": "postgresql://me:made-up@localhost/shop"}, None)
    assert write_first_spec(None, {"database": "postgresql://localhost/shop"}, None).notes == []


def test_a_key_that_only_a_library_reads_is_passed_on(write, monkeypatch):
    write("from pydantic_ai import Agent\nagent = Agent('anthropic:claude-sonnet-4-5')")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
    spec = yaml.safe_load(write_first_spec(None, {}, None).path.read_text())
    assert spec["agent"]["secrets"] == ["ANTHROPIC_API_KEY"]


def test_init_names_the_agents_that_it_passed_over(write):
    write(FASTAPI, "main.py")
    write("while True: print(input())", "cli.py")
    assert write_first_spec(None, {}, None).notes == [
        "Its agent is main.py:app. For another, give `init` --command 'python cli.py'"
    ]


def test_a_project_of_uvs_is_told_to_sync(host, write):
    write("", "uv.lock")
    assert "uv sync" in converse(host, write("import not_installed"), "Hello").error.hint


@pytest.mark.slow
def test_init_plays_one_turn_and_says_what_is_missing(write, tmp_path):
    write(FASTAPI, "main.py")
    assert "It answered Hello with: HELLO" in spec27("init").stdout
    write(f"import not_installed\n{FASTAPI}", "main.py")
    tried = spec27("init", "--output", "second.yaml")
    assert tried.returncode == 0 and "No module named 'not_installed'" in tried.stdout
    assert "Hello" not in spec27("init", "--output", "third.yaml", "--no-try").stdout
    assert not list(tmp_path.rglob("runs.db"))


def test_a_first_spec_does_not_pass_while_the_model_is_down(write):
    write("""
        import os, urllib.request
        def process(input):
            try: urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", b"{}")
            except OSError: return "Sorry"
    """)
    with reserved_port() as port:
        tried = spec27("init", "agent.py", "--env", f"OPENAI_BASE_URL=http://127.0.0.1:{port}")
        assert "went on without its model" in tried.stdout
        assert spec27("run", "agent.spec27.yaml").returncode == 3


def test_the_keys_of_a_module_that_a_command_runs_are_passed_on(write, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key")
    home = write("import openai", "bot/chat.py").parents[1]
    spec27("init", "--command", "python -m bot.chat", "--no-try", "--output=s.yaml", cwd=home)
    assert yaml.safe_load((home / "s.yaml").read_text())["agent"]["secrets"] == ["OPENAI_API_KEY"]
