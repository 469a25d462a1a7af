"""The host's surroundings fail, and no agent is blamed or served wrongly for it."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from spec27_host import Agent, AgentTimeout, BlockingHost, Ceiling, ConfigError, Host, HostError
from support import (
    COMMAND,
    ECHO,
    OBEDIENT,
    OBEDIENT_JS,
    converse,
    eventually,
    needs_node,
    replies,
    with_mounts,
)

# A message is one digit, for tenths of a second, and then the number of characters to print.
SLOW = """
import time
def process(input):
    print("x" * int(input[1:]))
    time.sleep(int(input[0]) / 10)
    return "done" * 50_000
"""


@pytest.mark.slow
def test_a_full_disk_is_never_the_agents_fault(write, tmp_path):
    write(OBEDIENT)
    writes = [
        "with open('big', 'wb') as file: file.write(bytes(900_000))",
        "try: open('big', 'wb').write(bytes(900_000))\nexcept OSError: pass",
        "import tempfile\ntry:\n    with tempfile.TemporaryDirectory() as d: "
        "open(d + '/big', 'wb').write(bytes(900_000))\nexcept OSError: pass",
        "import sqlite3; db = sqlite3.connect('db')\n"
        "try: db.execute('CREATE TABLE t AS SELECT zeroblob(9e5)')\nexcept sqlite3.Error: pass",
    ]
    turns = [*writes, "raise KeyError", "'ENOSPC'"]
    cases = [{"turns": [turn, "1"], "expect": {"equals": "1"}} for turn in turns]
    spec = write(json.dumps({"agent": "agent.py", "concurrency": 1, "cases": cases}), "spec.json")
    (small := tmp_path / "small").mkdir()
    run = f"{' '.join(COMMAND)} run {spec} --json"
    script = f"mount -t tmpfs -o size=300k none {small} && TMPDIR={small} {run}"
    found = json.loads(with_mounts(script, cwd=tmp_path).stdout)["conversations"]
    assert [each["verdict"] for each in found] == ["unscored"] * 4 + ["failed", "passed"]
    assert "set TMPDIR" in found[0]["error"]["message"]
    done = subprocess.run([*COMMAND, "resume", "last", "--json"], cwd=tmp_path, capture_output=True)
    assert json.loads(done.stdout)["summary"]["passed"] == 5


def test_an_agent_cannot_claim_a_full_disk_that_has_room(host, shared):
    transcript = converse(host, shared(OBEDIENT), "raise OSError(28, 'No space left')", disk=1)
    assert transcript.ending == "agent_error"


@pytest.mark.parametrize(("last", "ending"), [("1 / 0", "agent_error"), ("os._exit(1)", "crashed")])
def test_an_agent_that_removes_its_own_files_is_still_to_blame(host, shared, last, ending):
    code = f"import shutil; shutil.rmtree(os.environ['TMPDIR']); {last}"
    assert converse(host, shared(OBEDIENT), code).ending == ending


@pytest.mark.parametrize("observe", [False, True])
@pytest.mark.parametrize("removed", ["", "*"])
def test_scratch_folders_that_a_cleaner_removes_are_made_again(write, scratch, observe, removed):
    write("x" * 2**21, "large.txt")
    hidden = write("answer", "answers.txt")
    agent = Agent(write(OBEDIENT), observe=observe, hide=[hidden])
    work = "open('new', 'w').close(); open(os.environ.get('SPEC27_GATEWAY_CA', 'new')).close()"
    with BlockingHost() as host, host.conversation(agent) as earlier:
        (root,) = scratch.iterdir()
        for _ in range(3):  # The next spare may be in the making.
            for path in root.glob(removed) if removed else [root]:
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(True)
            time.sleep(0.02)
        assert replies(host, agent, f"{work}; str(os.path.exists('answers.txt'))") == ["False"]
        with pytest.raises(HostError, match="removed the conversation's scratch folder"):
            earlier.send("open(os.environ['TMPDIR'] + '/new', 'w')")
    assert not list(scratch.iterdir())


NEEDS_ITS_FOLDER = """
import os, time
IMPORTED_BY = os.getpid()
if not os.path.exists(__file__ + ".later"):
    open(marker := os.environ["TMPDIR"] + "/importing", "w").close()
    while os.path.isdir(os.path.dirname(marker)):
        time.sleep(0.01)
    os._exit(1)
