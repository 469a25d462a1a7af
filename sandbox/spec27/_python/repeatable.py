"""Give a turn that is played again the same random numbers, ids and time.

The host gives each conversation a seed, and each turn a timestamp, its `moment`. Together they seed
the random generators, and the turn's clock starts from the moment.
"""

from __future__ import annotations

import asyncio
import os
import random
import sys
import time
import uuid
from contextlib import suppress
from types import SimpleNamespace

from spec27._channel import tell
from spec27._python import clock
from spec27._python.failures import is_authors_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_TICK_SECONDS = 0.001
_WAIT_SECONDS = 0.005
_WAITS_OF_A_LOOP = 10
_LONG_WAIT_SECONDS = 0.25
_MOMENT_BYTES = 32


class Repeatable:
    """Replaces the clock, `random` and `uuid4` with versions that depend only on seed and moment.

    Only the author's own code sees this clock. Libraries need a running one for their deadlines. If
    the conversation `is_replayed`, theirs is set back to the moment too, and so has the same date.
    """

    def __init__(
        self,
        seed: str,
        moment: float,
        waits: Any = None,
        *,
        is_replayed: bool,
        follows: int | None = None,
    ) -> None:
        self._name = seed
        self._waits = waits and ({*waits[0]}, {(at, n): seconds for at, n, seconds in waits[1]})
        self._is_replayed = is_replayed
        self._shared_file: int | None = None
        self._followed_file = follows
        self._real_time = time.time
        time.tzset()
        self.begin(moment)
        vars(uuid)["os"] = SimpleNamespace(**vars(os) | {"urandom": self._bytes_of_an_id})
        self._replace_the_clock(is_replayed)
        os.register_at_fork(before=self._count_a_fork, after_in_child=self._seed)

    def share(self) -> dict[str, str]:
        """Return the variables that make a command's processes repeatable too.

        They name a file. It starts with the turn's moment, and each process adds a byte to it,
        which gives that process a number, and so random numbers of its own.
        """
        path = os.path.join(os.environ["TMPDIR"], ".spec27-clock")
        self._shared_file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        self.begin(self._moment)
        replayed = "1" * self._is_replayed
        return {"SPEC27_SEED": self._name, "SPEC27_CLOCK": path, "SPEC27_IS_REPLAYED": replayed}

    @classmethod
    def following(cls, env: Mapping[str, str]) -> None:
        """Make a command's process repeatable, given the variables from `share`."""
        file = os.open(env["SPEC27_CLOCK"], os.O_RDWR | os.O_APPEND)
        os.write(file, b"+")
        seed = f"{env['SPEC27_SEED']} {os.lseek(file, 0, os.SEEK_CUR)}"
        moment = float(os.pread(file, _MOMENT_BYTES, 0))
        cls(seed, moment, is_replayed=bool(env.get("SPEC27_IS_REPLAYED")), follows=file)

    def _catch_up(self) -> None:
        """In a command's process, begin the turn that the conversation has reached."""
        if self._followed_file is not None:
            with suppress(OSError, ValueError):  # The program has closed all its files.
                if (
                    moment := float(os.pread(self._followed_file, _MOMENT_BYTES, 0))
                ) != self._moment:
                    self.begin(moment)

    def begin(self, moment: float) -> None:
        """Start a turn: set the clock to `moment`, and seed the generators from it."""
        if self._shared_file is not None:
            os.pwrite(self._shared_file, repr(moment).ljust(_MOMENT_BYTES).encode(), 0)
        self._moment = self._now = moment
        self._set_back = self._real_time() - moment
        self._readings: dict[object, tuple[float, int, float]] = {}
        self._forks = self._count = 0
        self._lag: float | None = None
        self._seed()

    def _count_a_fork(self) -> None:
        self._forks += 1

    def _seed(self) -> None:
        self._turns_seed = f"{self._name} {self._moment!r} {self._forks}"
        self._ids: dict[str, random.Random] = {}
        random.seed(self._turns_seed)
        if numpy := sys.modules.get("numpy.random"):
            numpy.seed(random.Random(f"ids {self._turns_seed}").getrandbits(32))

    def _bytes_of_an_id(self, size: int) -> bytes:
        """Give each library its own ids, so that one which traces in a thread shifts no others."""
        self._catch_up()
        caller = sys._getframe(1).f_back or sys._getframe(1)
        package = str(caller.f_globals.get("__name__")).partition(".")[0]
        key = "ids" if is_authors_file(caller.f_code.co_filename) else package
        if key not in self._ids:
            self._ids.setdefault(key, random.Random(f"{key} {self._turns_seed}"))
        return self._ids[key].randbytes(size)

    def _read(self) -> float:
        """Return the time. Each reading advances it, so that a loop which waits for a time ends."""
        self._catch_up()
        caller: Any = sys._getframe(1)
        while caller.f_code.co_filename == clock.__file__:
            caller = caller.f_back
        self._now += self._long_wait()
        # A line that reads the clock after many waits is a loop with a deadline. Its waits count.
        line, lag = (caller.f_code, caller.f_lineno), time.monotonic() - self._now
        last_lag, waits, waited = self._readings.get(line, (lag, 0, 0.0))
        if lag - last_lag > _WAIT_SECONDS:
            waits, waited = waits + 1, waited + lag - last_lag
        if waits >= _WAITS_OF_A_LOOP:
            self._now, lag, waited = self._now + waited, lag - waited, 0.0
        self._readings[line] = lag, waits, waited
        self._now += _TICK_SECONDS
        self._lag = time.monotonic() - self._now
        return self._now

    def _long_wait(self) -> float:
        """Return how long the agent has waited since its last reading, as for a slow server.

        The host keeps these, and a turn that is played again gets the same at the same readings.
        """
        self._count += 1
        if self._waits is None or self._lag is None:
            return 0
        played, known = self._waits
        if self._moment in played:
            return float(known.get((self._moment, self._count), 0))
        if (seconds := round(time.monotonic() - self._now - self._lag, 2)) < _LONG_WAIT_SECONDS:
            return 0
        tell("waited", self._moment, self._count, seconds)
        return seconds

    def _read_set_back(self) -> float:
        self._catch_up()
        return self._real_time() - self._set_back

    def _replace_the_clock(self, is_replayed: bool) -> None:
        sleep, async_sleep = time.sleep, asyncio.sleep

        async def async_sleep_on_both_clocks(delay: float, result: Any = None) -> Any:
            wakes_at = self._now + delay
            await async_sleep(delay)
            self._now = max(self._now, wakes_at)
            return result

        def sleep_on_both_clocks(seconds: float) -> None:
            sleep(seconds)
            self._now += seconds

        sleeps: clock.Functions = {(time, "sleep"): sleep_on_both_clocks}
        clock.replace(
            self._read,
            self._read_set_back if is_replayed else None,
            sleeps | {(asyncio, "sleep"): async_sleep_on_both_clocks},
        )
