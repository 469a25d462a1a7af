"""A template must be faster than a fresh interpreter, and otherwise the same."""

import os
import shutil
from pathlib import Path

import pydantic
import pytest

from spec27_host import Agent
from support import ECHO, as_json, converse, replies, spec27

WHO = "import os\nIMPORTED_BY = os.getpid()\n"


def was_preloaded(host, agent):
    return replies(host, agent) == ["true"]


def test_an_installed_package_is_imported_once(host, write, venv):
    (venv / "library.py").write_text(WHO)
    path = write("import os, library\ndef process(_): return library.IMPORTED_BY != os.getpid()")
    assert was_preloaded(host, Agent(path))
    assert not was_preloaded(host, Agent(path, no_preload=True))


def test_what_a_first_conversation_imports_late_is_learned(host, write, venv):
    for number in range(6):
        (venv / f"part{number}.py").write_text(WHO)
    path = write("""
        import os, sys
        def process(input):
            assert "part0" not in vars(sys)["modules"]
            import part0, part1, part2, part3, part4, part5
            return part5.IMPORTED_BY != os.getpid()
    """)
    assert [was_preloaded(host, Agent(path)) for _ in range(3)] == [False, True, True]


LAZY = """
import functools, os, pydantic
IMPORTED_BY = os.getpid()

class Order(pydantic.BaseModel, defer_build=True):
    total: int

@functools.lru_cache
def described(kind, *, deeply=False): return os.getpid()

@functools.lru_cache
def looked_up(kind, text): return os.getpid()

@functools.lru_cache
def configured(): return os.getpid()
"""


def test_first_use_work_on_types_is_done_once_and_carries_no_data(host, write, venv):
    (sdk := venv / "sdk").mkdir()
    for name, text in {"__init__": "", "_base_client": "", "_models": LAZY, "shop": LAZY}.items():
        (sdk / f"{name}.py").write_text(text)
    path = write("""
        import os
        from sdk import _base_client, shop
        from sdk._models import *
        class Own: pass
        def process(input):
            was_built, _ = Order.__pydantic_complete__, Order(total=1)
            doers = [described(list[Order], deeply=True), described(Own)]
            doers += [looked_up(Order, "a customer's words"), configured(), shop.described(Order)]
            return [str(each) for each in (was_built, *(pid != os.getpid() for pid in doers))]
    """)
    site = Path(pydantic.__file__).parent.parent
    shutil.copy(site / "typing_extensions.py", venv)
    for name in ("pydantic", "pydantic_core", "annotated_types", "typing_inspection"):
        shutil.copytree(site / name, venv / name)
    first, second = (replies(host, path)[0].split() for _ in range(2))
    assert first == ["False"] * 6
    assert second == ["True", "True"] + ["False"] * 4


def test_a_run_imports_each_package_in_one_template(write, venv):
    (venv / "library.py").write_text(WHO)
    (venv / "later.py").write_text(WHO)
    write("""
        import library
        def process(input):
            import later
            return f"{library.IMPORTED_BY} {later.IMPORTED_BY}"
    """)
    spec = write('{"agent": "agent.py", "trials": 20, "cases": [{"turns": ["a"]}]}', "spec.json")
    found = as_json("run", spec, cwd=spec.parent)["conversations"]
    leading, late = zip(*(each["turns"][0]["reply"].split() for each in found), strict=True)
    assert len(set(leading)) == 1 and leading[0] in late


def test_a_learned_package_that_starts_a_process_is_imported_afresh(host, write, venv):
    (venv / "library.py").write_text(WHO)
    (venv / "later.py").write_text(WHO + "import subprocess; subprocess.Popen(['sleep', '9'])")
    path = write("""
        import os, library
        def process(input):
            import later
            return later.IMPORTED_BY != os.getpid()
    """)
    with host.conversation(Agent(path)) as first:
        assert first.send("").reply == "false"
        assert [was_preloaded(host, Agent(path)) for _ in range(2)] == [False, False]
        assert first.send("").reply == "false"


def test_the_agents_own_code_runs_in_each_conversation(host, write):
    write("import uuid\nID = str(uuid.uuid4())", "helper.py")
    path = write("""
        import random, numpy.random, helper
        def process(input): return [helper.ID, str(numpy.random.rand()), str(random.random())]
    """)
    draws = [word for _ in range(8) for word in replies(host, path)[0].split()]
    assert len(set(draws)) == 24


def test_a_librarys_generators_differ_unless_it_seeded_them(host, write, venv):
    (venv / "library.py").write_text("from random import Random\nA, B = Random(), Random(1)")
    path = write("from library import *\ndef process(_): return f'{A.random()} {B.random()}'")
    free, seeded = zip(*(replies(host, path)[0].split() for _ in range(3)), strict=True)
    assert (len(set(free)), len(set(seeded))) == (3, 1)


