"""Keep track of the timers of an event loop that does not show them, as uvloop does not."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def keep_timers_of(loop: Any) -> None:
    """Give a loop such as uvloop the list of timers that asyncio's own has."""
    call_later, loop._scheduled = loop.call_later, set()  # noqa: SLF001

    def call_later_and_keep(delay: float, callback: Any, *given: Any, context: Any = None) -> Any:
        def call(*given: Any) -> None:
            loop._scheduled.discard(kept)  # noqa: SLF001
            callback(*given)

        def cancel() -> None:
            loop._scheduled.discard(kept)  # noqa: SLF001
            real.cancel()

        real, due = call_later(delay, call, *given, context=context), loop.time() + delay
        kept = _Timer(_callback=callback, _args=given, _context=context, cancel=cancel)
        vars(kept).update(when=lambda: due, cancelled=real.cancelled)
        loop._scheduled.add(kept)  # noqa: SLF001
        return kept

    loop.call_later = call_later_and_keep


class _Timer:
    def __init__(self, **members: Any) -> None:
        vars(self).update(members)
