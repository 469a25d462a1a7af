import pytest

from spec27_host import Agent
from support import OBEDIENT, converse, replies

MB = 2**20
LIMITS = {"memory": 60, "disk": 10, "processes": 8}
EXCESSES = {
    "memory": [
        f"held = b'x' * {100 * MB}",
        f"import mmap; m = mmap.mmap(-1, {100 * MB}); [m.write(b'x' * {MB}) for _ in range(100)]",
        "import ctypes; create = ctypes.CDLL(None).memfd_create\n"
        f"files = [os.write(create(b'', 0), b'x' * {5 * MB}) for _ in range(20)]",
        f"for _ in range(4): os.fork() or (b'x' * {25 * MB}, time.sleep(9))\ntime.sleep(WAIT)",
    ],
    "disk": [
        f"open('f', 'wb').write(b'x' * {20 * MB})",
        f"for n in range(20): open(os.environ['TMPDIR'] + f'/{{n}}', 'wb').write(b'x' * {MB})",
        "import tempfile; held = [tempfile.TemporaryFile() for _ in range(20)]\n"
        f"for file in held: file.write(b'x' * {MB})",
    ],
    "processes": [
        "for _ in range(20): subprocess.Popen(['sleep', '60'], start_new_session=True)",
        "for _ in range(20): os.system('sleep 60 &')",
    ],
}


@pytest.mark.parametrize("limit", LIMITS)
def test_passing_a_limit_ends_the_conversation_and_names_it(host, write, limit):
    path = write(OBEDIENT)
    agent = Agent(path, **{limit: LIMITS[limit]})
    for excess in EXCESSES[limit]:
        transcript = converse(host, agent, "WAIT = 30", excess)
        assert (transcript.ending, transcript.reason) == ("limit_exceeded", limit), excess
        assert f"--{limit}" in transcript.error.message
        replies(host, path, "WAIT = 0", excess, isolation="process")


def test_a_limit_holds_between_turns(host, write):
    later = f"import threading; threading.Timer(0.05, lambda: (b'x' * {100 * MB}, time.sleep(30)))"
    transcript = converse(host, write(OBEDIENT), later + ".start()", "time.sleep(30)", memory=60)
    assert transcript.reason == "memory"


def test_address_space_and_shared_pages_do_not_count(host, write):
    work = f"""
import mmap
room, held = mmap.mmap(-1, {2000 * MB}, mmap.MAP_PRIVATE), b"x" * {30 * MB}
for _ in range(4): os.fork() or time.sleep(60)
time.sleep(0.1)
"""
    assert replies(host, write(OBEDIENT), work, "1", memory=70) == ["", "1"]
