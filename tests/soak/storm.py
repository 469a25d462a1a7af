"""Many conversations in one host, while a fifth misbehave and processes are killed at random."""

import gc
import os
import random
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import anyio
import psutil

from spec27_host import Agent, Host, Spec27Error
from spec27_host.runtime.sessions.guest import MAX_STARTS

AGENT = """
import os, signal, time
from spec27 import context

heard = 0

def process(input):
    global heard
    heard += 1
    if input.startswith("!"):
        exec(input[1:])
    return f"{context.conversation_id} {heard} {input}"
"""
CHILD = "if not os.fork(): os.setsid(); open('left', 'w'); os.execlp('sleep', 'sleep', '300')"
# What the agent is made to do, then its true ending and reason.
FAULTS = [
    ("raise KeyError", "agent_error", None),
    ("raise KeyError", "agent_error", None),
    ("time.sleep(300)", "timeout", None),
    ("os.kill(os.getpid(), signal.SIGSTOP)", "timeout", None),
    ("os._exit(3)", "crashed", "exit 3"),
    ("os.kill(os.getpid(), signal.SIGSEGV)", "crashed", "SIGSEGV"),
    ("print('x' * 300_000)", "finished", None),
    ("context.conversation_id *= 10_000", "limit_exceeded", "max_message"),
    (CHILD, "finished", None),
    (f"{CHILD}\nos._exit(4)", "crashed", "exit 4"),
]
AT_ONCE = 24


class Storm:
    source, faults = AGENT, FAULTS
    keeps_its_templates = True
    """Whether it has the same ones at rest before and after, so that the counts can be compared."""

    def __init__(self, host, path, seed):
        self.endings, self.killed = Counter(), set()
        self._host, self._random = host, random.Random(seed)
        self._agent = self.make_agent(path, max_message=0.01)
        self._hasty = self.make_agent(path, max_message=0.01, timeout=0.1)

    def make_agent(self, path, **options):
        return Agent(path, **options)

    def was_killed(self, transcript, chat):
        if transcript.reason == "SIGKILL":
            pid = chat and chat._session._caller.guest.sandbox.pid
            assert not pid or pid in self.killed, f"Nobody killed {transcript}"
        return transcript.reason == "SIGKILL"

    async def disturb(self):
        """Runs beside the conversations, until they are over."""

    def is_excused(self, transcript):
        """Whether `disturb` may have ended it."""
        return False

    def check_state(self, transcript, name, script):
        assert transcript.state is None

    async def blow(self, numbers):
        async def work():
            for number in numbers:
                await self._converse(f"c{number}")

        async with anyio.create_task_group() as killing:
            killing.start_soon(self._kill)
            killing.start_soon(self.disturb)
            async with anyio.create_task_group() as group:
                for _ in range(AT_ONCE):
                    group.start_soon(work)
            killing.cancel_scope.cancel()

    async def _kill(self):
        """Any descendant of the warden: a sandbox, a spare, a child of one, or the template."""
        while True:
            await anyio.sleep(self._random.uniform(0, 0.3))
            family = self.warden.children(recursive=self._random.random() < 0.8)
            with suppress(psutil.Error, IndexError):
                victim = self._random.choice(family)
                if victim.cmdline()[2:3] == ["template"]:
                    self.killed.add(victim.pid)
                    victim.kill()

    @property
    def warden(self):
        (only,) = psutil.Process().children()
        return only

    async def _converse(self, name):
        chance = self._random
        code, *expected = (
            chance.choice(self.faults) if chance.random() < 0.2 else ("", "finished", None)
        )
        hangs = expected[0] == "timeout"
        script = [f"{name}-{n}" for n in range(0 if hangs else chance.randint(1, 3))]
        if code:
            script.append(f"!{code}")
        chat = transcript = None
        kills_before = len(self.killed)
        patience = chance.uniform(0, 0.15) if chance.random() < 0.05 else None
        with anyio.move_on_after(patience) as scope:
            try:
                agent, context = self._hasty if hangs else self._agent, {"conversation_id": name}
                async with self._host.conversation(
                    agent, context=context, given={"name": name}
                ) as chat:
                    for text in script:
                        await chat.send(text)
            except Spec27Error as error:
                transcript = error.transcript
        transcript = chat.transcript if chat else transcript
        if transcript is None:
            assert scope.cancelled_caught, f"{name} has no transcript"
            self.endings["cancelled"] += 1
            return
        for turn in transcript.turns:
            assert turn.reply in (f"{name} {turn.index + 1} {script[turn.index]}", None), transcript
        found = [transcript.ending, transcript.reason]
        if self.was_killed(transcript, chat):
            found[1] = "SIGKILL"
        elif self.is_excused(transcript):
            pass
        elif found == ["host_error", "lost"]:  # A template was killed at each of its starts.
            assert len(self.killed) - kills_before >= MAX_STARTS - 1, transcript
        elif found[0] == "cancelled":
            assert scope.cancel_called, transcript
        else:
            assert found == expected and len(transcript.turns) == len(script), (script, transcript)
            self.check_state(transcript, name, script)
        self.endings[" ".join(filter(None, found))] += 1

    async def at_rest(self, scratch):
        for agent in (self._agent, self._hasty):  # So that a killed spare or template is back.
            async with self._host.conversation(agent, given={"name": ""}):
                pass
        await anyio.sleep(3)
        gc.collect()
        me, warden = psutil.Process(), self.warden
        counts = {
            "host's descriptors": me.num_fds(),
            "warden's descriptors": warden.num_fds(),
            "processes": len(me.children(recursive=True)),
            "scratch entries": sum(1 for _ in scratch.rglob("*")),
        }
        return counts, [process.memory_info().rss / 1e6 for process in (me, warden)]


async def storm(count, seed, kind=Storm):
    with tempfile.TemporaryDirectory() as name:
        (scratch := Path(name, "scratch")).mkdir()
        (path := Path(name, "agent/agent.py")).parent.mkdir()
        path.write_text(kind.source)
        tempfile.tempdir, descriptors = str(scratch), psutil.Process().num_fds()
        started = time.monotonic()
        async with Host() as host:
            weather = kind(host, path, seed)
            before, _ = await weather.at_rest(scratch)
            await weather.blow(iter(range(count // 5)))
            _, warm = await weather.at_rest(scratch)
            await weather.blow(iter(range(count // 5, count)))
            after, late = await weather.at_rest(scratch)
        tempfile.tempdir = None
        print(f"{count:,} conversations in {time.monotonic() - started:.0f} s")
        print(f"  {len(weather.killed)} processes killed; {dict(weather.endings.most_common())}")
        print(f"  Before: {before}\n  After:  {after}")
        print("  MB of the host and the warden, after a fifth and after all:", warm, late)
        assert weather.endings.total() == count and weather.endings["finished"] > count // 4
        assert weather.endings["host_error EMFILE"] < count // 100
        assert after == before or not weather.keeps_its_templates
        assert after["host's descriptors"] == before["host's descriptors"]
        killed = sum(n for ending, n in weather.endings.items() if "SIGKILL" in ending)
        assert killed <= len(weather.killed)
        assert killed or 0 < len(weather.killed) < 10  # A few kills may all hit idle spares.
        assert all(end < start + 10 for start, end in zip(warm, late, strict=True))
        assert not (os.listdir(scratch) or psutil.Process().children())
        assert psutil.Process().num_fds() == descriptors
