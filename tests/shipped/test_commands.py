"""Any program is an agent, if it serves HTTP or chats on its standard streams."""

import errno
import json
import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest

from spec27_host import Agent, BlockingHost, Ceiling, ConfigError
from support import (
    as_json,
    converse,
    is_listening,
    needs_node,
    replies,
    reserved_port,
    spec27,
    verdicts,
    without,
)

needs_a_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="There is no C compiler")
PYTHON_SERVER = """
import json, os, socket, sys, time, uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
heard = []

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["message"])
        reply = str(eval(heard[-1][1:])) if heard[-1].startswith("=") else " ".join(heard)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"reply": reply}).encode())

(server := HTTPServer(("", PORT), Handler)).serve_forever()
"""
NODE_SERVER = """
const heard = [];
require("node:http").createServer(async (request, response) => {
  heard.push((await require("node:stream/consumers").json(request)).message);
  const said = heard.at(-1);
  const reply = said[0] === "=" ? String(eval(said.slice(1))) : heard.join(" ");
  response.end(JSON.stringify({reply}));
}).listen(PORT);
"""
C_SERVER = """
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
int main(void) {
    char heard[999] = "";
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(server, (void *)&place, sizeof place) || listen(server, 8)) return 1;
    for (;;) {
        char data[999] = "";
        int client = accept(server, 0, 0), size = 0, more;
        while (!strchr(data, '}') && (more = read(client, data + size, 998 - size)) > 0)
            size += more;
        if (size) {
            strncat(strcat(heard, *heard ? " " : ""), strstr(data, "message") + 11, 1);
            dprintf(client, "HTTP/1.0 200 OK\\r\\n\\r\\n%s", heard);
        }
        close(client);
    }
}
"""


def program(write, name, source):
    """Write a program, compile it if it is C, and return the options that run it."""
    path = write(source, name)
    command = {"py": f"python {name}", "js": f"node {name}", "c": "./a.out", "sh": f"sh {name}"}
    if name.endswith(".c"):
        subprocess.run(["cc", name], cwd=path.parent, check=True)
    return {"command": command[name.split(".")[1]], "root": path.parent}


@pytest.fixture
def port():
    with reserved_port() as port:
        yield port


@pytest.fixture
def server(write, port):
    def server(name="server.py", source=PYTHON_SERVER, **options):
        given = program(write, name, source.replace("PORT", str(port)))
        return Agent(url=f"http://localhost:{port}/chat", **given, **options)

    return server


@pytest.mark.parametrize(
    ("name", "source", "namespaces"),
    [
        ("server.py", PYTHON_SERVER, "1"),
        pytest.param("server.js", NODE_SERVER, "0", marks=needs_node),
        pytest.param("server.c", C_SERVER, "0", marks=needs_a_compiler),
    ],
    ids=["python", "node", "c"],
)
def test_eight_servers_have_one_port_at_once(server, port, monkeypatch, name, source, namespaces):
    monkeypatch.setenv("SPEC27_NAMESPACES", namespaces)
    agent = server(name, source, network="none", late_work=0)
    with BlockingHost() as host, ExitStack() as stack:
        chats = [stack.enter_context(host.conversation(agent)) for _ in range(8)]
        for number, chat in enumerate(chats):
            chat.send(str(number))
        assert [chat.send("x").reply for chat in chats] == [f"{n} x" for n in range(8)]
        assert not is_listening(port)
        assert chats[0].transcript.view == "whole" and not chats[0].transcript.turns[0].steps


def test_a_server_reaches_neither_another_nor_the_machines_own(host, server, port):
    agent = server()
    with socket.create_server(("127.0.0.1", port)) as machines:
        machines.setblocking(False)
        with host.conversation(agent) as first, host.conversation(agent) as second:
            place = first.send("=server.server_address").reply
            assert second.send(f"=socket.socket().connect_ex({place})").reply == str(
                errno.ECONNREFUSED
            )
            assert first.send(f"=socket.socket().connect_ex({place})").reply == "0"
        with pytest.raises(BlockingIOError):
            machines.accept()


def test_a_server_runs_where_the_warden_cannot_take_sockets(server, port):
    options = ["--command", "python server.py", "--root", server().root, "--network", "none"]
    url = ["--url", f"http://127.0.0.1:{port}"]
    done = without("pidfd_getfd", errno.EPERM, "try", *options, *url, "-m", "a", "-m", "b")
    assert "agent> a b" in done.stdout, done.stderr


def test_a_server_that_exits_or_never_listens_breaks_with_its_output(host, server):
    gone = converse(host, server(), "=[print('last words'), os._exit(3)]")
    assert (gone.ending, gone.reason) == (
        "crashed",
        "exit 3",
    ) and "last words" in gone.error.message
    deaf = converse(host, server(source="print('on 80'); input", load_timeout=20))
    assert deaf.ending == "load_error" and "status 0. It printed:\non 80" in deaf.error.message
    deaf = converse(host, server("deaf.sh", "echo on 80; sleep 60", load_timeout=2))
    assert "did not listen on port" in deaf.error.message and "on 80" in deaf.error.message


