"""Whatever the sandbox changes is in the transcript, with an option that allows it."""

import os
import shlex
import shutil
import socket

import pytest

from spec27_host import Agent
from support import OBEDIENT, OBEDIENT_JS, converse, needs_node, replies


def quietly(statement):
    """As a framework runs a tool: the error becomes an ordinary reply."""
    return f"try:\n  {statement}\n  outcome = 'done'\nexcept Exception:\n  outcome = 'no'\noutcome"


def options_in(hint):
    words, options = shlex.split(hint.rpartition("dd: ")[2]), {}
    for flag, value in zip(words[::2], words[1::2], strict=True):
        if flag == "--env":
            options["env"] = dict([value.split("=", 1)])
        else:
            options[flag[2:].replace("-", "_")] = [value]
    return options


def denied(transcript):
    return [(step.action, step.target) for step in transcript.denials]


@pytest.fixture
def follow(host, write):
    """Assert that one thing is denied though the agent says nothing, and that its hint works."""

    def follow(statement, action, target, **options):
        path = write(OBEDIENT)
        transcript = converse(host, path, "1", quietly(statement), "2", **options)
        assert [turn.reply for turn in transcript.turns] == ["1", "no", "2"]
        assert denied(transcript) == [(action, str(target))], statement
        (step,) = transcript.turns[1].steps
        assert (step.kind, step.source) == ("denied", "observed")
        again = converse(host, path, quietly(statement), **options | options_in(step.hint))
        assert (again.turns[0].reply, again.denials) == ("done", []), step.hint

    return follow


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("open('{}/file', 'a').close()", "file"),
        ("import sqlite3; sqlite3.connect('{}/new.db').execute('create table t (a)')", "new.db"),
        ("os.makedirs('{}/a/b')", "a"),
        pytest.param("os.remove('{}/file')", "file", marks=pytest.mark.slow),
        pytest.param("os.chmod('{}/file', 0o600)", "file", marks=pytest.mark.slow),
        pytest.param("os.symlink('x', '{}/link')", "link", marks=pytest.mark.slow),
        ("subprocess.run('cd {} && echo x > out', shell=True, check=True)", "out"),
    ],
)
def test_a_swallowed_write_is_recorded(follow, write, statement, name):
    outside = write("", "../out side/file").parent
    place = shlex.quote(str(outside)).replace("'", '"') if "cd" in statement else outside
    follow(statement.format(place), "write", outside / name)


def test_a_write_to_its_real_folder_is_recorded(follow, write):
    file = write("", "data/file")
    follow(f"open('{file}', 'w').close()", "write", file)


def test_a_refused_program_is_recorded(follow, write, monkeypatch):
    tool = write("", "../bin/lookup")
    shutil.copy("/bin/true", tool)
    follow(f"subprocess.run(['{tool}'])", "run", tool)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tool.parent}")
    follow("subprocess.run(['lookup'])", "run", "lookup")
    follow("import shutil; assert shutil.which('lookup')", "run", "lookup", trace_reads=True)


def test_a_refused_connection_is_recorded(host, write, listen, tmp_path_factory):
    _, port = listen()
    unix = listen(str(tmp_path_factory.mktemp("s") / "s"), socket.AF_UNIX)
    path, connect = write(OBEDIENT), quietly(f"socket.create_connection(('127.0.0.1', {port}))")
    transcript = converse(host, path, connect, connect, network="none")
    for turn in transcript.turns:
        (step,) = turn.steps
        assert (step.action, step.target) == ("connect", f"127.0.0.1:{port}")
    assert f"--allow-host {step.target}" in step.hint
    assert replies(host, path, connect, allow_hosts=[step.target]) == ["done"]
    local = converse(host, path, quietly(f"socket.socket(socket.AF_UNIX).connect('{unix}')"))
    assert (local.turns[0].reply, denied(local)) == ("no", [("connect", unix)])


