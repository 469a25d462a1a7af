"""`delete` and `prune`, a store that cannot be written, and what a store must not hold."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing

import pytest
import sqlalchemy as sa

from pack_builder import human, manifest, scripted
from spec27_host.store import tables, waits
from spec27_host.store.place import Place
from spec27_host.store.store import Store
from support import COMMAND, ECHO, as_json, eventually, spec27, with_mounts

pytestmark = pytest.mark.slow


@pytest.fixture
def play(write, monkeypatch):
    monkeypatch.chdir(write(ECHO).parent)
    write(ECHO, "other.py")
    write("import os\nstate = lambda: {'x': fixed}\nfixed = os.urandom(2000).hex()", "fixture.py")

    def play(word, *flags, **more):
        case = {"turns": [word, word * 3000]}
        spec = {"agent": ["agent.py", "other.py"], "fixture": "fixture.py", "cases": [case]}
        write(json.dumps(spec | {"arena": True, "sample_rate": 1} | more), "spec.json")
        return as_json("run", "spec.json", *flags)

    return play


def rows(url):
    with Store(Place(url)) as store, store.transaction() as db:
        counts = (sa.select(sa.func.count()).select_from(t) for t in tables.metadata.sorted_tables)
        return list(map(db.scalar, counts))


def in_files(folder):
    return b"".join(file.read_bytes() for file in folder.glob("runs.db*"))


def test_a_deleted_run_leaves_no_row_text_or_folder(play, url, tmp_path, scratch):
    kept = play("DAMSON", "--store", url)
    before = rows(url)
    doomed = play("QUINCE", "--store", url, "--keep-scratch")
    name = doomed["conversations"][0]["id"]
    assert (
        spec27("review", "add", name, "--score=3", "--notes=QUINCE", "--store", url).returncode == 0
    )
    assert list(scratch.iterdir())
    with Store(Place(url)) as also_open:
        also_open.runs()
        assert as_json("delete", "last", "--store", url)["deleted"] == [doomed["run_id"]]
        assert b"QUINCE" not in in_files(tmp_path)
    assert rows(url) == before and not list(scratch.iterdir())
    assert as_json("show", "last", "--store", url)["conversations"] == kept["conversations"]
    assert spec27("delete", kept["run_id"], "ffffffff", "--store", url).returncode == 2
    assert rows(url) == before


def test_prune_takes_only_old_runs_that_have_ended(play, write, tmp_path):
    store = ["--store", tmp_path / "runs.db"]
    old = play("a", *store)["run_id"]
    spec = {"agent": "agent.py", "cases": [{"user_simulator": manifest(scripted("a"), human())}]}
    command = [*COMMAND, "run", write(json.dumps(spec), "waits.json"), *store]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as running:
        try:
            busy = eventually(lambda: as_json("runs", *store)[:-1], 60)[0]["run_id"]
            with closing(sqlite3.connect(store[1], timeout=30)) as database, database:
                database.execute("UPDATE spec27_runs SET created_at = created_at - 40 * 86400")
            new = play("b", *store)["run_id"]
            assert "under way" in spec27("delete", busy, *store).stderr
            for flags in (["--dry-run"], []):
                pruned = as_json("prune", "--older-than=30", *flags, *store)
                assert (pruned["deleted"], pruned["under_way"]) == ([old], [busy])
        finally:
            running.terminate()
    assert [run["run_id"] for run in as_json("runs", *store)] == [new, busy]


def test_a_secret_that_a_person_types_is_never_in_the_store(write, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "made-up-key-of-the-shop")
    store, case = ["--store", tmp_path / "runs.db"], {"user_simulator": manifest(human())}
    spec = write(json.dumps({"cases": [case]}), "spec.json")
    command = [*COMMAND, "run", spec, "--agent", write(ECHO), "--secret=SHOP_KEY", "--json", *store]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    # While a connection is open, the log keeps every page that was written.
    with Store(Place(store[1])) as opened, subprocess.Popen(command, **pipes) as running:
        (name,) = eventually(lambda: waits.waiting(opened), 60)
        waits.submit(opened, name, f"It is {os.environ['SHOP_KEY']} é")
        (result,) = json.load(running.stdout)["conversations"]
        assert b"key-of-the-shop" not in in_files(tmp_path)
    assert result["turns"][0]["reply"] == "It is *** é"


@pytest.mark.parametrize("beside", [[], ["-wal"], ["-wal", "-shm"]])
def test_a_store_on_a_read_only_mount_is_read(play, tmp_path, beside):
    (copy := tmp_path / "read only#?").mkdir()
    with closing(sqlite3.connect(file := tmp_path / "runs.db")) as holder:
        play("a", "--store", file)
        if beside:
            holder.execute("SELECT * FROM spec27_runs").fetchall()
        play("a", "--store", file)
        for end in ["", *beside]:
            (copy / f"runs.db{end}").write_bytes((tmp_path / f"runs.db{end}").read_bytes())

    def read_only(words):
        mount = f"mount --bind '{copy}' '{copy}' && mount -o remount,bind,ro '{copy}'"
        return with_mounts(f"{mount} && {' '.join(COMMAND)} {words} --store '{copy}'")

    assert len(json.loads(read_only("runs --json").stdout)) == 2
    assert read_only("compare previous last").returncode == 0
    refused = read_only("delete last")
    assert refused.returncode == 3 and "readonly" in refused.stderr


PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def test_a_large_variable_is_held_and_stored_once(write, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "made-up-key")
    write("import spec27\nprocess = lambda _: spec27.context.instructions[-20:]")
    write("input_text,who\n" + "".join(f"hi,u{n}\n" for n in range(3000)), "rows.csv")
    spec = {
        "agent": {"path": "agent.py", "secrets": ["SHOP_KEY"]},
        "variables": {"policy": "word " * 20_000, "half": "up-key"},
        "instructions": "{{policy}} for {{who}}",
        "context": {"$shared": 0, "inner": {"$shared": 0}},
        "given": {"text": "{{policy}}"},
        "expect": {"contains": "for {{who}}"},
        "dataset": "rows.csv",
    }
    path = write(json.dumps(spec), "spec.json")
    command = [COMMAND[0], "-c", PEAK, *COMMAND, "validate", path]
    assert int(subprocess.check_output(command).split()[-1]) < 200_000

    write("input_text,who\n" + "".join(f"hi,u{n}\n" for n in range(30)), "rows.csv")
    assert as_json("run", path, cwd=tmp_path)["summary"]["passed"] == 30
    assert len(in_files(tmp_path / ".spec27")) < 1_000_000
    with Store(Place(tmp_path / ".spec27")) as store:
        case = store.plan(store.run("last").run_id).spec.cases[7]
    assert case.whole_instructions == spec["variables"]["policy"] + " for u7"
    assert case.context == spec["context"]

    write(json.dumps(spec | {"instructions": "{{policy}} made-{{half}} for {{who}}"}), "spec.json")
    spec27("run", path, cwd=tmp_path)
    with Store(Place(tmp_path / ".spec27")) as store:
        assert "*** for" in store.plan(store.run("last").run_id).spec.cases[0].whole_instructions


def test_prune_keeps_to_the_workspace_of_the_environment(play):
    ours = play("a", "--workspace=ours")["run_id"]
    theirs = play("a", "--workspace=theirs")["run_id"]
    assert [run["run_id"] for run in as_json("runs", "--workspace=ours")] == [ours]
    assert as_json("prune", "--older-than=0", env={"SPEC27_WORKSPACE": "ours"})["deleted"] == [ours]
    (line,) = spec27("runs").stdout.splitlines()
    assert line.startswith(theirs[:8]) and "(theirs)" in line
