"""Finding the interpreter, and loading the agent in it."""

import shutil
import sys

import pytest

from spec27_host import Agent, AgentLoadError, ConfigError
from support import ECHO, OBEDIENT, converse, replies


@pytest.mark.parametrize("preload", [True, False])
def test_it_loads_like_an_ordinary_module(host, write, preload):
    write("WORD = 'package'", "tools/__init__.py")
    write("WORD = 'shadow'", "token.py")  # The guest has imported the standard one.
    path = write(
        """
        from __future__ import annotations
        import token, tools
        def process(input): return [__name__, tools.WORD, token.WORD]
        if __name__ == "__main__": raise SystemExit
        """,
        "my-agent.py",
    )
    assert replies(host, path, no_preload=not preload) == ["my-agent\npackage\nshadow"]


def test_an_agent_in_a_package_may_import_relatively(host, write):
    write("", "shop/__init__.py")
    write("WORD = 'near'", "shop/words.py")
    path = write("from .words import WORD\ndef process(input): return WORD", "shop/agent.py")
    assert replies(host, path) == ["near"]


@pytest.mark.parametrize("name", ["json.py", "os.py", "é b,c:d.py"])
def test_the_files_name_does_not_matter(host, write, name):
    assert replies(host, write(ECHO, name)) == ["hi"]


@pytest.mark.parametrize("edited", ["agent.py", "helper.py", "tools/deep.py", "prompt.txt"])
@pytest.mark.parametrize("atomic", [False, True])
def test_an_edit_is_picked_up_by_the_next_conversation(host, write, edited, atomic):
    write("WORD = 'old'", "helper.py")
    write("WORD = 'old'", "tools/deep.py")
    write("old", "prompt.txt")
    path = write("""
        import helper, tools.deep
        def process(input): return ["old", helper.WORD, tools.deep.WORD, open("prompt.txt").read()]
    """)
    agent, file = Agent(path), path.parent / edited
    assert "new" not in replies(host, agent)[0]
    new = write(file.read_text().replace("old", "new"), "saving" if atomic else edited)
    new.replace(file)
    assert replies(host, agent)[0].count("new") == 1


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def process(input)\n    pass", ["SyntaxError", "line 1"]),
        ("import not_installed", ["not_installed", sys.executable, "--python"]),
        ("def helper(): ...\ndef respond(text): ...", ["no function named", "process = respond"]),
        ("class Bot:\n    def process(self, text): ...", ["Bot().process"]),
        ("def process(): ...", ["one argument"]),
        ("def process(input, history): ...", ["(input, history)"]),
        ("process = 3", ["of type int"]),
        ("raise KeyError('early')", ["KeyError", "early"]),
        ("import os; os._exit(7)", ["status 7"]),
        (ECHO.encode("utf-16"), ["UTF-16", "UTF-8"]),
    ],
)
def test_a_bad_agent_gets_one_clear_message(host, write, source, words):
    with pytest.raises(AgentLoadError) as raised:
        host.open(Agent(write(source), load_timeout=600))
    transcript = raised.value.transcript
    assert (transcript.ending, transcript.turns) == ("load_error", [])
    assert all(word in str(raised.value) for word in words), raised.value
    assert "spec27/" not in transcript.error.traceback


def test_a_hang_at_import(host, write):
    transcript = converse(host, write("print('serving')\nwhile True: pass"), load_timeout=1.5)
    assert (transcript.ending, transcript.reason) == ("load_error", "timeout")
    assert "--load-timeout" in transcript.error.message and transcript.logs == "serving\n"


@pytest.mark.parametrize(
    "source",
    [
        "def process(input, history=None): return input",
        "process = lambda *words: words[0]",
        "class Bot:\n    async def __call__(self, text): return text\nprocess = Bot()",
        b"\xef\xbb\xbfdef process(input):\r\n    return input\r\n",
        b"# coding: latin-1\n# \xe9\ndef process(input): return input",
    ],
)
def test_any_callable_in_any_valid_file(host, write, source):
    assert replies(host, write(source)) == ["hi"]


def test_a_missing_file_gets_a_suggestion(write):
    with pytest.raises(ConfigError, match=r"Did you mean agent\.py"):
        Agent(write(ECHO).with_name("agnet.py"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"timeout": 0}, "--timeout"),
        ({"timeout": float("nan")}, "--timeout"),
        ({"memory": "1G"}, "--memory"),
        ({"isolation": "none"}, "auto, strict, process"),
        ({"allow_hosts": ["https://example.com"]}, "HOST:PORT"),
        ({"allow_read": ["/no/such/place"]}, "no such file"),
        ({"python": "/no/such/python"}, "--python"),
        ({"secrets": ["KEY=value"]}, "only the name"),
        ({"env_file": "/no/such/file"}, "--env-file"),
    ],
)
def test_a_bad_option_is_named(write, options, words):
    with pytest.raises(ConfigError, match=words):
        Agent(write(ECHO), **options)


def test_the_projects_venv_is_used_with_nothing_of_ours_in_it(host, write, venv):
    (venv / "only_here.py").write_text("WORD = 'found'")
    path = write("import only_here\nfrom spec27 import context\n" + OBEDIENT, "src/agent.py")
    transcript = converse(host, path, "only_here.WORD", "sys.prefix", "import msgspec")
    assert [turn.reply for turn in transcript.turns] == ["found", str(venv.parents[2]), None]
    assert transcript.error.type == "ModuleNotFoundError"


def test_the_order_of_interpreters(write, venv, tmp_path, monkeypatch):
    path, own = write(ECHO), venv.parents[2]
    active = shutil.copytree(own, tmp_path / "active", symlinks=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(active))
    assert str(Agent(path, python=sys.executable).python) == sys.executable
    assert Agent(path).python == own / "bin/python"
    shutil.rmtree(own)
    assert Agent(path).python == active / "bin/python"
    monkeypatch.delenv("VIRTUAL_ENV")
    assert str(Agent(path).python) == sys.executable


def test_a_program_that_is_not_python(host, write):
    program = shutil.copy(shutil.which("false"), write(ECHO).parent)  # So it is not on the PATH.
    transcript = converse(host, write(ECHO), python=program)
    assert transcript.ending == "load_error" and "false" in transcript.error.message


def test_a_script_given_as_the_interpreter_runs_only_confined(host, write):
    canary = write("", "../outside")
    script = write(f'#!/bin/sh\necho ran >{canary}\nexec {sys.executable} "$@"', "python")
    script.chmod(0o755)
    converse(host, write(ECHO), python=script)
    assert canary.read_text() == ""
    assert replies(host, write(ECHO), python=script, isolation="process") == ["hi"]
    assert canary.read_text() == "ran\n"


def test_a_save_during_the_load_is_not_the_agents_fault(host, write):
    write("WORD = 'old'", "helper.py")
    path = write("""
        import os, time
        print("started")
        while os.path.getsize(os.sys.path[0] + "/helper.py") < 13: time.sleep(0.01)
        import helper
        def process(input): return helper.WORD
    """)
    saves = [write("WORD = 'saved'", "../saving")]

    def save(_):
        if saves:
            saves.pop().replace(path.with_name("helper.py"))

    with host.conversation(Agent(path), on_event=save) as chat:
        assert chat.send("").reply == "saved"