@pytest.mark.parametrize("name", [".index", ".cache"])
def test_a_hidden_folder_is_reported_when_confined_and_visible_when_not(follow, host, write, name):
    index = write("facts", f"{name}/facts.txt").parent
    look = f"os.makedirs('{name}', exist_ok=True); assert os.listdir('{name}') == ['facts.txt']"
    follow(look, "read", index)
    assert replies(host, write(OBEDIENT), quietly(look), isolation="process") == ["done"]


def test_a_hidden_file_that_its_source_names_is_reported_even_if_it_only_asks(host, write):
    rules = write("strict", ".rules")
    path = write("import os\ndef process(_): return os.path.exists('.rules')")
    transcript = converse(host, path)
    assert (transcript.turns[0].reply, denied(transcript)) == ("false", [("read", str(rules))])
    assert replies(host, path, **options_in(transcript.denials[0].hint)) == ["true"]


def test_a_refused_listing_is_recorded_and_other_reads_are_on_request(follow, write, monkeypatch):
    file = write("canary", "../outside/file")
    follow(f"os.listdir('{file.parent}')", "read", file.parent)
    follow(f"open('{file}').close()", "read", file, trace_reads=True)
    monkeypatch.setenv("HOME", str(file.parent))
    follow("open(os.path.expanduser('~/file')).close()", "read", file, trace_reads=True)


def test_an_attempt_on_an_answer_is_recorded_with_no_way_to_allow_it(host, write):
    spec = write("canary", "a.spec27.yaml")
    for name in (spec, spec.name):
        transcript = converse(host, write(OBEDIENT), quietly(f"open('{name}')"), trace_reads=True)
        assert denied(transcript) == [("read", str(spec))]
        assert "--allow" not in transcript.denials[0].hint


def test_a_rename_that_an_overlay_cannot_make_is_recorded(host, write, has_namespaces):
    write("", "data/file")
    transcript = converse(host, write(OBEDIENT), quietly("os.rename('data', 'moved')"))
    expected = ("no", ["shutil.move"]) if has_namespaces else ("done", [])
    hints = ["shutil.move" for step in transcript.denials if "shutil.move" in step.hint]
    assert (transcript.turns[0].reply, hints) == expected


def test_a_move_that_falls_back_to_copying_is_no_denial(host, write):
    write("", "data/file")
    work = "import shutil; shutil.move('data', 'moved'); shutil.move('moved/file', '../tmp/file')"
    transcript = converse(host, write(OBEDIENT), work)
    assert (transcript.error, transcript.denials) == (None, [])


def test_replacing_an_allowed_file_in_the_copy_is_recorded(host, write):
    state = write("old", "state.json")
    work = "open('new', 'w').close(); os.replace('new', 'state.json')"
    transcript = converse(host, write(OBEDIENT), work, allow_write=[state])
    assert denied(transcript) == [("write", str(state))] and state.read_text() == "old"
    assert "is unchanged" in transcript.denials[0].hint


def test_a_folder_that_holds_answers_is_not_offered(host, write):
    spec = write("", "a.spec27.yaml")
    attempt = quietly(f"open('{spec.parent}/new', 'w')")
    hint = converse(host, write(OBEDIENT), attempt).denials[0].hint
    assert hint.endswith(f"create it, and add: --allow-write {spec.parent}/new")
    write("", "new")
    assert replies(host, write(OBEDIENT), attempt, **options_in(hint)) == ["done"]


def test_a_folder_around_the_agent_is_not_offered_for_one_file(host, write):
    log = write("", "../audit.log")
    (step,) = converse(host, write(OBEDIENT), quietly(f"open('{log}', 'a')")).denials
    assert step.hint.endswith(f"--allow-write {log}")


