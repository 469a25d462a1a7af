"""An agent cannot get at its services except over HTTP."""

import json
import py_compile

from spec27_host import Agent
from support import OBEDIENT

ORIGIN = "http://orders.test"
SERVICE = """
import json, os
from pathlib import Path
import prices

rows = json.loads((Path(__file__).parent / "data" / "rows.json").read_text())

def setup(given):
    Path("private.txt").write_text(given["word"])

def app(environ, start_response):
    start_response("200 OK", [])
    try:
        return [str(eval(environ["wsgi.input"].read())).encode()]
    except OSError as error:
        return [type(error).__name__.encode()]
"""
AGENT = (
    OBEDIENT
    + """
import spec27, urllib.request

def ask(code):
    return urllib.request.urlopen("http://orders.test", code.encode()).read().decode()

def can_read(path):
    try:
        return bool(open(path, "rb").read(1) + b"x")
    except OSError:
        return False
"""
)


def write_service(write):
    files = [
        write(SERVICE, "orders.py"),
        write("X = 1", "prices.py"),
        write("[1]", "data/rows.json"),
    ]
    return [*map(str, files), py_compile.compile(files[0])]


def test_an_agent_cannot_read_a_services_files_memory_or_given(host, write):
    files = write_service(write)
    agent = Agent(write(AGENT), services={ORIGIN: files[0]}, network="none")
    with host.open(agent, given={"word": "plum-7"}) as chat:

        def said(code):
            return chat.send(code).reply

        assert said("ask('(rows, prices.X, open(\"private.txt\").read())')") == "([1], 1, 'plum-7')"
        pid, folder = said("ask('os.getpid()')"), said("ask('os.getcwd()')")
        paths = [*files, "orders.py", "prices.py", "data/rows.json", "private.txt"]
        paths += [f"{folder}/private.txt", f"{folder}/orders.py"]
        paths += [f"/proc/{pid}/{name}" for name in ("mem", "environ", "cwd/private.txt")]
        assert json.loads(said(f"json.dumps([p for p in {paths} if can_read(p)])")) == []
        assert said("str(can_read('agent.py'))") == "True"
        assert "plum-7" not in said("str((vars(spec27.context), os.environ))")
        assert said(f"try: os.kill({pid}, 9)\nexcept OSError: pass\nask('1')") == "1"


def test_allow_read_shares_a_module_and_never_the_service_itself(host, write):
    files = write_service(write)
    agent = Agent(write(AGENT), services={ORIGIN: files[0]}, allow_read=files[:2])
    with host.open(agent, given={"word": "x"}) as chat:
        assert chat.send(f"str(list(map(can_read, {files[:3]})))").reply == "[False, True, False]"