@pytest.mark.parametrize(
    "setting",
    [
        "import os; os.environ['MODE'] = 'set'",
        "import settings",
        "import os; os.environ.setdefault('MODE', 'set')",
    ],
)
def test_a_variable_that_the_agent_sets_first_is_seen_at_import(host, write, venv, setting):
    for number in range(6):
        (venv / f"part{number}.py").write_text("import os\nMODE = os.environ.get('MODE')")
    write("import os; os.environ.update(MODE='set')", "settings.py")
    path = write(f"""
        {setting}
        import part0, part1, part2, part3, part4, part5
        def process(input): return part3.MODE
    """)
    assert [replies(host, path)[0] for _ in range(3)] == ["set"] * 3


def test_a_conversations_own_secret_is_seen_at_import(host, write, venv):
    (venv / "library.py").write_text("import os\nKEY = os.environ.get('KEY')")
    agent = Agent(write("import library\ndef process(input): return library.KEY[::-1]"))
    for key in ("first-key", "other-key"):
        with host.conversation(agent, secrets={"KEY": key}) as chat:
            assert chat.send("").reply == key[::-1]


@pytest.mark.parametrize(
    ("library", "why"),
    [
        (
            "import threading, time\nlock = threading.Lock(); lock.acquire()\n"
            "threading.Timer(0.3, lock.release).start()\ndef use(): lock.acquire()",
            "starts a thread",
        ),
        ("import socket\ns = socket.socket()\ndef use(): s.bind(('127.0.0.1', 0))", "a socket"),
        ("import os\nD = os.getcwd()\ndef use(): os.listdir(D)", "working folder"),
        ("open('made', 'w').close()\ndef use(): open('made').close()", "writes a file"),
        ("import os\nH = os.environ['HOME']\ndef use(): open(H + '/x', 'x').close()", "reads HOME"),
    ],
)
def test_a_package_that_forks_would_share_is_imported_afresh(
    host, write, venv, caplog, library, why
):
    caplog.set_level("INFO", "spec27_host")
    (venv / "library.py").write_text(library)
    path = write("import library\ndef process(input): library.use()", f"{why.split()[1]}_agent.py")
    assert [replies(host, path, timeout=10) for _ in range(2)] == [[""], [""]]
    assert why in caplog.text


def test_a_thread_at_start_up_means_fresh_interpreters(host, write, venv, caplog):
    caplog.set_level("INFO", "spec27_host")
    (venv / "early.pth").write_text(
        "import threading, time; threading.Thread(target=time.sleep, args=[9], daemon=True).start()"
    )
    path = write("import threading\ndef process(input): return threading.active_count() > 1")
    assert replies(host, path) == ["true"]
    assert "starts a new interpreter, because start-up starts a thread" in caplog.text


def test_what_an_import_prints_reaches_every_conversation(host, write, venv):
    (venv / "library.py").write_text("print('banner')")
    path = write("import library\n" + ECHO)
    assert [converse(host, path).turns[0].logs for _ in range(2)] == ["banner\n"] * 2


@pytest.mark.parametrize(
    ("library", "message"),
    [("1 / 0", "division"), ("import os; os._exit(3)", "status 3"), ("while 1: pass", "library")],
)
def test_a_broken_package_is_a_load_error(host, write, venv, library, message):
    (venv / "library.py").write_text(library)
    load_timeout = 2 if library.startswith("while") else None
    transcript = converse(host, write("import library\n" + ECHO), load_timeout=load_timeout)
    assert transcript.ending == "load_error" and message in transcript.error.message


def test_a_package_installed_later_is_found(host, write, venv):
    path = write("import library\n" + ECHO)
    assert converse(host, path).ending == "load_error"
    (venv / "library.py").write_text("")
    os.utime(venv)
    assert replies(host, path) == ["hi"]


def test_a_package_reads_the_agents_files_at_import(host, write, venv):
    (venv / "library.py").write_text("SETTING = open('settings.ini').read()")
    path = write("import library\ndef process(input): return library.SETTING")
    for setting in ("first", "second"):
        write(setting, "settings.ini")
        assert replies(host, path) == [setting]


def test_strict_gives_the_agents_own_packages_no_template(host, write, venv):
    (venv / "library.py").write_text(WHO)
    path = write("import os, library\ndef process(_): return library.IMPORTED_BY != os.getpid()")
    assert not was_preloaded(host, Agent(path, isolation="strict"))


@pytest.mark.slow
def test_only_verbose_mode_says_that_a_package_is_imported_afresh(write, venv):
    (venv / "library.py").write_text("import os\nFOLDER = os.getcwd()")
    arguments = "try", write("import library\n" + ECHO), "-m", "Hi"
    assert spec27(*arguments).stderr == ""
    assert "imports library afresh" in spec27(*arguments, "--verbose").stderr
