"""Agents in ordinary projects. Each loads, or gives one hint that works when it is followed."""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest

from spec27_host import Agent, BlockingHost, Ceiling, ConfigError
from support import ECHO, OBEDIENT, ROOT, converse, needs_node, replies, spec27, verdicts

SAYS_X = "def process(input): return X\n"
needs_typescript = pytest.mark.usefixtures("_node_that_runs_typescript")


@pytest.fixture
def _node_that_runs_typescript(monkeypatch):
    """The Node on the PATH, or else the one that `.ci/run` installs."""
    for node in filter(None, map(shutil.which, ["node", ROOT / "build/node/bin/node"])):
        if subprocess.check_output([node, "-p", "!!process.features.typescript"]) == b"true\n":
            monkeypatch.setenv("PATH", f"{os.path.dirname(node)}:{os.environ['PATH']}")
            return
    pytest.skip("Node runs TypeScript from 22.18.")


@pytest.fixture
def project(write):
    """Write these files, and return the path of the first."""

    def project(files):
        paths = [write(content, name) for name, content in files.items()]
        return paths[0]

    return project


def after_following_the_hint(host, path, **options):
    """The reply, once the flags at the end of the error's hint have been added."""
    failed = converse(host, path, **options)
    if "files" not in failed.isolation:
        pytest.skip("This machine cannot restrict files.")
    words = shlex.split(re.split("[Aa]dd:? ", failed.error.hint)[1].partition(" to read it")[0])
    for flag, value in zip(words[::2], words[1::2], strict=True):
        if flag == "--env":
            options["env"] = dict([value.split("=", 1)])
        else:
            options[flag[2:].replace("-", "_")] = value
    return replies(host, path, **options)


@pytest.mark.parametrize(
    "files",
    [
        {
            "evals/a.py": "import os, sys\n"
            "sys.path.insert(0, os.path.dirname(__file__) + '/../src')\n"
            "from core import X\n" + SAYS_X,
            "src/core.py": "X = 'ok'",
        },
        {
            "evals/a.py": "import sys; sys.path.append('../lib')\nfrom core import X\n" + SAYS_X,
            "lib/core/__init__.py": "X = 'ok'",
        },
        {"app/agents/chat.py": "from ..config import X\n" + SAYS_X, "app/config.py": "X = 'ok'"},
        {
            "my shop/app/agents/chat.py": "from ..config import X\n" + SAYS_X,
            "my shop/app/config.py": "X = 'ok'",
            "my shop/app/__init__.py": "",
            "my shop/app/agents/__init__.py": "",
        },
        {"app/agents/chat.py": "from app.config import X\n" + SAYS_X, "app/config.py": "X = 'ok'"},
        {"bot/chat.py": "from .config import X\n" + SAYS_X, "bot/config.py": "X = 'ok'"},
    ],
    ids=["src", "lib", "relative", "packages", "absolute", "no-init"],
)
def test_the_hint_for_an_import_from_the_project(host, project, files):
    assert after_following_the_hint(host, project(files)) == ["ok"]


def test_the_hint_for_packages_that_link_into_uvs_cache(host, write, venv, tmp_path):
    for name, source in (("one", "from two import X"), ("two", "X = 'ok'")):
        (cached := tmp_path / f"uv/archive-v0/{name}/{name}.py").parent.mkdir(parents=True)
        cached.write_text(source)
        (venv / f"{name}.py").symlink_to(cached)
    assert after_following_the_hint(host, write("from one import X\n" + SAYS_X)) == ["ok"]


@pytest.mark.parametrize("is_allowed", [False, True])
def test_the_hint_for_a_file_in_the_real_home(host, write, tmp_path, monkeypatch, is_allowed):
    (cache := tmp_path / "home/.cache").mkdir(parents=True)
    (cache / "model.txt").write_text("ok")
    monkeypatch.setenv("HOME", str(cache.parent))
    agent = write("import os\nX = open(os.path.expanduser('~/.cache/model.txt')).read()\n" + SAYS_X)
    allowed = [cache] if is_allowed else []
    assert after_following_the_hint(host, agent, allow_read=allowed) == ["ok"]


def test_the_hint_for_a_program_on_the_authors_path(host, write, tmp_path, monkeypatch):
    (program := tmp_path / "my bin/helper").parent.mkdir()
    program.write_text("#!/bin/sh\nprintf ok")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    agent = write("import subprocess\nX = subprocess.check_output('helper', text=True)\n" + SAYS_X)
    assert after_following_the_hint(host, agent) == ["ok"]


def test_the_hint_for_a_server_in_a_sibling_folder(host, project):
    start = "subprocess.check_output([sys.executable, os.path.dirname(__file__) + '/../mcp/s.py'])"
    files = {
        "bot/a.py": f"import os, subprocess, sys\nX = {start}.decode()\n" + SAYS_X,
        "mcp/s.py": "import tools",
        "mcp/tools.py": "print(end='ok')",
    }
    assert after_following_the_hint(host, project(files)) == ["ok"]


@needs_node
@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.mjs", "import x from '@acme/core'; export default () => x"),
        ("a.cjs", "const x = require('@acme/core'); module.exports = () => x"),
    ],
)
@pytest.mark.slow
def test_the_hint_for_an_npm_workspace(host, project, name, source):
    agent = project(
        {
            f"packages/bot/{name}": source,
            "packages/core/package.json": '{"name": "@acme/core", "main": "main.js"}',
            "packages/core/main.js": "module.exports = 'ok'",
        }
    )
    (scope := agent.parents[2] / "node_modules/@acme").mkdir(parents=True)
    (scope / "core").symlink_to("../../packages/core")
    assert after_following_the_hint(host, agent) == ["ok"]


