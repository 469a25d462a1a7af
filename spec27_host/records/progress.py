"""What the engine tells a store, a terminal or an event stream while it plays a case."""

from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from spec27_host.records.entries import Answered, Said
from spec27_host.records.results import Result, Wait


class Started(NamedTuple):
    """The agent has loaded. After a backtrack, the result has the turns that were kept."""

    result: Result


class Waiting(NamedTuple):
    """A person can now take the user's turn."""

    result: Result
    wait: Wait


class Finished(NamedTuple):
    """The conversation has ended, and is not scored yet."""

    result: Result


class Scored(NamedTuple):
    """The conversation has been scored. If it awaits the judge, it will be scored again.

    This also follows a cancellation, so an observer must save the result before any `await`.
    """

    result: Result


Progress = Started | Waiting | Said | Answered | Finished | Scored
"""The turns are entries of the conversation's log, with their secrets masked."""
Observer = Callable[[str, Progress], Awaitable[None]]
"""Is given a conversation's id, with each step of its progress."""


def progress_of(result: Result) -> Iterator[Progress]:
    """Yield what observers were told of a stored conversation's turns and its end."""
    # Until a conversation has ended, its record lacks the waits that have been answered.
    waits = {wait.turn_index: wait for wait in result.waits}
    for turn in result.turns:
        if turn.actor == "human":
            unknown = Wait(turn.index, turn.phase or "", None, turn.at or 0, 0)
            yield Waiting(result, waits.get(turn.index, unknown))
        yield from (Said(turn), Answered(turn))
    if (last := waits.get(len(result.turns))) and last.outcome in ("waiting", "timed_out"):
        yield Waiting(result, last)
    yield Finished(result)
