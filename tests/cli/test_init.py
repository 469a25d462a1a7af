"""`spec27 init` writes a spec that runs, for projects as people lay them out."""

import os
import sys
import venv

import pytest
import yaml

from spec27_host import ConfigError
from spec27_host.authoring import registry
from spec27_host.authoring.first_spec import write_first_spec
from spec27_host.loading import load_spec
from support import ECHO, as_json, needs_node, spec27, verdicts


@pytest.fixture(autouse=True)
def project(write, monkeypatch):
    monkeypatch.chdir(folder := write("", "README.md").parent)
    return folder


def init(name=None, output=None, **options):
    """The spec's `agent`, its whole text, and the notes."""
    spec = write_first_spec(name, options, output)
    text = spec.path.read_text()
    load_spec(spec.path)
    return yaml.safe_load(text)["agent"], text, spec.notes


@pytest.mark.slow
def test_a_package_with_settings_runs_after_init(write, project, monkeypatch):
    write("", "pyproject.toml")
    write("SHOP=Acme\nDB_PASSWORD=made-up-password\n", ".env")
    write("Hello from", "prompts/greeting.txt")
    write("", "src/bot/__init__.py")
    write("def test_answer(message): pass", "tests/test_bot.py")
    config = """
        import os
        SHOP, KEY, REGION = os.environ["SHOP"], os.environ["CRM_TOKEN"], os.getenv("REGION")
        DEBUG = os.environ.get("BOT_DEBUG")
    """
    write(config, "src/bot/config.py")
    chat = """
        from bot import helper
        from .config import KEY, REGION, SHOP
        def answer(message, loud=False):
            return f"{open('prompts/greeting.txt').read()} {SHOP} {REGION} {KEY} {helper.WORD}"
    """
    write(chat, "src/bot/chat.py")
    venv.create(project / "venv", symlinks=True)
    write("WORD = 'ok'", f"venv/lib/python3.{sys.version_info.minor}/site-packages/library.py")
    write("from library import WORD", "src/bot/helper.py")
    monkeypatch.setenv("CRM_TOKEN", "made-up-token")
    monkeypatch.setenv("REGION", "no")

    assert "Then: spec27 run chat.spec27.yaml" in spec27("init").stdout
    text = (project / "chat.spec27.yaml").read_text()
    assert "made-up" not in text and str(project) not in text and "BOT_DEBUG" in text
    monkeypatch.delenv("REGION")
    (conversation,) = as_json("run", "chat.spec27.yaml")["conversations"]
    assert conversation["turns"][0]["reply"] == "Hello from Acme no *** ok"

    again = spec27("init")
    assert again.returncode == 2 and "--output" in again.stderr
    assert (project / "chat.spec27.yaml").read_text() == text


def test_its_case_passes_an_answer_and_fails_silence(write, run, project):
    write(ECHO, "my bot.py")
    os.chdir(project)
    spec = write_first_spec(None, {}, None).path.absolute()
    assert verdicts(run(spec, None)) == ["passed"]
    write("def process(input): return ' '", "my bot.py")
    assert verdicts(run(spec, None)) == ["failed"]


def test_the_commented_case_is_valid_too(write, project):
    write(ECHO)
    _, text, _ = init()
    top, _, cases = text.partition("It needs --model NAME.\n")
    spec = load_spec(write(top + "\n" + cases.replace("  # ", "  "), "whole.yaml"))
    assert [case.name for case in spec.cases] == ["answers-a-greeting", "gets-help"]


def test_an_agent_in_doubt_is_asked_for(write):
    write("def format_reply(a, b): pass\ndef main(): pass", "tools.py")
    with pytest.raises(ConfigError, match="Nothing here looks like an agent"):
        init()
    write("def answer(q): pass\nasync def chat(q): pass", "bot.py")
    with pytest.raises(ConfigError, match=r"init bot.py:answer\n  spec27 init bot.py:chat"):
        init()
    with pytest.raises(ConfigError, match=r"init bot.py:answer"):
        init("bot.py")
    assert init("bot:chat")[0] == {"path": "bot.py", "function": "chat", "root": "."}
    write(ECHO, "evals/adapter.py")
    assert init()[0] == {"path": "evals/adapter.py", "root": "."}


def test_a_helper_named_process_and_a_route_are_not_taken_for_the_agent(write):
    write("def process(text): return text.strip()", "app/utils.py")
    write("def chat(request: ChatRequest): pass", "app/main.py")
    write("def generate_reply(message: str): pass", "app/service.py")
    with pytest.raises(ConfigError, match=r"2 things(?s:.*)service.py:generate_reply"):
        init()
    with pytest.raises(ConfigError, match="nothing named nope"):
        init("app/service.py:nope")


