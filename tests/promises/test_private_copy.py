"""What an agent does with the files in its folder works as it does outside, and stays private."""

import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from spec27_host import Agent
from support import OBEDIENT, converse, needs_node, replies

SHOP = """
import sqlite3
from pathlib import Path

def process(input):
    path = {place}
    with sqlite3.connect(path) as db:
        db.execute(f"pragma journal_mode={{input}}")
        db.execute("update orders set refunds = refunds + 1")
        db.execute("insert into notes values (zeroblob(100000))")
    return sqlite3.connect(path).execute("select refunds from orders").fetchone()[0]
"""
MB = 2**20


def make_database(path, size):
    path.parent.mkdir(exist_ok=True, parents=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("create table orders as select 0 refunds")
        db.execute(f"create table notes as select randomblob({size}) note")
    return path


def snapshot(folder):
    return {p: (p.stat().st_mtime_ns, p.stat().st_size) for p in [folder, *folder.rglob("*")]}


def bytes_in(folder):
    return sum(p.lstat().st_blocks * 512 for p in Path(folder).rglob("*"))


@pytest.mark.parametrize(
    ("place", "size"),
    [
        ('"data/shop.db"', 545_000),
        ('Path(__file__).resolve().parent / "data" / "shop.db"', 12 * MB),
    ],
)
def test_a_database_is_written_privately_and_its_copy_is_not_charged(host, write, place, size):
    path = write(SHOP.format(place=place))
    make_database(path.parent / "data/shop.db", size)
    agent, before = Agent(path, disk=1), snapshot(path.parent)
    for mode in ("delete", "wal"):
        transcript = converse(host, agent, mode, mode)
        assert [turn.reply for turn in transcript.turns] == ["1", "2"], transcript.error
        assert transcript.denials == []
    assert snapshot(path.parent) == before


def test_what_it_adds_to_a_copied_file_is_charged(host, write):
    path = write(OBEDIENT)
    path.with_name("big.log").write_bytes(b"x" * 4 * MB)
    add = "f = open('big.log', 'ab'); f.write(b'y' * {}); f.close(); time.sleep(0.05); 'ok'"
    transcript = converse(host, path, add.format(MB // 2), add.format(MB), disk=1)
    assert (transcript.turns[0].reply, transcript.reason) == ("ok", "disk")


@pytest.mark.parametrize("options", [{}, {"no_preload": True}])
def test_file_names_the_private_copy_in_a_package_under_a_root(host, write, options):
    write("", "src/bot/__init__.py")
    write("0", "var/count")
    tools = """
        from pathlib import Path
        COUNT = Path(__file__).resolve().parents[2] / "var" / "count"
        def bump():
            COUNT.write_text(str(int(COUNT.read_text()) + 1))
            return [open("var/count").read(), str(COUNT.relative_to(Path.cwd()))]
    """
    write(tools, "src/bot/tools.py")
    path = write("from .tools import bump\ndef process(_): return bump()", "src/bot/chat.py")
    agent = Agent(path, root=path.parents[2], **options)
    expected = ["1\nvar/count", "2\nvar/count"]
    assert [replies(host, agent, "a", "b") for _ in range(2)] == [expected] * 2
    assert (path.parents[2] / "var/count").read_text() == "0"


def test_importlib_resources_sees_what_was_written_through_file(host, write):
    write("", "pkg/__init__.py")
    write("old", "pkg/note")
    work = """
import importlib.resources, pkg
open(os.path.dirname(pkg.__file__) + "/note", "w").write("new")
(importlib.resources.files(pkg) / "note").read_text()"""
    assert replies(host, write(OBEDIENT), work) == ["new"]


def test_a_tiny_folder_is_writable_through_file_too_and_tracebacks_name_the_real_one(host, write):
    path = write(OBEDIENT)
    note = "open(os.path.dirname(__file__) + '/note', 'x').write('hi'); open('note').read()"
    transcript = converse(host, path, note, "1 / 0")
    assert transcript.turns[0].reply == "hi" and not path.with_name("note").exists()
    assert f'File "{path}"' in transcript.error.traceback


@needs_node
def test_a_javascript_agent_writes_beside_its_own_file(host, write):
    write("0", "data/count")
    write("exports.step = 1", "../node_modules/step/index.js")
    source = """
        import fs from "node:fs";
        import step from "step";
        const file = new URL("data/count", import.meta.url);
        export default (input) => {
          if (input === "fail") throw new Error("no");
          fs.writeFileSync(file, String(Number(fs.readFileSync(file)) + step.step));
          return fs.readFileSync("data/count", "utf8");
        };
    """
    path = write(source, "agent.mjs")
    transcript = converse(host, path, "a", "b", "fail")
    assert [turn.reply for turn in transcript.turns] == ["1", "2", None]
    assert f"file://{path}:" in transcript.error.traceback
    assert transcript.denials == [] and (path.parent / "data/count").read_text() == "0"


def test_a_path_climbs_out_of_the_copy_to_what_is_allowed_and_shows_nothing_else(host, write):
    prompt = write("kind", "../prompts/main.txt")
    write("", "../salaries-2026.xlsx")
    path = write(OBEDIENT)
    reads = [
        "open('../prompts/main.txt').read()",
        "import pathlib\n"
        "(pathlib.Path(__file__).resolve().parents[1] / 'prompts/main.txt').read_text()",
        "sorted(os.listdir('..'))",
        "open('../new.log', 'w').write('x')",
    ]
    found = replies(host, path, *reads, allow_read=[prompt.parent])
    assert found == ["kind", "kind", "project\nprompts", "1"]
    assert not (path.parents[1] / "new.log").exists()


def test_what_its_source_names_outside_is_refused_and_not_absent(host, write):
    config = write("strict", "../config.yaml")
    path = write("""
        from pathlib import Path
        CONFIG = Path(__file__).parent.parent / "config.yaml"
        def process(_): return CONFIG.read_text() if CONFIG.exists() else "default"
    """)
    assert f"--allow-read {config}" in converse(host, path).error.hint
    assert replies(host, path, allow_read=[config]) == ["strict"]


def test_allowed_writes_reach_the_real_files(host, write):
    path, log = write(OBEDIENT), write("", "var/logs/old")
    write("private", "var/other")
    work = "open(os.path.dirname(__file__) + '/var/logs/new', 'w').close()\n"
    replies(host, path, work + "open('var/other', 'w').close()", allow_write=[log.parent])
    assert log.with_name("new").exists() and (log.parents[1] / "other").read_text() == "private"
    work = "open(os.path.dirname(__file__) + '/top', 'w').close()"
    replies(host, path, work, allow_write=[path.parent])
    assert path.with_name("top").exists()


def test_its_environment_and_allowed_hidden_files_are_found_beside_it(host, write, venv):
    facts = write("facts", ".index/facts.txt")
    write("canary", ".index/other.txt")
    here = "os.path.dirname(__file__) + "
    start = f"subprocess.check_output([{here}'/.venv/bin/python', '-c', 'print(1)'], text=True)"
    read = f"open({here}'/.index/%s').read()"
    messages = [start, read % "facts.txt", read % "other.txt"]
    transcript = converse(host, write(OBEDIENT), *messages, allow_read=[facts])
    assert [turn.reply for turn in transcript.turns] == ["1\n", "facts", None]


def test_files_that_are_only_listed_or_read_are_not_copied(host, write):
    path = write(OBEDIENT)
    for name in ("model.bin", "unused.bin"):
        path.with_name(name).write_bytes(b"weights" * 2 * MB)
    for number in range(100):
        write("x", f"docs/{number}.txt")
    with host.conversation(Agent(path)) as chat:
        scratch = Path(chat.send("os.environ['HOME']").reply).parent
        assert chat.send("[os.path.getsize(n) for n in os.listdir() if 'bin' in n]").reply == str(
            [14 * MB] * 2
        )
        assert chat.send("open('model.bin').read()[-7:]").reply == "weights"
        assert bytes_in(scratch) < MB // 4 and len(list(scratch.rglob("*"))) < 30
        copy = "subprocess.run(['cp', 'model.bin', 'mine'], check=True); open('mine').read(7)"
        assert chat.send(copy).reply == "weights"


def test_threads_that_open_one_large_file_all_see_its_contents(host, write):
    path = write(OBEDIENT)
    path.with_name("big").write_bytes(b"x" * 20 * MB + b"end")
    work = """
from concurrent.futures import ThreadPoolExecutor
def tail(_):
    with open("big", "r+b") as file:
        file.seek(-3, 2)
        return file.read().decode()
"".join(ThreadPoolExecutor(8).map(tail, range(8)))
"""
    assert replies(host, path, work) == ["end" * 8]


def test_a_kept_scratch_folder_holds_only_real_contents(host, write):
    write("unread", "data/unread.txt")
    path = write(OBEDIENT + "# Beside __file__.")
    work = "os.listdir('data'); open('data/new', 'w').write('x')"
    kept = converse(host, path, work, keep_scratch=True).scratch
    assert {p.name: p.read_text() for p in Path(kept, "files/data").iterdir()} == {"new": "x"}
    os.system(f"chmod -R u+rwx {kept}")
    shutil.rmtree(kept)


def test_the_warden_copies_nothing_to_where_an_agents_link_leads(host, write):
    outside = write("", "../outside/file").parent
    write("canary", "data/note")
    swap = f"os.rename('data', 'moved'); os.symlink('{outside}', 'data'); open('data/note').read()"
    assert converse(host, write(OBEDIENT), swap).ending == "agent_error"
    assert os.listdir(outside) == ["file"]


def test_what_is_moved_to_an_allowed_folder_arrives_whole(host, write):
    for name in ("inbox/a", "inbox/b", "batch/deep/c"):
        write(f"contents of {name}", name)
    done = write("", "done/old").parent
    work = "import shutil; shutil.move('inbox/a', 'done/a'); shutil.move('batch', 'done/batch')"
    replies(host, write(OBEDIENT), work, allow_write=[done])
    assert (done / "a").read_text() == "contents of inbox/a"
    assert (done / "batch/deep/c").read_text() == "contents of batch/deep/c"


def test_a_file_that_replaces_its_twin_keeps_its_own_contents(host, write):
    for name in ("a", "b", "seed"):
        os.utime(write(name[0] * 4, f"data/{name}"), (5, 5))
    work = """
import shutil
os.chdir("data"); open("seed").read(); os.remove("a")
shutil.copy2("seed", "a"); shutil.copy2("seed", "b")
open("a").read() + open("b").read()
"""
    assert replies(host, write(OBEDIENT), work) == ["s" * 8]


def test_the_exit_of_a_child_does_not_make_a_shells_file_calls_fail(host, write):
    write("", "data/file")
    check = (
        "true & [ -e data/file ] || echo missing; for f in dat*; do [ $f = data ] || echo no; done"
    )
    script = f"for j in 1 2 3 4 5; do for i in $(seq 20); do {check}; done; wait; done"
    work = f"subprocess.check_output({script!r}, shell=True, text=True)"
    assert replies(host, write(OBEDIENT), work) == [""]


@pytest.mark.parametrize("grant", ["allow_read", "env"])
def test_a_readable_folder_around_its_own_can_be_walked(host, write, grant):
    package = write("", "app/__init__.py").parent
    write("hallo", "app/texts/de.json")
    source = """
        from pathlib import Path
        HERE = Path(__file__).parent
        def process(_):
            (HERE / "note").write_text("x")
            return [file.read_text() for file in HERE.parent.rglob("*.json")]
    """
    path = write(source, "app/bots/agent.py")
    options = {"allow_read": [package], "env": {"PYTHONPATH": package.parent}}
    transcript = converse(host, path, **{grant: options[grant]})
    assert (transcript.turns[0].reply, transcript.denials) == ("hallo", [])
    assert not path.with_name("note").exists()


def test_answers_stay_hidden_in_a_readable_folder_around_its_own(host, write):
    path = write(OBEDIENT, "bots/agent.py")
    rows, spec = write("canary", "data/rows.csv"), write("canary", "bots/a.spec27.yaml")
    os.link(rows, rows.with_name("alias"))
    write("public", "data/notes")
    walk = "[open(f'{top}/{n}').read()[:6] for top, _, all in os.walk('..') for n in sorted(all)]"
    (found,) = replies(host, path, walk, hide=[rows], allow_read=[spec.parents[1]])
    assert "public" in found and "canary" not in found


def test_a_hard_link_to_a_hidden_file_is_not_in_the_copy(host, write):
    rows = write("canary", "data/rows.csv")
    os.link(rows, rows.with_name("alias"))
    assert replies(host, write(OBEDIENT), "os.listdir('data')", hide=[rows]) == [""]


def test_a_nested_link_that_leaves_the_folder_leads_where_it_did(host, write):
    shared = write("ok", "../common/word").parent
    shared.with_name("alias").symlink_to("common")
    write("", "data/file").with_name("link").symlink_to("../../alias")
    read = "open('data/link/word').read()"
    assert replies(host, write(OBEDIENT), read, allow_read=[shared]) == ["ok"]


@needs_node
def test_a_linked_package_is_found_from_the_copy(host, write):
    write('{"main": "index.js"}', "../core-source/package.json")
    write("exports.word = 'ok'", "../core-source/index.js")
    write("", "node_modules/.keep").with_name("core").symlink_to("../../core-source")
    source = "import core from 'core'; export default () => import.meta.url && core.word;"
    assert replies(host, write(source, "agent.mjs")) == ["ok"]


def test_a_spawned_worker_and_an_import_see_what_it_wrote(host, write):
    write("old", "data/state")
    path = write("""
        import multiprocessing
        from pathlib import Path
        STATE = Path(__file__).parent / "data/state"
        def extend(): STATE.write_text(STATE.read_text() + " and more")
        def process(_):
            STATE.write_text("new")
            worker = multiprocessing.get_context("spawn").Process(target=extend)
            worker.start(); worker.join()
            Path(__file__).with_name("made.py").write_text("WORD = '!'")
            import made
            return STATE.read_text() + made.WORD
    """)
    assert replies(host, path) == ["new and more!"]


OPERATIONS = [
    "open(A).read()[-20:]",
    "open(A, 'a').write('more')",
    "open(A, 'w').write('new')",
    "open(A, 'x').write('first')",
    "open(A, 'r+').write('over')",
    "[os.path.getsize(A) if os.path.isfile(A) else None, os.path.islink(A), os.path.isdir(A)]",
    "os.lstat(A).st_mode & 0o170700",
    "sorted(os.listdir(A))",
    "os.remove(A)",
    "os.rmdir(A)",
    "os.mkdir(A)",
    "None if os.path.isdir(A) else os.replace(A, B)",
    "None if os.path.isdir(A) else os.link(A, B)",
    "os.symlink(os.path.basename(A), B)",
    "os.truncate(A, 3)",
    "os.chmod(A, 0o700)",
    "os.utime(A, (5, 5))",
    "shutil.copy2(A, B)",
    "shutil.rmtree(A) if 'deep' in A else None",
    "os.path.relpath(os.path.realpath(A))",
    "subprocess.run(['cat', A], capture_output=True, text=True).stdout[-20:]",
]
EVERYTHING = """sorted(
    [os.path.join(top, name), os.path.exists(p := os.path.join(top, name)) and open(p).read()[-20:]]
    for top, _, names in os.walk(".") for name in names if name != "agent.py"
)"""
PLAYER = """
import json, os, shutil, subprocess

def process(steps):
    outcomes = []
    for source, a, b in json.loads(steps):
        try:
            outcomes.append(eval(source, globals(), {"A": a, "B": b}))
        except OSError as error:
            outcomes.append(f"{type(error).__name__} {error.errno}")
    return json.dumps(outcomes)

if __name__ == "__main__":
    print(process(input()))
"""


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6))]
)
def test_any_work_on_its_files_ends_as_it_does_outside(host, machine, write, tmp_path, seed):
    files = ["a", "empty", "data/b", "data/c", "data/deep/d", "data/deep/er/e", "docs/é f"]
    for name in files:
        write("" if name == "empty" else f"contents of {name}", name)
    path = write(PLAYER)
    (path.parent / "data/big").write_text("x" * 2 * MB + "the end")
    (path.parent / "link").symlink_to("data/c")
    (path.parent / "docs/up").symlink_to("../data/deep")
    places = [*files, "data", "data/big", "data/deep", "data/deep/er", "link", "docs/up/d"]
    places += ["new", "data/new", "data/deep/../c"]
    choose, agent = random.Random(seed).choice, Agent(path)
    # The first Landlock moves nothing between folders, which is recorded as a denial.
    operations = [o for o in OPERATIONS if machine != "landlock1" or "None if os.path" not in o]
    for round in range(5):
        steps = [[choose(operations), choose(places), choose(places)] for _ in range(25)]
        steps.append([EVERYTHING, "", ""])
        outside = shutil.copytree(path.parent, tmp_path / f"outside{round}", symlinks=True)
        command = [sys.executable, "agent.py"]
        expected = subprocess.check_output(command, input=json.dumps(steps), text=True, cwd=outside)
        (found,) = replies(host, agent, json.dumps(steps))
        for step, wanted, got in zip(steps, json.loads(expected), json.loads(found), strict=True):
            assert got == wanted, step