@pytest.mark.parametrize(
    ("name", "source", "work"),
    [
        ("server.py", PYTHON_SERVER, "=[time.time(), uuid.uuid4(), set('abcdef')]"),
        pytest.param("server.js", NODE_SERVER, "=[Date.now(), Math.random()]", marks=needs_node),
    ],
    ids=["python", "node"],
)
def test_a_command_replays_with_its_clock_and_its_ids(run, server, tmp_path, name, source, work):
    spec, agent = {"name": "a", "cases": [{"turns": [work, work]}]}, server(name, source)
    live, again = (
        [
            turn["reply"]
            for turn in run(spec, agent, **{mode: tmp_path / "tapes"})["conversations"][0]["turns"]
        ]
        for mode in ("record", "replay")
    )
    assert live == again and len(set(live)) == 2


CHATS = {
    "prompt.py": """
        import time
        print("Welcome")
        while True:
            said = input("You: ")
            print("You:", end=" ")
            time.sleep(0.15)
            print(f"\\x1b[1m{said}\\x1b[0m\\nis {len(said)} long")
        """,
    "lines.py": """
        import sys, time
        for said in sys.stdin:
            print("You:", said.strip())
            time.sleep(0.15)
            print(f"is {len(said) - 1} long")
        """,
    "lines.js": """
        require("node:readline").createInterface(process.stdin).on("line", (said) => {
          console.log("You:", said);
          setTimeout(() => console.log(`is ${said.length} long`), 150);
        });
        """,
    "editor.js": """
        const { createInterface } = require("node:readline/promises");
        const editor = createInterface(process.stdin, process.stdout);
        (async () => { for (;;) {
          const said = await editor.question("> ");
          console.log(`You: ${said}\\nis ${said.length} long`);
        } })();
        """,
    "buffered.c": """
        #include <stdio.h>
        #include <string.h>
        int main(void) {
            char said[9999];
            while (printf("> "), fgets(said, sizeof said, stdin))
                printf("You: %sis %zu long\\n", said, strlen(said) - 1);
        }
        """,
}
MARKS = {"js": needs_node, "c": needs_a_compiler, "py": ()}


@pytest.mark.parametrize("name", [pytest.param(n, marks=MARKS[n.split(".")[1]]) for n in CHATS])
def test_a_chat_has_finished_when_it_waits_for_input(host, write, name):
    agent = Agent(**program(write, name, CHATS[name]))
    said = replies(host, agent, "hello", "a\nb\x03c", "x" * 5000)
    assert said == [f"You: {text}\nis {len(text)} long" for text in ("hello", "a b c", "x" * 5000)]


def test_a_prompt_ends_the_turn_of_a_program_that_always_reads(host, write):
    source = """
        import queue, sys, threading, time
        lines = queue.Queue()
        threading.Thread(target=lambda: [lines.put(line) for line in sys.stdin]).start()
        while not print("ready>", end=""):
            print("Thinking about", lines.get().strip())
            print("a log", file=sys.stderr)
            time.sleep(0.6)
            print("Done")
        """
    found = converse(host, Agent(prompt="ready>", **program(write, "chat.py", source)), "it")
    assert (found.turns[0].reply, found.turns[0].logs) == ("Thinking about it\nDone", "a log\n")


def test_a_chat_that_exits_or_never_answers_breaks_with_its_output(host, write):
    options = program(write, "chat.sh", 'while read said; do echo "so far"; eval "$said"; done')
    gone = converse(host, Agent(**options), "exit 4")
    assert (gone.ending, gone.reason) == ("crashed", "exit 4") and "so far" in gone.error.message
    stuck = converse(host, Agent(timeout=1, **options), "sleep 60")
    assert stuck.ending == "timeout" and "so far" in stuck.turns[0].logs
    missing = converse(host, Agent(command="no-such-program", root=options["root"]))
    assert missing.ending == "load_error" and "no-such-program" in missing.error.message


def test_a_specs_command_runs_in_its_folder_and_can_be_reopened(write, tmp_path):
    write("while True: print(input('> '), open('data.txt').read())", "cli.py")
    write("kept", "data.txt")
    cases = [{"turns": ["a", {"say": "b", "expect": {"equals": "other"}}]}]
    agent = {"command": ["python", "cli.py"], "network": "none"}
    spec = write(json.dumps({"agent": agent, "cases": cases}), "a.spec27.yaml")
    found = as_json("run", spec, cwd=tmp_path, status=1)
    (conversation,) = found["conversations"]
    assert verdicts(found) == ["failed"] and conversation["agent"] == "python cli.py"
    assert "c kept" in spec27("try", "--from", conversation["id"], "-m", "c", cwd=tmp_path).stdout


def test_a_ceiling_keeps_a_command_to_the_folders_that_it_allows(write, tmp_path):
    options = program(write, "chat.sh", "while read said; do echo $said; done")
    with BlockingHost(ceiling=Ceiling(allow_read=[options["root"]], network="none")) as host:
        assert replies(host, Agent(**options), "hi") == ["hi"]
        for more in ({"root": tmp_path}, {"live_hosts": ["localhost:1"]}):
            with pytest.raises(ConfigError, match="ceiling"):
                converse(host, Agent(**options | more))
