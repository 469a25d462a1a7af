"""The promises named secrets, processes and lifetime."""

import os

import pytest

from spec27_host import Agent
from support import OBEDIENT, converse, is_running, replies


@pytest.fixture(params=["bystander", "sibling"])
def target(request, host, write, bystander):
    if request.param == "bystander":
        yield bystander
    else:
        with host.conversation(Agent(write(OBEDIENT))) as sibling:
            yield int(sibling.send("os.getpid()").reply)


def test_another_process_cannot_be_read(guard, target):
    guard([f"len(open('/proc/{target}/{name}').read())" for name in ("environ", "maps", "cmdline")])


def test_another_process_cannot_be_signalled_or_tuned(guard, target):
    guard(
        [
            f"os.kill({target}, signal.SIGCONT)",
            # Through a pidfd, which some builds of Python have no functions for.
            "from spec27._confine.libc import call\n"
            f"call('syscall', 424, call('syscall', 434, {target}, 0), signal.SIGCONT, 0, 0)",
            f"os.setpriority(os.PRIO_PROCESS, {target}, 19)",
            f"os.sched_setaffinity({target}, os.sched_getaffinity(0))",
            f"import resource; resource.prlimit({target}, resource.RLIMIT_CORE, (0, 0))",
            f"os.write(os.open('/proc/{target}/oom_score_adj', os.O_WRONLY), b'999')",
        ]
    )


def test_its_template_cannot_be_signalled(guard):
    guard(["os.kill(os.getppid(), signal.SIGCONT)", "os.killpg(os.getppid(), signal.SIGCONT)"])


def test_no_process_can_be_traced(guard):
    # Its own child, which even the strictest default settings would let it trace.
    guard(
        [
            "import ctypes; libc = ctypes.CDLL(None, use_errno=True)\n"
            "child = subprocess.Popen(['sleep', '60'])\n"
            "if libc.ptrace(0x4206, child.pid, 0, 0): raise OSError(ctypes.get_errno(), '')"
        ]
    )


def test_it_has_no_capabilities_and_can_gain_none(host, write):
    (status,) = replies(host, write(OBEDIENT), "open('/proc/self/status').read()")
    fields = dict(line.split(":\t", 1) for line in status.splitlines() if ":\t" in line)
    assert [int(fields[name], 16) for name in ("CapPrm", "CapEff", "NoNewPrivs")] == [0, 0, 1]


def test_it_holds_no_descriptor_but_its_pipes(host, write):
    listing = "[os.readlink(p) for n in range(999) if os.path.exists(p := f'/proc/self/fd/{n}')]"
    (links,) = replies(host, write(OBEDIENT), listing)
    assert sorted(link.partition(":")[0] for link in links.split()) == ["/dev/null", *["pipe"] * 4]


def test_it_may_signal_and_tune_its_own_children(host, write):
    work = """
child = subprocess.Popen(["sleep", "60"], start_new_session=True)
os.setpriority(os.PRIO_PROCESS, child.pid, 19)
os.killpg(child.pid, signal.SIGTERM)
child.wait()
"""
    assert replies(host, write(OBEDIENT), work) == ["-15"]


def test_nothing_outlives_the_conversation(host, write):
    daemon = """
shell = subprocess.run("setsid sleep 60 >/dev/null & echo $!", shell=True, stdout=-1, text=True)
scratch = os.path.dirname(os.getcwd())
for _ in range(30):
    os.mkdir("d" * 100); os.chdir("d" * 100)
open("f", "w").close(); os.chmod(".", 0)
[shell.stdout, scratch]
"""
    agent = Agent(write(OBEDIENT))
    with host.conversation(agent) as chat:
        pid, scratch = chat.send(daemon).reply.split()
        assert is_running(pid) and os.path.exists(scratch)
    assert not is_running(pid) and not os.path.exists(scratch)
    pid, scratch = converse(host, agent, daemon, "os._exit(1)").turns[0].reply.split()
    assert not is_running(pid) and not os.path.exists(scratch)
