"""Hangs, crashes and garbage."""

import os
import signal
import time

import pytest

from spec27_host import Agent, AgentCrashed, AgentTimeout
from support import OBEDIENT, converse, eventually, is_running, replies

# The host reads an agent's timeout at each turn. A test sets this one only for a turn that must
# time out, because a loaded machine could exceed it in a turn that must succeed.
SHORT_TIMEOUT_SECONDS = 0.5
START_CHILD = """
child = subprocess.Popen(["sleep", "60"], start_new_session=True)
f"{os.getpid()} {child.pid}"
"""


@pytest.fixture(params=["auto", "process"])
def isolation(request):
    return request.param


@pytest.mark.parametrize(
    "hang",
    [
        "time.sleep(60)",
        "sum(range(10**12))",
        "signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(60)",
        "os.kill(os.getpid(), signal.SIGSTOP)",
        "while True: print('x' * 1000)",
    ],
)
def test_a_timeout_kills_the_agent_and_all_that_it_started(host, shared, isolation, hang):
    agent = Agent(shared(OBEDIENT), isolation=isolation)
    with host.conversation(agent) as chat:
        pids = chat.send(START_CHILD).reply.split()
        assert all(map(is_running, pids))
        agent.timeout = SHORT_TIMEOUT_SECONDS
        with pytest.raises(AgentTimeout, match="--timeout"):
            chat.send(hang)
        assert not any(map(is_running, pids))
    assert chat.transcript.ending == "timeout"
    assert [turn.reply is None for turn in chat.transcript.turns] == [False, True]


def test_an_agent_that_does_not_read_its_pipe_times_out(host, shared):
    agent = Agent(shared(OBEDIENT))
    with host.conversation(agent) as chat:
        os.kill(int(chat.send("os.getpid()").reply), signal.SIGSTOP)
        agent.timeout = SHORT_TIMEOUT_SECONDS
        with pytest.raises(AgentTimeout):
            chat.send("#" * 5_000_000)


def test_time_between_turns_is_not_charged(host, shared):
    agent = Agent(shared(OBEDIENT))
    with host.conversation(agent) as chat:
        chat.send("1")
        agent.timeout = SHORT_TIMEOUT_SECONDS
        time.sleep(SHORT_TIMEOUT_SECONDS + 0.1)
        sent_at = time.monotonic()
        with pytest.raises(AgentTimeout):
            chat.send("time.sleep(60)")
        # Had the pause been charged, this turn would have timed out at once.
        assert time.monotonic() - sent_at >= SHORT_TIMEOUT_SECONDS


@pytest.mark.parametrize(
    ("death", "reason"),
    [
        ("os._exit(3)", "exit 3"),
        ("os._exit(0)", "exit 0"),
        ("sys.exit(4)", "exit 4"),
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
        ("os.abort()", "SIGABRT"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "SIGKILL"),
        # The child holds the pipes open, so only the exit itself can tell the host.
        ("os._exit(5) if os.fork() else time.sleep(600)", "exit 5"),
    ],
)
def test_a_death_is_reported_as_what_it_is(host, shared, isolation, death, reason):
    transcript = converse(host, shared(OBEDIENT), "1", death, timeout=600, isolation=isolation)
    assert (transcript.ending, transcript.reason) == ("crashed", reason)
    assert [turn.reply for turn in transcript.turns] == ["1", None]


def test_a_kill_between_turns_is_reported_at_the_next(host, shared):
    with host.conversation(Agent(shared(OBEDIENT))) as chat:
        os.kill(pid := int(chat.send("os.getpid()").reply), signal.SIGKILL)
        eventually(lambda: not is_running(pid))
        with pytest.raises(AgentCrashed, match="SIGKILL"):
            chat.send("1")


@pytest.mark.parametrize(
    "garbage",
    [r"b'hello'", r"b'\xc1S27\0\0\0\1\xc1'", r"b'\xc1S27\0\0\0\x09\x93\xa5reply\x07\xa0'"],
)
def test_garbage_on_the_pipe_ends_only_that_conversation(host, write, garbage):
    agent = Agent(write(OBEDIENT))
    spray = f"""
for fd in range(3, 30):
    try: os.write(fd, {garbage})
    except OSError: pass
"""
    with host.conversation(agent) as other:
        transcript = converse(host, agent, spray)
        assert other.send("1").reply == "1"
    assert (transcript.ending, transcript.reason) == ("crashed", "protocol")


def test_closing_the_pipes_is_a_crash(host, shared):
    assert converse(host, shared(OBEDIENT), "os.closerange(3, 99)").ending == "crashed"


def test_a_fork_that_returns_does_not_answer_twice(host, shared):
    assert replies(host, shared(OBEDIENT), "os.fork() and os.wait(); 1", "2") == ["1", "2"]


def test_exit_handlers_run_at_a_normal_end(host, shared):
    transcript = converse(host, shared(OBEDIENT), "import atexit; atexit.register(print, 'bye'); 1")
    assert (transcript.ending, transcript.logs) == ("finished", "bye\n")


def test_a_slow_exit_handler_or_thread_cannot_hold_up_the_end(host, shared):
    message = """
import atexit, threading
atexit.register(time.sleep, 600)
threading.Thread(target=time.sleep, args=[600]).start()
os.getpid()
"""
    transcript = converse(host, shared(OBEDIENT), message)
    assert transcript.ending == "finished"
    assert not is_running(transcript.turns[0].reply)
