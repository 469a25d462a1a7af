import os
import subprocess
import sys

from support import ECHO

# The limit counts all of a user's processes, so the test finds one that leaves little room.
RUNS_OUT = """
import os, psutil, resource, sys
from spec27_host import Agent, BlockingHost, HostError
if os.geteuid() == 0:
    sys.exit("root ignores the limit")
mine = [p.info for p in psutil.process_iter(["uids", "num_threads"])]
used = sum(p["num_threads"] for p in mine if p["uids"] and p["uids"].real == os.getuid())
resource.setrlimit(resource.RLIMIT_NPROC, (used + 60, used + 60))
with BlockingHost() as host:
    chats = [host.open(agent := Agent(sys.argv[1]))]
    try:
        chats += [host.open(agent) for _ in range(300)]
    except HostError as error:
        print(error.transcript.ending, error, chats[0].send("still here").reply)
"""


def test_running_out_of_processes_says_what_to_raise(write):
    command = [sys.executable, "-c", RUNS_OUT, write(ECHO)]
    done = subprocess.run(command, capture_output=True, text=True)
    if os.geteuid() == 0:  # `test_ordinary_user.py` runs this again where the limit binds.
        assert "root ignores" in done.stderr
    else:
        assert all(text in done.stdout for text in ("host_error", "ulimit -u", "still here")), done