def test_a_file_with_no_agent_in_it_is_noted(write):
    write("def predict(text): pass")
    assert "--function" not in init("agent.py", function="predict")[1]
    assert "no function named process" in init("agent.py", "other.yaml")[2][0]


def test_what_is_needed_and_not_set_is_noted(write):
    write("""
        from os import environ
        from openai import OpenAI
        from pydantic_settings import BaseSettings, SettingsConfigDict
        class Settings(BaseSettings):
            model_config = SettingsConfigDict(env_prefix="shop_")
            api_key: str
            colour: str = "red"
        MODEL = environ["MODEL"]
        def process(input): return open(".index/facts.txt").read()
    """)
    write("", ".index/facts.txt")
    agent, text, notes = init()
    assert agent == {"path": "agent.py", "secrets": ["SHOP_API_KEY"]}
    assert notes[0] == "Set SHOP_API_KEY in your shell." and "needs MODEL" in notes[1]
    assert "OPENAI_API_KEY, OPENAI_BASE_URL, SHOP_COLOUR" in text
    assert "  # allow_read: [.index]\n" in text


@pytest.mark.parametrize(
    "value", ["no", "1.10", "a: b # c", "two\nlines", "{x}", "é \u2028 '\"", "~", "[a]", "0x1F "]
)
def test_a_value_is_written_exactly(write, monkeypatch, value):
    write("import os\nWORD = os.getenv('WORD')\n" + ECHO)
    monkeypatch.setenv("WORD", value)
    init()
    assert load_spec("agent.spec27.yaml").agents[0].options["env"] == {"WORD": value}


def test_no_key_is_ever_written(write, monkeypatch):
    write(
        "import os\nos.getenv('DB'), os.getenv('PIN_TOKEN'), os.getenv('ID'), os.getenv('TO')\n"
        + ECHO
    )
    values = {"DB": "postgres://me:made-up@db/shop", "PIN_TOKEN": "123", "ID": "sk-made-up-key"}
    values["TO"] = "http://127.0.0.1/services/T0/B0/xyz"
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    assert init()[0] == {"path": "agent.py", "secrets": ["DB", "ID", "PIN_TOKEN", "TO"]}
    with pytest.raises(ConfigError, match="--secret API_KEY"):
        init(output="other.yaml", env={"API_KEY": "made-up"})


def test_flags_are_kept_and_paths_start_at_the_spec(write, monkeypatch):
    write("import os\nos.getenv('A_KEY')\n" + ECHO)
    write("", "data/file")
    write("NOT A LINE", ".env")
    monkeypatch.setenv("A_KEY", "made-up")
    options = {"secrets": ["B_KEY"], "timeout": 5, "allow_write": ["data"]}
    agent, text, notes = init("agent.py", "evals/first.yaml", **options)
    expected = {"secrets": ["A_KEY", "B_KEY"], "timeout": 5, "allow_write": ["../data"]}
    assert agent == {"path": "../agent.py", **expected}
    assert "# env_file: ../.env" in text and "line 1" in notes[0]


def test_a_home_folder_is_never_the_root(write, project, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    write("", "requirements.txt")
    write(ECHO, "bots/agent.py")
    assert init()[0] == {"path": "bots/agent.py"}


@needs_node
def test_a_javascript_workspace(write, project, run, monkeypatch):
    write('{"workspaces": ["packages/*"]}', "package.json")
    write('{"type": "module"}', "packages/bot/package.json")
    write("export const { SHOP_NAME, SHOP_KEY = '' } = process.env;", "packages/core/index.mjs")
    source = "import { SHOP_NAME } from '../core/index.mjs';\n"
    write(
        source + "export async function respond(text) { return SHOP_NAME; }",
        "packages/bot/index.js",
    )
    monkeypatch.setenv("SHOP_NAME", "Acme")
    os.chdir(project / "packages/bot")
    agent, text, _ = init()
    assert agent["root"] == "../.." and agent["function"] == "respond" and "SHOP_KEY" in text
    (conversation,) = run(project / "packages/bot/bot.spec27.yaml", None)["conversations"]
    assert conversation["turns"][0]["reply"] == "Acme"


def test_a_url(run, model, project):
    os.chdir(project)
    assert init(model.url, model="bot")[0] == {"url": model.url, "model": "bot"}
    assert verdicts(run(project / "agent.spec27.yaml", None)) == ["passed"]


@pytest.mark.parametrize("name", ["openai-agents", "langgraph", "pydantic-ai", "mcp"])
def test_a_frameworks_own_variables_are_passed_on(project, monkeypatch, name):
    registry.copy(name, "bot.py")[1].unlink()
    for variable in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "MODEL"):
        monkeypatch.setenv(variable, "made-up")
    agent = init()[0]
    assert (agent["secrets"], [*agent["env"]]) == (["OPENAI_API_KEY"], ["MODEL", "OPENAI_BASE_URL"])
