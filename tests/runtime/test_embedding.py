"""The API, on asyncio and trio."""

import inspect
import os
import random
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import psutil
import pytest

from spec27_host import (
    Agent,
    AgentError,
    BlockingHost,
    ConfigError,
    ConversationEnded,
    Host,
    HostError,
)
from support import COUNTER, ECHO, OBEDIENT, eventually, is_running, replies

pytestmark = pytest.mark.anyio


async def test_one_conversations_fate_is_its_own(write):
    path, endings = write(OBEDIENT), {}

    async def play(message):
        agent = Agent(path, timeout=1.5 if expected[message] == "timeout" else None)
        async with host.conversation(agent) as chat:
            try:
                await chat.send(message)
            except AgentError as error:
                assert error.transcript is chat.transcript
        endings[message] = chat.transcript.ending

    expected = {
        "os._exit(1)": "crashed",
        "while 1: 0": "timeout",
        "x": "agent_error",
        "1": "finished",
    }
    async with Host() as host, anyio.create_task_group() as group:
        for message in expected:
            group.start_soon(play, message)
    assert endings == expected


async def test_open_send_and_close_in_different_tasks(write):
    results = []

    async def in_task(function, *arguments):
        async def run():
            results.append(await function(*arguments))

        async with anyio.create_task_group() as group:
            group.start_soon(run)
        return results[-1]

    async with Host() as host:
        chat = await in_task(host.open, Agent(write(COUNTER)))
        assert (await in_task(chat.send, "hi")).reply == "1: hi"
        await in_task(chat.aclose)
        await chat.aclose()
    assert chat.transcript.ending == "finished"


async def test_turns_sent_at_once_take_turns(write):
    agent = Agent(write(COUNTER))
    async with Host() as host, host.conversation(agent) as chat, anyio.create_task_group() as group:
        for number in range(20):
            group.start_soon(chat.send, str(number))
    assert [t.reply for t in chat.transcript.turns] == [
        f"{t.index + 1}: {t.user}" for t in chat.transcript.turns
    ]
    assert len(chat.transcript.turns) == 20


async def test_further_opens_wait_for_a_free_place(write):
    agent = Agent(write(COUNTER))
    async with Host(max_conversations=1) as host:
        first = await host.open(agent)
        with anyio.move_on_after(0.3) as waited:
            await host.open(agent)
        assert waited.cancelled_caught
        await first.aclose()
        with pytest.raises(AgentError):
            await host.open(Agent(write("", "empty.py")))
        assert (await (await host.open(agent)).send("hi")).reply == "1: hi"


async def test_closing_during_a_turn_cancels_it(write):
    started = anyio.Event()

    async def hang():
        with pytest.raises(ConversationEnded):
            await chat.send("print(os.getpid()); time.sleep(60)")

    async def listen(event):
        if event.type == "log":
            started.set()

    async with Host() as host, anyio.create_task_group() as group:
        chat = await host.open(Agent(write(OBEDIENT)), on_event=listen)
        group.start_soon(hang)
        await started.wait()
        await chat.aclose()
    assert chat.transcript.ending == "cancelled"
    assert not is_running(chat.transcript.turns[0].logs)


async def test_a_closed_host_ends_what_is_open_and_opens_no_more(write):
    agent = Agent(write(OBEDIENT))
    async with Host() as host:
        chat = await host.open(agent)
        pid = (await chat.send("os.getpid()")).reply
    assert chat.transcript.ending == "cancelled" and not is_running(pid)
    with pytest.raises(HostError, match="closed"):
        await host.open(agent)


@pytest.mark.slow
async def test_cancelling_at_any_point_leaves_nothing(write, scratch):
    agent, rng, me = Agent(write(OBEDIENT)), random.Random(2), psutil.Process()
    before = (me.num_fds(), me.children())
    async with Host(max_conversations=1) as host:
        for limit in [0, 0.01, 0.05, 0.1, 30] + [rng.random() * 0.015 for _ in range(100)]:
            with anyio.move_on_after(limit):
                async with host.conversation(agent) as chat:
                    await chat.send("open('mine', 'w').close()")
                    await chat.send("os.fork() or time.sleep(60)")
            assert me.num_fds() <= before[0] + 1
            assert not [path for path, _, files in os.walk(scratch) if "mine" in files]
        (warden,) = set(me.children()) - set(before[1])
        family = warden.children(recursive=True)
        assert len(family) <= 3  # The template, its spare, and the helper that mounts.
    assert (me.num_fds(), me.children()) == before
    assert not any(is_running(process.pid) for process in family)
    assert not os.listdir(scratch)


HOLDS_ONE_OPEN = """
import sys, time
from spec27_host import Agent, BlockingHost
chat = BlockingHost().open(Agent(sys.argv[1], isolation=sys.argv[2]))
chat.send("child = subprocess.Popen(['sleep', '60'], start_new_session=True); open('f', 'w'); 1")
print(chat.send("child.pid").reply, flush=True)
chat.send("while True: pass")
"""


