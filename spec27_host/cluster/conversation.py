"""A conversation whose sandbox is on a node."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import anyio
from msgspec.structs import asdict

from spec27_host.cluster.member import Member, NodeLost
from spec27_host.cluster.node import Report
from spec27_host.cluster.parcel import Parcel
from spec27_host.records import errors
from spec27_host.records.transcript import NODE_LOST, Ending, Failure, Turn
from spec27_host.runtime.conversation import Conversation
from spec27_host.runtime.pace import Pace
from spec27_host.runtime.request import Request

_PATIENCE = 60.0  # Ray takes about half of this to give up on a silent node.
_DYING = 2.0


class RemoteConversation(Conversation):
    def __init__(
        self,
        request: Request,
        member: Member,
        pace: Pace | None,
        on_end: Callable[[Conversation], None],
    ) -> None:
        super().__init__(request, _no_warden, pace, None, on_end)
        self._node = member.name
        self._member = member

    async def open_as(self, number: int, parcel: Parcel) -> None:
        """`number` is its agent's, on the node."""
        try:
            await self._member.install(number, parcel)
            await self._take(await self._member.ask("open", number, self._request.context))
        except BaseException:
            self._conclude(Ending.CANCELLED, None, None)
            self._leave()
            raise

    async def _turn(self, text: str) -> Turn:
        left = self._request.ends_at - time.monotonic()
        try:
            report = await self._member.ask("send", self.id, text, left)
            while report.wants_turn and self._pace is not None:
                await anyio.sleep(max(0, await self._pace.take() - time.monotonic()))
                report = await self._member.ask("proceed", self.id)
            await self._take(report)
        except NodeLost:
            message = f"The node {self._node} was lost."
            self._conclude(Ending.HOST_ERROR, NODE_LOST, Failure("HostError", message))
            raise errors.HostError(message) from None
        self._said.append((text, report.unmasked))
        return self.transcript.turns[-1]

    async def _close(
        self, ending: Ending, reason: str | None = None, failure: Failure | None = None
    ) -> None:
        if self.transcript.ending is None:
            with anyio.move_on_after(_PATIENCE, shield=True), suppress(NodeLost, errors.HostError):
                await self._take(await self._member.ask("close", self.id, ending, reason, failure))
        self._conclude(ending, reason, failure)  # All was said, so a node lost now costs nothing.
        self._leave()

    async def _take(self, report: Report) -> None:
        if (news := report.transcript) is not None:
            if news.reason in ("SIGKILL", "SIGTERM", "warden_died", "lost"):
                # A machine that is going down may kill a sandbox first, which is no agent's fault.
                await anyio.sleep(_DYING)
                await self._member.call("version")
            self.transcript.turns += news.turns
            for name, value in asdict(news).items():
                if name != "turns":
                    setattr(self.transcript, name, value)
        if report.error is not None:
            error = getattr(errors, report.error[0])(report.error[1])
            error.transcript = news and self.transcript
            raise error


def _no_warden() -> NoReturn:
    raise AssertionError("A node's own host starts its sandboxes.")
