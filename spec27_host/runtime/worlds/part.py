"""A service or a fixture while it runs, as the host calls it."""

import re

from msgspec.structs import replace

from spec27_host.records.conversation_log import ConversationLog
from spec27_host.records.traffic import Origin
from spec27_host.records.transcript import WORLD_ERROR, DeniedStep, Ending
from spec27_host.runtime.sessions.diagnosis import Breakdown
from spec27_host.runtime.sessions.exchange import Exchange
from spec27_host.runtime.sessions.guest import Guest
from spec27_host.runtime.sessions.request import Request
from spec27_host.runtime.worlds import states

# The guest answers these itself, so errors do not name them.
_BUILT_IN_CALLS = ("settle", "moment", "was asked")
_ABOUT_OPTIONS = "(For a service, write this option in its own entry, as in {path: …, root: .}.)"


class PartFailed(Exception):
    """Carries a Breakdown from a part of the world to the World method that returns it."""

    def __init__(self, breakdown: Breakdown) -> None:
        self.breakdown = breakdown


class Part:
    """One part of a world: a service or the fixture. Its methods raise PartFailed.

    `label` names the part, and is written to start a sentence.
    """

    def __init__(self, label: str, guest: Guest, *, is_service: bool) -> None:
        self.label = label
        self.guest = guest
        self.is_service = is_service
        self.is_cut_off = True
        """Whether it has no network, so that a request to it has no effect elsewhere."""
        self.functions: list[str] = []
        self.initial: bytes | None = None
        """The part's state before the first turn, as JSON text."""
        self.doubts: list[str] = []
        """Why the part's state may lack something that the agent did, as of the last `settle`."""

    async def set_up(self, failed_start: Breakdown | None, given: bytes) -> None:
        """Load the part and call its `setup`. `failed_start` is why its sandbox did not start."""
        found = failed_start or await self.guest.load_for_a_world()
        if isinstance(found, Breakdown):
            raise self.error(found, "did not load")
        self.functions = found
        if "setup" in found:
            await self.call("setup", given)

    async def state(self) -> bytes | None:
        if "state" not in self.functions:
            return None
        if not self.is_service:
            await self.settle()
        return await self.call("state")

    async def settle(self, argument: bytes = b"") -> None:
        """Let the part finish what it is doing, and take its doubts."""
        doubts = states.doubts_in(await self.call("settle", argument))
        self.doubts = [f"{self.label} {doubt}" for doubt in doubts]

    async def call(self, name: str, argument: bytes = b"") -> bytes:
        if isinstance(answer := await self.guest.call(name, argument), Breakdown):
            raise self.error(
                answer, "failed" if name in _BUILT_IN_CALLS else f"failed in {name.split()[-1]}()"
            )
        return answer

    def error(self, breakdown: Breakdown, what_it_did: str) -> PartFailed:
        """Reword a breakdown as this part's failure, which leaves the conversation unscored."""
        if breakdown.ending is Ending.HOST_ERROR:
            return PartFailed(breakdown)
        failure = breakdown.failure
        # The host's own words speak of an agent, which a service is not. An exception's are kept.
        is_its_own = failure.traceback and breakdown.ending is not Ending.CRASHED
        message = failure.message if is_its_own else _reworded_for_a_part(failure.message)
        hint = _reworded_for_a_part(failure.hint or "")
        if self.is_service and re.search(r" --[a-z]", f"{message} {hint}"):
            hint = f"{hint} {_ABOUT_OPTIONS}".strip()
        message = f"{self.label} {what_it_did}: {message}"
        failure = replace(failure, message=message, hint=hint or None)
        return PartFailed(Breakdown(Ending.HOST_ERROR, WORLD_ERROR, failure))


class ServiceExchange(Exchange):
    """Passes what a service prints on to the conversation's logs, with its name on each line."""

    def __init__(self, request: Request, origin: Origin, conversation: Exchange) -> None:
        super().__init__(ConversationLog(request.id, request.mask), request.limit)
        self._prefix = f"[{origin.authority}] ".encode()
        self._conversation = conversation
        self._is_at_line_start = True

    def on_log(self, data: bytes) -> None:
        super().on_log(data)
        text = data[:-1].replace(b"\n", b"\n" + self._prefix) + data[-1:]
        self._conversation.on_log(self._prefix + text if self._is_at_line_start else text)
        self._is_at_line_start = data.endswith(b"\n")

    def on_denial(self, step: DeniedStep) -> None:
        self.denials.append(step)
        self.on_log(f"[spec27] {_reworded_for_a_part(step.hint)} {_ABOUT_OPTIONS}\n".encode())


def _reworded_for_a_part(text: str) -> str:
    """Reword a message about the agent so that it fits a service or a fixture."""
    for phrase, other in (("The agent's", "Its"), ("The agent", "It"), ("the agent's", "its")):
        text = text.replace(phrase, other)
    return text.replace("the agent ", "it ")
