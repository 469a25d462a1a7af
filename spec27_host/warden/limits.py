"""Stop a sandbox or template that exceeds its limit on memory, processes or disk.

Most users have no cgroup to write to, so the limits are sampled. A process that has not run cannot
have grown, which lets a thousand idle conversations cost next to nothing.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable

from spec27_host.warden import processes, usage
from spec27_host.warden.loop import Loop
from spec27_host.warden.recipe import Recipe

_TICK_SECONDS = 0.02
_MAX_GAP_SECONDS = 0.25
_IDLE_PER_TICK = 40
_ENTRIES_AT_ONCE = 500  # A larger folder is measured in a thread.
_TASKS_PER_PROCESS = 16
_MIN_TASKS = 1024
_PAUSE_FACTOR = 10  # After measuring a tree, pause for this many times as long as that took.


class LimitMonitor:
    """Measures one process tree against its limits.

    `on_excess` is called at most once, with the name of the limit that the tree exceeded.
    """

    def __init__(
        self,
        recipe: Recipe,
        root_pid: int,
        folder: str,
        on_excess: Callable[[str], None],
        *,
        uncharged_bytes: Callable[[], int],
        exclude: Callable[[int], bool] = lambda _: False,
    ) -> None:
        """Monitor the process `root_pid`, its descendants and `folder`.

        `uncharged_bytes` returns the bytes in `folder` that the warden put there. `exclude` picks
        out the children that have monitors of their own.
        """
        self.active = True
        self._recipe = recipe
        self._folder = folder
        self._on_excess = on_excess
        self._uncharged_bytes = uncharged_bytes
        self._exclude = exclude
        self._pids = [root_pid]
        self._clock = 0
        self._walking = False
        self._measured_at = time.monotonic()
        self._paused_until = self._measured_at + _TICK_SECONDS

    def has_run(self) -> bool:
        """Return whether any process of the tree has run since the last measurement."""
        return self.active and usage.processor_time(self._pids) != self._clock

    def sample(self, loop: Loop) -> None:
        """Measure the tree, unless it was measured too recently or has hardly run since then."""
        started = time.monotonic()
        if started >= self._paused_until and not self._has_hardly_run(started):
            self.measure(loop)
            self._paused_until = started + min(1.0, _PAUSE_FACTOR * (time.monotonic() - started))

    def _has_hardly_run(self, now: float) -> bool:
        """Whether the same processes have had less than a tick of processor time, and only lately.

        On a busy machine many trees take turns, and none can grow more than one does in a tick.
        """
        used = usage.processor_time(self._pids) - self._clock
        is_little = 0 <= used < _TICK_SECONDS * 1e9 and now < self._measured_at + _MAX_GAP_SECONDS
        return is_little and processes.process_tree(self._pids[0], self._exclude) == self._pids

    def measure(self, loop: Loop) -> None:
        """Measure the tree now, and report a limit that it exceeds."""
        recipe, self._measured_at = self._recipe, time.monotonic()
        self._clock = usage.processor_time(self._pids)
        self._pids = processes.process_tree(self._pids[0], self._exclude)
        used = usage.Usage(self._pids)
        most_tasks = max(_MIN_TASKS, _TASKS_PER_PROCESS * recipe.processes)
        if recipe.processes and (used.processes > recipe.processes or used.tasks > most_tasks):
            self._exceed("processes")
        elif recipe.memory and used.memory_exceeds(recipe.memory):
            self._exceed("memory")
        elif recipe.disk and self._walking:
            self._clock = 0  # Look again once the walk that is under way has ended.
        elif recipe.disk:
            room = recipe.disk - used.unlinked_on_disk
            limit = room + self._uncharged_bytes()
            if (size := usage.disk(self._folder, limit, _ENTRIES_AT_ONCE)) is not None:
                self._check_disk(size, room)
                return
            self._walking = True
            loop.in_thread(
                lambda: usage.disk(self._folder, limit), lambda size: self._check_disk(size, room)
            )

    def _check_disk(self, size: int | None, room: int) -> None:
        self._walking = False
        # The uncharged bytes are read again, since the warden may have copied a file meanwhile.
        if size is not None and size > room + self._uncharged_bytes():
            self._exceed("disk")

    def _exceed(self, limit: str) -> None:
        if self.active:
            self.active = False
            self._on_excess(limit)


class LimitSampler:
    """Runs all the monitors: those of busy trees at every tick, and the idle ones in rotation."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._busy: list[LimitMonitor] = []
        self._idle: deque[LimitMonitor] = deque()

    def add(self, monitor: LimitMonitor) -> None:
        """Start to run a monitor. It is dropped once it is not `active`."""
        if not self._busy and not self._idle:
            self._loop.later(_TICK_SECONDS, self._tick)
        self._busy.append(monitor)

    def _tick(self) -> None:
        idle_count = min(len(self._idle), _IDLE_PER_TICK)
        due = self._busy + [self._idle.popleft() for _ in range(idle_count)]
        self._busy = []
        for monitor in due:
            if monitor.has_run():
                self._busy.append(monitor)
            elif monitor.active:
                self._idle.append(monitor)
        if self._busy or self._idle:
            self._loop.later(_TICK_SECONDS, self._tick)
        for monitor in self._busy.copy():
            monitor.sample(self._loop)