@pytest.mark.parametrize("isolation", ["auto", "process"])
def test_killing_the_host_leaves_nothing(write, scratch, isolation):
    command = [sys.executable, "-c", HOLDS_ONE_OPEN, write(OBEDIENT), isolation]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as service:
        child = int(service.stdout.readline())
        family = [process.pid for process in psutil.Process(service.pid).children(recursive=True)]
        assert child in family and os.listdir(scratch)
        os.killpg(service.pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_running, family)))
    assert not os.listdir(scratch)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.slow
def test_a_dead_template_is_replaced_and_its_conversations_go_on(host, write, how):
    agent = Agent(write(OBEDIENT))
    with host.conversation(agent) as chat:
        os.kill(template := int(chat.send("os.getppid()").reply), how)
        assert chat.send("1").reply == "1"
    assert chat.transcript.ending == "finished"
    assert str(template) not in [replies(host, agent, "os.getppid()")[0] for _ in range(2)]


def test_a_dead_warden_is_a_host_error_and_is_replaced(write, scratch):
    agent = Agent(write(OBEDIENT))
    with BlockingHost() as host:
        chat = host.open(agent)
        family = chat.send(
            "f\"{os.getpid()} {subprocess.Popen(['sleep', '60']).pid}\""
        ).reply.split()
        psutil.Process(int(family[0])).parent().parent().kill()
        with pytest.raises(HostError):
            chat.send("time.sleep(60)")
        assert chat.transcript.ending == "host_error"
        eventually(lambda: not any(map(is_running, family)))
        assert replies(host, agent, "1") == ["1"]
    eventually(lambda: not os.listdir(scratch))


async def test_running_out_of_descriptors_says_what_to_raise(write):
    agent, limits = Agent(write(COUNTER)), resource.getrlimit(resource.RLIMIT_NOFILE)
    async with Host() as host:
        chats = [await host.open(agent)]
        resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 20, limits[1]))
        try:
            with pytest.raises(HostError, match="ulimit -n") as raised:
                for _ in range(100):
                    chats.append(await host.open(agent))
            assert raised.value.transcript.ending == "host_error"
            await chats.pop().aclose()
            chats.append(await host.open(agent))
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert {(await chat.send("hi")).reply for chat in chats} == {"1: hi"}


def test_an_unusable_temporary_folder_is_a_host_error(write, scratch):
    scratch.rmdir()
    with BlockingHost() as host, pytest.raises(HostError, match="TMPDIR"):
        host.open(Agent(write(COUNTER)))


def test_the_blocking_host_serves_many_threads(host, shared):
    agent = Agent(shared(COUNTER))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: replies(host, agent, str(n), "x"), range(24)))
    assert results == [[f"1: {n}", "2: x"] for n in range(24)]


def test_the_host_leaves_its_process_as_it_was(write):
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    with subprocess.Popen(["sh", "-c", "exit 9"]) as own, BlockingHost() as host:
        assert replies(host, write(COUNTER)) == ["1: hi"]
    assert own.returncode == 9
    assert [signal.getsignal(number) for number in signal.valid_signals()] == handlers


@pytest.mark.parametrize(
    "options",
    [
        {"memory": 600},
        {"network": "open"},
        {"allow_hosts": ["127.0.0.1:2"]},
        {"allow_read": ["/etc"]},
        {"allow_write": ["/etc"]},
        {"secrets": ["PATH"]},
        {"isolation": "process"},
        {"keep_scratch": True},
    ],
)
def test_an_agent_that_asks_for_more_than_the_ceiling_is_refused(write, options):
    with BlockingHost(ceiling={"memory": 500, "allow_hosts": ["127.0.0.1:1"]}) as host:
        flag = next(iter(options)).replace("_", "-").removesuffix("s")
        with pytest.raises(ConfigError, match=f"ceiling.*--{flag}"):
            host.open(Agent(write(COUNTER), **options))


def test_an_agent_that_asks_for_nothing_gets_no_more_than_the_ceiling(write):
    with BlockingHost(ceiling={"memory": 50}) as host:
        with host.conversation(Agent(write(OBEDIENT))) as chat, pytest.raises(AgentError):
            chat.send("held = b'x' * 200_000_000")
        assert chat.transcript.reason == "memory"


def test_a_ceiling_has_a_rule_for_every_option(write):
    """An option that it does not know is refused, so each must be known when it is harmless."""
    agent = Agent(write(ECHO))
    options = {name: getattr(agent, name) for name in inspect.signature(Agent).parameters}
    named = Agent(**options | {"env_file": write("A=1", "vars"), "node": "node", "rate_limit": 9e9})
    with BlockingHost(ceiling={}) as capped:
        assert replies(capped, named, "hi") == ["hi"]
    with pytest.raises(TypeError, match="timeuot"):
        Agent(agent.path, timeuot=1)
