"""Hold an agent's sandboxes back until its template has learned from the first one, the *scout*.

Any other would import the same packages for itself.
"""

from __future__ import annotations

import time
from collections.abc import Callable

from spec27_host.warden import usage
from spec27_host.warden.loop import Loop
from spec27_host.warden.sandbox import Sandbox

_IDLE_SECONDS, _MAX_SECONDS = 0.1, 2.0


class Scout:
    """Admits one sandbox. `on_release` is called if the others must go on without a lesson."""

    def __init__(self, loop: Loop, on_release: Callable[[], object]) -> None:
        self._loop = loop
        self._on_release = on_release
        self._is_out = self._is_over = False

    def admits(self, sandbox: Sandbox) -> bool:
        """Whether a sandbox may start now."""
        if self._is_over or self._is_out:
            return self._is_over
        self._is_out = True
        self._watch(sandbox, time.monotonic() + _MAX_SECONDS, -1)
        return True

    def end(self) -> None:
        self._is_over = True

    def _watch(self, sandbox: Sandbox, deadline: float, before: int) -> None:
        """Release the others once the scout only waits, as for a model, or takes too long."""
        if self._is_over:
            return
        used = usage.processor_time([sandbox.pid] if sandbox.pid else [])
        if used == before or time.monotonic() > deadline:
            self.end()
            self._on_release()
        else:
            self._loop.later(_IDLE_SECONDS, lambda: self._watch(sandbox, deadline, used))
