"""How the engine tells a store, a terminal or an event stream what is happening."""

from spec27_host.records.results import Result, Wait
from spec27_host.records.transcript import Turn


class Observer:
    """Is told of each event of one conversation as it happens. Override what you need."""

    async def on_start(self, result: Result) -> None:
        """The agent has loaded."""

    async def on_branch(self, result: Result) -> None:
        """The user has backtracked. `result` has only the turns that were kept."""

    async def on_wait(self, wait: Wait) -> None:
        """A person can now take the user's turn."""

    async def on_message(self, turn: Turn) -> None:
        """The user has spoken. The turn has no reply yet."""

    async def on_turn(self, turn: Turn) -> None:
        """A turn is over, with a reply or broken."""

    async def on_end(self, result: Result) -> None:
        """The conversation has ended, and is not scored yet."""

    async def on_result(self, result: Result) -> None:
        """The conversation has been scored. If it awaits the judge, this will be called again.

        This is also called after a cancellation, so save the result before any `await`.
        """