"""


def test_a_cleaner_that_breaks_a_templates_start_does_not_end_preloading(write, venv, scratch):
    (venv / "slow.py").write_text(NEEDS_ITS_FOLDER)
    agent = Agent(write("import slow" + OBEDIENT))
    with BlockingHost() as host, ThreadPoolExecutor() as pool:
        first = pool.submit(converse, host, agent, "1")
        marker = eventually(lambda: next(scratch.glob("*/t*/template/tmp/importing"), None))
        (venv / "slow.py.later").touch()
        shutil.rmtree(marker.parent)
        assert first.result().ending == "finished"
        assert replies(host, agent, "slow.IMPORTED_BY == os.getpid()") == ["false"]


def test_preloading_comes_back_after_a_cleaner_has_broken_every_start(write, venv, scratch):
    in_a_template = "if '/template/' in os.environ['TMPDIR'] and not"
    (venv / "slow.py").write_text(NEEDS_ITS_FOLDER.replace("if not", in_a_template))
    agent = Agent(write("import slow" + OBEDIENT))
    with BlockingHost() as host, ThreadPoolExecutor() as pool:
        first = pool.submit(converse, host, agent, "1")
        while not first.done():
            for marker in scratch.glob("*/t*/template/tmp/importing"):
                shutil.rmtree(marker.parent, ignore_errors=True)
        (venv / "slow.py").write_text(NEEDS_ITS_FOLDER.partition("if not")[0])
        is_forked = "slow.IMPORTED_BY != os.getpid()"
        eventually(lambda: replies(host, agent, is_forked) == ["true"])


MANY_AGENTS = """
import psutil, resource, sys
from spec27_host import Agent, BlockingHost, HostError
resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512))
with BlockingHost() as host:
    for number in range(int(sys.argv[2])):
        host.open(Agent(sys.argv[1], env={"N": str(number)})).close()
    print(psutil.Process().children()[0].num_fds() if int(sys.argv[2]) else 0)
    agent, chats = Agent(sys.argv[1]), []
    try:
        while True:
            chats.append(host.open(agent))
    except HostError as error:
        print(len(chats), error)
"""


@pytest.mark.slow
def test_idle_templates_hold_few_descriptors_and_give_way(write):
    def held_and_opened(agents):
        command = [sys.executable, "-c", MANY_AGENTS, write(ECHO), str(agents)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert "ulimit -n" in done.stdout and "max_conversations" not in done.stdout, done
        return list(map(int, done.stdout.split()[:2]))

    (_, fresh), (held, after) = held_and_opened(0), held_and_opened(32)
    assert held < 32 * 12 and after >= fresh - 5 > 80


def hears_and_stalls(kind, seconds, blocking):
    stalled = []

    async def listener(event):
        if event.type == kind and not stalled:
            stalled.append(time.monotonic())
            time.sleep(seconds) if blocking else await anyio.sleep(seconds)

    return listener


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("blocking", [False, True])
async def test_a_listener_that_stalls_changes_neither_a_timeout_nor_a_time(write, blocking):
    async with Host() as host:
        listener = hears_and_stalls("turn_started", 1.5, blocking)
        chat = await host.open(Agent(write(SLOW), timeout=0.2), on_event=listener)
        with pytest.raises(AgentTimeout):
            await chat.send("50")
        # With a blocked loop, this agent also waits for its prints to be read.
        for printed, most in [(0, 1.4), (500_000, 9)]:
            listener = hears_and_stalls("turn_started", 1.5, blocking)
            chat = await host.open(Agent(write(SLOW), timeout=1.4), on_event=listener)
            assert 0.1 <= (await chat.send(f"1{printed}")).seconds < most


@pytest.mark.slow
@needs_node
def test_a_late_reply_from_javascript_is_a_timeout_too(host, write):
    agent = Agent(write(OBEDIENT_JS, "agent.mjs"), timeout=0.2)
    with host.open(agent, on_event=lambda _: time.sleep(1)) as chat, pytest.raises(AgentTimeout):
        chat.send("new Promise(done => setTimeout(done, 500))")


def test_the_next_conversation_has_the_release_that_a_link_now_leads_to(host, write):
    for name in ("v1", "v2"):
        write(f"import os\nprocess = lambda _: '{name} ' + os.environ['N']", f"{name}/bot/agent.py")
        release = write(f"N={name}", f"{name}/vars.env").parent
    (current := release.with_name("current")).symlink_to("v1")
    agent = Agent(current / "bot/agent.py", root=current, env_file=current / "vars.env")
    with host.conversation(agent) as earlier:
        current.with_name("next").symlink_to("v2")
        os.replace(current.with_name("next"), current)
        shutil.rmtree(release.with_name("v1"))
        assert replies(host, agent) == ["v2 v2"] and earlier.send("hi").reply == "v1 v1"
    current.unlink()
    with pytest.raises(ConfigError, match="There is no agent file"):
        host.open(agent)


def test_a_transcript_has_a_limit_that_an_operator_can_lower(write):
    with BlockingHost(ceiling=Ceiling(max_transcript=1)) as host:
        transcript = converse(host, write(OBEDIENT), *["'x' * 400_000"] * 4)
        with pytest.raises(ConfigError, match="--max-transcript 2"):
            host.open(Agent(write(OBEDIENT), max_transcript=2))
    assert (transcript.ending, transcript.reason) == ("limit_exceeded", "max_transcript")
    assert [len(turn.reply or "") for turn in transcript.turns] == [400_000, 400_000, 0]
