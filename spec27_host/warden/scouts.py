"""Hold most of an agent's sandboxes back until its template has learned from the first ones.

Those first ones are the *scouts*. Any more would each import the same packages for itself.
"""

from __future__ import annotations

import time
from collections.abc import Callable

from spec27_host.warden import usage
from spec27_host.warden.loop import Loop
from spec27_host.warden.sandbox import Sandbox

_MOST = 1
_IDLE_SECONDS, _MAX_SECONDS = 0.1, 2.0


class Scouts:
    """Admits the scouts. `on_release` is called if the others must go on without a lesson."""

    def __init__(self, loop: Loop, on_release: Callable[[], object]) -> None:
        self._loop = loop
        self._on_release = on_release
        self._sandboxes: list[Sandbox] = []
        self._is_over = False

    def admits(self, sandbox: Sandbox) -> bool:
        """Whether a sandbox may start now."""
        if self._is_over or len(self._sandboxes) >= _MOST:
            return self._is_over
        if not self._sandboxes:
            self._watch(time.monotonic() + _MAX_SECONDS, -1)
        self._sandboxes.append(sandbox)
        return True

    def end(self) -> None:
        self._is_over = True
        self._sandboxes.clear()

    def _watch(self, deadline: float, before: int) -> None:
        """Release the others once the scouts only wait, as for a model, or take too long."""
        if self._is_over:
            return
        used = usage.processor_time([each.pid for each in self._sandboxes if each.pid])
        if used == before or time.monotonic() > deadline:
            self.end()
            self._on_release()
        else:
            self._loop.later(_IDLE_SECONDS, lambda: self._watch(deadline, used))