@needs_typescript
@pytest.mark.parametrize("package", ["{}", '{"type": "module"}', '{"type": "commonjs"}'])
@pytest.mark.slow
def test_typescript_as_it_is_written_for_a_bundler(host, project, package):
    files = {
        "a.ts": "import { a } from './tools'; import { b } from './more'; "
        "import { c } from './c.js'"
        "\nexport default (input: string) => a + b + c",
        "b.ts": "const x: string = 'ok'; export default () => x",
        "tools.ts": "export const a: string = 'a'; const unused = () => spec27.reportToolCall('t')",
        "more/index.ts": "export const b = 'b'",
        "c.ts": "export const c = 'c'",
        "package.json": package,
    }
    transcript = converse(host, agent := project(files))
    assert (transcript.turns[0].reply, transcript.reports_tools) == ("abc", True)
    assert replies(host, agent.with_name("b.ts")) == ["ok"]


PACKAGE = {
    "src/supportbot/chat.py": """
        from supportbot import tools
        heard = []
        def answer(text):
            heard.append(text)
            return f"{__name__} {tools.count()}"
        class Bot:
            def reply(self, text): return "method"
        bot = Bot()
    """,
    "src/supportbot/tools.py": "def count():\n    from . import chat\n    return len(chat.heard)",
    "src/supportbot/types.py": "raise SystemExit('This is not the standard module.')",
    "src/supportbot/__init__.py": "",
}


@pytest.mark.parametrize("no_preload", [False, True])
@pytest.mark.parametrize(
    ("name", "root"),
    [
        ("supportbot.chat:answer", "src"),
        ("supportbot.chat:answer", "."),
        ("supportbot.chat:answer", None),
        ("src/supportbot/chat.py:answer", "."),
    ],
)
@pytest.mark.slow
def test_a_function_in_a_package_is_loaded_once(host, project, monkeypatch, name, root, no_preload):
    monkeypatch.chdir(project(PACKAGE).parents[2])
    agent = Agent(name, root=root, no_preload=no_preload)
    assert replies(host, agent, "a", "b") == ["supportbot.chat 1", "supportbot.chat 2"]


def test_a_method_and_a_function_that_is_not_there(host, project):
    root = project(PACKAGE).parents[1]
    assert replies(host, "supportbot.chat:bot.reply", root=root) == ["method"]
    message = converse(host, "supportbot.chat:anser", root=root).error.message
    assert message == "chat.py has no function named anser. It has answer."


@needs_node
def test_a_named_javascript_export(host, write):
    path = write(
        "export const bot = { x: 'ok', answer() { return this.x } }; export function f() {}",
        "a.mjs",
    )
    assert replies(host, f"{path}:bot.answer") == ["ok"]
    assert "It exports f." in converse(host, f"{path}:answer").error.message


def test_a_file_with_a_colon_in_its_name_is_still_a_file(host, write):
    assert replies(host, write(ECHO, "a.py:b.py")) == ["hi"]


def test_bad_names_and_roots(write, monkeypatch):
    monkeypatch.chdir(write(ECHO, "bot/a.py").parents[1])
    write("", "other/b.txt")
    for name, options, words in (
        ("bot/a.py", {"root": "other"}, "is not under --root"),
        ("bot/a.py", {"root": "absent"}, "is not a folder"),
        ("bot/a.py", {"function": "a b"}, "must be a name"),
        ("shop.chat:answer", {}, "A module's name starts at --root"),
        ("bot/aa.py:answer", {}, "Did you mean a.py"),
    ):
        with pytest.raises(ConfigError, match=words):
            Agent(name, **options)


def test_a_ceiling_limits_the_root(write):
    path = write(ECHO, "bot/a.py")
    agent = Agent(path, root=path.parents[1])
    with BlockingHost(ceiling=Ceiling()) as host, pytest.raises(ConfigError, match="--root"):
        replies(host, agent)
    with BlockingHost(ceiling=Ceiling(allow_read=[path.parents[1]])) as host:
        assert replies(host, agent) == ["hi"]


def test_a_spec_names_a_module_and_another_file_does_not_inherit_its_function(run, project, write):
    project(PACKAGE)
    spec = 'agent: {path: "supportbot.chat:answer", root: src}\ncases: [{turns: [hi]}]'
    for agent, reply in ((None, "supportbot.chat 1"), (ECHO, "hi")):
        (found,) = run(spec, agent)["conversations"]
        assert found["turns"][0]["reply"] == reply


@pytest.mark.slow
def test_the_commands_and_an_edit_under_the_root(write):
    folder = write("import os\nfrom core import X\n" + OBEDIENT, "evals/a.py").parents[1]
    write("X = 1", "src/core.py")
    write("facts", "data/facts.txt")
    said = spec27(
        "try", "evals/a.py", "--root", ".", "-m", "open('data/facts.txt').read()", cwd=folder
    )
    assert said.returncode == 0 and "agent> facts" in said.stdout
    spec = {"agent": {"path": "a.py", "root": ".."}, "never": {"tool_called": "t"}}
    write(json.dumps(spec | {"cases": [{"turns": ["X"]}]}), "evals/s.json")
    assert verdicts(json.loads(spec27("run", "evals/s.json", "--json", cwd=folder).stdout)) == [
        "unscored"
    ]
    write("X = 2", "src/core.py")
    resumed = json.loads(spec27("resume", "last", "--json", cwd=folder).stdout)
    assert resumed["conversations"][0]["turns"][0]["reply"] == "2" and resumed["notes"]
