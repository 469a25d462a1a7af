"""Stop whatever passes its limit of memory, processes or disk.

Most users have no cgroup to write to, so the limits are sampled. A process that has not run
cannot have grown, which lets a thousand idle conversations cost next to nothing.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable

from spec27_host.warden import processes, usage
from spec27_host.warden.loop import Loop
from spec27_host.warden.recipe import Recipe

_TICK = 0.02
_IDLE_PER_TICK = 40
_ENTRIES_AT_ONCE = 500  # A larger folder is measured in a thread.
_TASKS_PER_PROCESS = 16
_MIN_TASKS = 1024
_REST = 10  # After measuring one family, leave it for this many times as long as that took.


class Gauge:
    """One family's limits. `on_excess` is called once, with the name of the one that it passed."""

    def __init__(
        self,
        recipe: Recipe,
        head: int,
        folder: str,
        on_excess: Callable[[str], None],
        *,
        uncharged: Callable[[], int],
        apart: Callable[[int], bool] = lambda _: False,
    ) -> None:
        """`uncharged` gives the bytes in `folder` that are not the family's doing.

        `apart` picks out children that have gauges of their own.
        """
        self.active = True
        self._recipe = recipe
        self._folder = folder
        self._on_excess = on_excess
        self._uncharged = uncharged
        self._apart = apart
        self._members = [head]
        self._clock = 0
        self._walking = False
        self._rests_until = time.monotonic() + _TICK

    def has_run(self) -> bool:
        return self.active and usage.processor_time(self._members) != self._clock

    def sample(self, loop: Loop) -> None:
        if (started := time.monotonic()) >= self._rests_until:
            self.measure(loop)
            self._rests_until = started + min(1.0, _REST * (time.monotonic() - started))

    def measure(self, loop: Loop) -> None:
        recipe = self._recipe
        self._clock = usage.processor_time(self._members)
        self._members = processes.family_of(self._members[0], self._apart)
        used = usage.Usage(self._members)
        most_tasks = max(_MIN_TASKS, _TASKS_PER_PROCESS * recipe.processes)
        if recipe.processes and (used.processes > recipe.processes or used.tasks > most_tasks):
            self._exceed("processes")
        elif recipe.memory and used.memory_exceeds(recipe.memory):
            self._exceed("memory")
        elif recipe.disk and self._walking:
            self._clock = 0  # Look again once the walk that is under way has ended.
        elif recipe.disk:
            room = recipe.disk - used.nameless_on_disk
            limit = room + self._uncharged()
            if (size := usage.disk(self._folder, limit, _ENTRIES_AT_ONCE)) is not None:
                self._judge_disk(size, room)
                return
            self._walking = True
            loop.in_thread(
                lambda: usage.disk(self._folder, limit), lambda size: self._judge_disk(size, room)
            )

    def _judge_disk(self, size: int | None, room: int) -> None:
        self._walking = False
        # Asked again, since the warden may have copied a file during the walk.
        if size is not None and size > room + self._uncharged():
            self._exceed("disk")

    def _exceed(self, limit: str) -> None:
        if self.active:
            self.active = False
            self._on_excess(limit)


class Meter:
    """Samples busy families at every tick, and looks over the idle ones in rotation."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._busy: list[Gauge] = []
        self._idle: deque[Gauge] = deque()

    def add(self, gauge: Gauge) -> None:
        """It is dropped once it is no longer `active`."""
        if not self._busy and not self._idle:
            self._loop.later(_TICK, self._tick)
        self._busy.append(gauge)

    def _tick(self) -> None:
        due = self._busy + [
            self._idle.popleft() for _ in range(min(len(self._idle), _IDLE_PER_TICK))
        ]
        self._busy = []
        for gauge in due:
            if gauge.has_run():
                self._busy.append(gauge)
            elif gauge.active:
                self._idle.append(gauge)
        if self._busy or self._idle:
            self._loop.later(_TICK, self._tick)
        for gauge in self._busy.copy():
            gauge.sample(self._loop)