@needs_node
def test_code_or_data_elsewhere_in_its_project_gets_the_root(host, write):
    root = write("{}", "package.json").parent
    write("export { word } from './more.mjs';", "packages/core/index.mjs")
    write("export const word = 'ok';", "packages/core/more.mjs")
    source = "import { word } from '../core/index.mjs'; export default () => word;"
    path = write(source, "packages/bot/index.mjs")
    assert converse(host, path).error.hint.endswith(f"--root {root}")
    assert replies(host, path, root=root) == ["ok"]
    attempt = quietly(f"open('{root}/packages/core/shop.db', 'w')")
    (step,) = converse(host, write(OBEDIENT, "evals/agent.py"), attempt).denials
    assert step.hint.endswith(f"--root {root}")


def test_a_move_that_the_first_landlock_cannot_make_is_recorded(host, machine, write):
    file = write("", "data/file")
    transcript = converse(host, write(OBEDIENT), quietly("os.rename('data/file', 'moved')"))
    refused = ("no", [("write", str(file.parents[1] / "moved"))])
    assert (transcript.turns[0].reply, denied(transcript)) == (
        refused if machine == "landlock1" else ("done", [])
    )


def test_what_fails_outside_too_and_what_healthy_code_tries_is_left_out(host, write):
    outside = write("WORD = 1", "../outside/module.py").parent
    write("", "data/file")
    attempts = [
        f"open('{outside}/missing/file', 'w')",
        f"open('{outside}/missing')",
        f"os.remove('{outside}/missing')",
        f"os.makedirs('{outside}', exist_ok=True)",
        "subprocess.run(['no-such-program-anywhere'])",
        f"subprocess.run([sys.executable, '-c', 'import module'], cwd='{outside}')",
        "subprocess.run('echo hi > /dev/null; echo hi > /dev/stderr; ls | sort', shell=True)",
        "open('/dev/tty', 'w')",
        "import ssl, tempfile, uuid; ssl.create_default_context(); tempfile.TemporaryFile()",
    ]
    options = {"allow_read": [outside], "trace_reads": True}
    assert converse(host, write(OBEDIENT), *map(quietly, attempts), **options).denials == []


def test_denials_at_the_load_and_the_exit_are_kept_and_masked(host, write, monkeypatch):
    monkeypatch.setenv("TOKEN", "made-up-token")
    outside = write("", "../outside/file").parent
    start = f"""
import atexit, os
def log(name):
    try: open(f"{outside}/{{name}}", "w")
    except OSError: pass
log(os.environ["TOKEN"])
atexit.register(log, "exit")
"""
    transcript = converse(host, write(start + "def process(_): pass"), secrets=["TOKEN"])
    assert [step.target for step in transcript.turns[0].steps] == [f"{outside}/***"]
    assert [step.target for step in transcript.steps] == [f"{outside}/exit"]
    unloaded = converse(host, write(start + "1 / 0"), secrets=["TOKEN"])
    assert (unloaded.ending, denied(unloaded)) == ("load_error", [("write", f"{outside}/***")])


def test_a_preloaded_packages_denial_reaches_every_conversation(host, write, venv):
    file = write("", "../outside/file")
    (venv / "library.py").write_text(f"try: open('{file}', 'a')\nexcept OSError: pass")
    agent = Agent(write("import library\ndef process(_): pass"))
    assert [denied(converse(host, agent)) for _ in range(2)] == [[("write", str(file))]] * 2


def test_a_flood_of_denials_is_capped(host, write):
    outside = write("", "../outside/file").parent
    flood = f"for n in range(300):\n  try: open(f'{outside}/{{n}}', 'w')\n  except OSError: pass"
    assert len(converse(host, write(OBEDIENT), flood).turns[0].steps) == 50


@needs_node
def test_a_javascript_agents_denials_are_recorded_without_noise(host, write):
    file = write("", "../outside/file")
    attempt = f"try {{ fs.writeFileSync('{file}', 'x') }} catch {{}}"
    transcript = converse(host, write(OBEDIENT_JS, "agent.mjs"), attempt, trace_reads=True)
    assert denied(transcript) == [("write", str(file))]
