"""The warden's record of one conversation: a family of processes and a scratch folder."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

from spec27._link import close_all
from spec27_host.warden import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spec27_host.warden.nursery import Nursery
    from spec27_host.warden.template import Template


class Cell:
    def __init__(self, number: int, nursery: Nursery, pipes: list[int]) -> None:
        self.number = number
        self.nursery = nursery
        self.pipes = pipes
        """The sandbox's ends of its inbox, outbox and logs, until they are handed to it."""
        self.template: Template | None = None
        self.scratch = ""
        self.pid = 0
        self.pidfd = -1
        self.doomed = False
        self.status: int | None = None
        """As `subprocess` gives it: negative for a signal."""
        self.cause: list[object] | None = None
        """Why the warden ended it or could not start it: a kind, then details."""

    def take_pipes(self) -> list[int]:
        pipes, self.pipes = self.pipes, []
        return pipes

    def kill(self) -> None:
        """Kill the head of the family. The rest then fall to the warden, which kills them."""
        self.doomed = True
        if self.pidfd >= 0:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self.pidfd, signal.SIGKILL)
        elif self.pid and self.status is None:
            processes.kill(self.pid)  # It is our own unreaped child, so the number is still its.

    def release(self) -> None:
        close_all(self.take_pipes())
        if self.pidfd >= 0:
            os.close(self.pidfd)
            self.pidfd = -1
