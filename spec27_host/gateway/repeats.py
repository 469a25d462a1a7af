"""Notice when two exchanges show the same answer of a model, so that it is counted once."""

from spec27_host.gateway.reading import ParsedExchange
from spec27_host.records.transcript import ModelStep

_MAX_RECENT = 64


class Repeats:
    """Follows one conversation's calls to models, in the order in which they end.

    An answer is seen twice if it passes through a proxy that the agent runs, or if the agent
    fetches a response again.
    """

    def __init__(self) -> None:
        self.unfetched: set[str] = set()
        """The ids of the responses that are being made in the background."""
        self._counted: set[str] = set()
        self._unpaired: list[ParsedExchange] = []

    def count_once(self, new: ParsedExchange) -> None:
        """Change a new exchange, or an earlier one, if the other has the same answer."""
        if not isinstance(new.step, ModelStep):
            return
        if new.is_pending:
            self.unfetched.add(new.response_id)
            return
        self.unfetched.discard(new.response_id)
        if new.is_fetched and new.response_id in self._counted:
            new.leave_uncounted()
            return
        self._counted.add(new.response_id)
        for old in self._unpaired:
            own, real = (old, new) if old.is_own else (new, old)
            if _is_relayed(own, real):
                self._unpaired.remove(old)
                new.tokens = 0  # The limit on tokens has counted the earlier one.
                own.leave_uncounted()
                return
        self._unpaired = [*self._unpaired[-_MAX_RECENT:], new]


def _is_relayed(own: ParsedExchange, real: ParsedExchange) -> bool:
    """Whether a server in the sandbox has passed on the answer that it got from another."""

    def answer(each: ParsedExchange) -> object:
        return each.words.strip(), [(call.name, call.arguments) for call in each.calls]

    if not own.is_own or real.is_own:
        return False
    is_within = 0 <= real.step.started - own.step.started <= own.step.seconds
    return is_within and answer(own) == answer(real)
