"""Work that forks share comes back in order, and is left to the caller if a fork fails."""

import subprocess
import sys

import pytest

from spec27_host import forks

SCRIPT = """
import os, psutil
from spec27_host import forks

def work(number):
    if number == 3:
        os.kill(os.getpid(), 9)
    return b"%d\\\\n" % number * 50_000

found = [(n, a == work(n) if a else a) for n, a in forks.answers_to(range(9), work)]
next(left := forks.answers_to(range(3), work))
left.close()
print(found[:4], found[-1], psutil.Process().children())
"""


@pytest.mark.skipif(forks.processors() < 2, reason="Nothing is forked on one processor.")
def test_answers_come_in_order_until_a_fork_is_killed():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.stdout == "[(0, True), (1, True), (2, True), (3, None)] (8, None) []\n", done.stderr
