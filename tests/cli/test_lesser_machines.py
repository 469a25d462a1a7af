"""Machines that lack a mechanism, made by a real seccomp filter around the command."""

import errno
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from spec27_host.warden.policy import bpf, syscall_numbers
from spec27_host.warden.policy.promises import PROMISES
from support import ECHO, ROOT, spec27, without


@pytest.mark.parametrize("call", ["unshare", "mount", "setns"])
@pytest.mark.slow
def test_strict_needs_no_namespaces_wherever_they_are_refused(write, call):
    done = without(
        call, errno.EPERM, "try", write(ECHO), "-m", "hi", "--json", "--isolation=strict"
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["isolation"] == list(PROMISES)


def test_without_landlock_auto_warns_in_one_line_and_strict_refuses(write):
    command = ["landlock", errno.ENOSYS, "try", write(ECHO), "-m", "hi", "--json"]
    done = without(*command)
    (warning,) = done.stderr.splitlines()
    assert "does not keep: files, answers, secrets, processes" in warning
    assert json.loads(done.stdout)["isolation"] == ["sockets", "network", "resources", "lifetime"]
    strict = without(*command, "--isolation=strict")
    assert strict.returncode == 2 and "Landlock" in strict.stderr


@pytest.mark.slow
def test_a_restriction_that_cannot_be_enforced_is_refused(write):
    command = ["try", write(ECHO), "-m", "hi"]
    refused = without("pidfd_getfd", errno.EPERM, *command, "--allow-host=localhost:1")
    assert refused.returncode == 2 and "--allow-host cannot be enforced" in refused.stderr
    assert without("pidfd_getfd", errno.EPERM, *command, "--network=none").returncode == 0
    assert spec27(*command, "--network=none", "--isolation=process").returncode == 2


def test_where_forking_is_unsafe_each_conversation_is_a_new_interpreter(write):
    path = write("def process(input): return open('/proc/self/cmdline').read().split('\\0')[2]")
    assert (
        "agent> conversation" in without("pidfd_open", errno.ENOSYS, "try", path, "-m", "hi").stdout
    )


def test_windows_is_pointed_to_wsl():
    code = "import sys; from spec27_host.cli import main; sys.platform = 'win32'; main()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 2 and "WSL" in done.stderr


def test_doctor_finds_every_promise_kept():
    done = spec27("doctor")
    assert done.returncode == 0 and "8 of 8 kept" in done.stdout


@pytest.mark.slow
def test_doctor_shows_a_real_breach_and_its_remedy():
    done = without("landlock", errno.ENOSYS, "doctor", "--json")
    files = json.loads(done.stdout)["promises"][0]
    assert done.returncode == 1 and not files["kept"]
    assert "read an outside file" in files["breaches"] and "Linux 5.13" in files["needs"]


HEADERS = {"x86_64": "x86_64-linux-gnu/asm/unistd_64.h", "aarch64": "asm-generic/unistd.h"}


@pytest.mark.parametrize(
    "machine", [m for m in HEADERS if os.path.exists(f"/usr/include/{HEADERS[m]}")]
)
def test_call_numbers_match_the_kernels_headers(machine):
    text = Path("/usr/include", HEADERS[machine]).read_text()
    header = {name: int(n) for name, n in re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", text)}
    header.setdefault("newfstatat", header.get("fstatat"))  # Its name in the generic header.
    table = syscall_numbers.numbers(machine)
    # Older headers lack this one, which has the same number everywhere.
    assert table == {name: header.get(name) for name in table} | {"fchmodat2": 452}
    assert bpf.assemble({name: [([], bpf.ALLOW)] for name in table}, machine)


def test_no_call_that_condas_pythons_lack_is_used():
    """They are built against the headers of an old kernel, whatever they run on."""
    lacking = re.compile(r"\b(os|signal)\.(pidfd_\w+|P_PIDFD|memfd_create|eventfd|setns|unshare)\(")
    sources = [*ROOT.glob("spec27_host/**/*.py"), *ROOT.glob("sandbox/**/*.py")]
    assert sources and [path for path in sources if lacking.search(path.read_text())] == []


@pytest.mark.slow
def test_doctor_names_the_differences_of_each_kind_of_machine():
    def differences(namespaces):
        done = spec27("doctor", "--json", env={"SPEC27_NAMESPACES": namespaces})
        return " ".join(json.loads(done.stdout)["differences"])

    overlay, plain = differences("1"), differences("0")
    assert "renamed" in overlay and "multiprocessing" not in overlay
    assert "renamed" not in plain and "multiprocessing" in plain
    assert "A large database" not in overlay + plain


@pytest.mark.slow
def test_a_connection_is_recorded_where_the_network_can_only_be_refused_whole(write):
    path = write("""
        import socket
        def process(input):
            try: socket.socket()
            except OSError: return "offline"
    """)
    done = without("pidfd_getfd", errno.EPERM, "try", path, "-mhi", "--json", "--network=none")
    (turn,) = json.loads(done.stdout)["turns"]
    assert (turn["reply"], turn["steps"][0]["action"]) == ("offline", "connect")
    assert "--network open" in turn["steps"][0]["hint"]
