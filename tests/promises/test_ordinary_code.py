"""What other sandboxes break."""

import pytest

from spec27_host import HostError
from support import OBEDIENT, converse, replies

SNIPPETS = [
    "import asyncio; asyncio.run(asyncio.to_thread(lambda: 'ok'))",
    "subprocess.check_output('echo ok | cat 2>/dev/null', shell=True, text=True).strip()",
    "subprocess.check_output([sys.executable, '-c', 'print(end=\"ok\")'], text=True)",
    "import tempfile\n"
    "with tempfile.TemporaryDirectory() as d, tempfile.NamedTemporaryFile(dir=d): pass\n'ok'",
    "import shutil; shutil.copy(__file__, 'a'); shutil.copy2('prompt.txt', 'b'); open('b').read()",
    "import shutil; shutil.copytree('data', 'copy'); shutil.move('copy', os.environ['HOME'])\n"
    "open(os.path.expanduser('~/copy/word')).read()",
    "import pathlib; p = pathlib.Path('t'); p.touch(); p.touch(); p.chmod(0o700); p.unlink(); 'ok'",
    "import sqlite3; db = sqlite3.connect('shop.db'); db.execute('pragma journal_mode=wal')\n"
    "db.execute('create table t as select \"ok\"').execute('select * from t').fetchone()[0]",
    "import zoneinfo; zoneinfo.ZoneInfo('Europe/Paris') and 'ok'",
    "import mimetypes; mimetypes.guess_type('a.html')[0] and 'ok'",
    "import getpass, platform; getpass.getuser() and platform.platform() and 'ok'",
    "socket.getaddrinfo('localhost', 80) and 'ok'",
    "import ssl; ssl.create_default_context() and 'ok'",
    "from dotenv import load_dotenv; load_dotenv(); os.environ['WORD']",
    "open(os.path.dirname(__file__) + '/prompt.txt').read()",
    "import logging; logging.basicConfig(filename='agent.log', format='%(message)s')\n"
    "logging.error('ok'); open('agent.log').read().strip()",
    "import psutil; psutil.Process().memory_info() and psutil.virtual_memory() and 'ok'",
    "open('/dev/stdout', 'w').close() or 'ok'",
]


@pytest.mark.parametrize("network", ["open", "none"])
def test_the_standard_library_works(host, write, network):
    for name, content in (("prompt.txt", "ok"), ("data/word", "ok"), (".env", "WORD=ok")):
        write(content, name)
    assert replies(host, write(OBEDIENT), *SNIPPETS, network=network) == ["ok"] * len(SNIPPETS)


def test_forks_share_locks_and_values(host, write):
    path = write("""
        import multiprocessing
        forking = multiprocessing.get_context("fork")
        total = forking.Value("i")
        def add():
            for _ in range(2000):
                with total.get_lock(): total.value += 1
        def process(input):
            workers = [forking.Process(target=add) for _ in range(3)]
            [each.start() for each in workers], [each.join() for each in workers]
            return total.value
    """)
    assert replies(host, path) == replies(host, path) == ["6000"]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_works_or_names_the_option(host, write, has_namespaces, method):
    path = write(f"""
        import multiprocessing
        def double(number): return 2 * number
        def process(input):
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                return pool.map(double, [1, 2])
    """)
    if has_namespaces or method == "fork":
        assert replies(host, path) == ["[2, 4]"]
    else:
        with pytest.raises(HostError, match="--allow-write /dev/shm"):
            converse(host, path)
        assert replies(host, path, allow_write=["/dev/shm"]) == ["[2, 4]"]


@pytest.mark.parametrize("style", ["path", "finder"])
def test_a_package_installed_in_editable_mode(host, write, venv, style):
    source = write("WORD = 'ok'", "../library/src/shop/__init__.py").parents[1]
    if style == "path":
        (venv / "_shop.pth").write_text(f"{source}\n")
    else:
        (venv / "__editable__.shop.pth").write_text("import __editable___shop_finder\n")
        (venv / "__editable___shop_finder.py").write_text(
            f"import sys, importlib.util as u\nMAPPING = {{'shop': '{source}/shop'}}\n"
            "class F:\n  def find_spec(n, *_):\n    if n in MAPPING:\n"
            "      return u.spec_from_file_location(n, MAPPING[n] + '/__init__.py')\n"
            "sys.meta_path.append(F)"
        )
    assert replies(host, write("import shop\ndef process(input): return shop.WORD")) == ["ok"]


def test_a_link_to_an_allowed_folder(host, write):
    shared, path = write("ok", "../common/word").parent, write(OBEDIENT)
    path.with_name("data").symlink_to("../common")
    read = "open('data/word').read()"
    assert f"--allow-read {shared}/word" in converse(host, path, read).error.hint
    assert replies(host, path, read, allow_read=[shared]) == ["ok"]


def test_a_childs_refusal_names_the_option(host, write):
    read = "subprocess.run(['cat', '/proc/self/stat'], check=True, stdout=-1).returncode"
    assert "--allow-read /proc" in converse(host, write(OBEDIENT), read).error.hint
    assert replies(host, write(OBEDIENT), read, allow_read=["/proc"]) == ["0"]
