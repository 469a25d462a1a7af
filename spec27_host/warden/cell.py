"""The warden's record of one conversation: a family of processes and a scratch folder."""

from __future__ import annotations

import os
from _socket import socketpair

from spec27._link import close_all
from spec27_host.warden import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spec27_host.warden.meter import Gauge
    from spec27_host.warden.nursery import Nursery
    from spec27_host.warden.policy.confinement import Confinement
    from spec27_host.warden.supervisor.denials import Denial
    from spec27_host.warden.supervisor.diverter import Diverter
    from spec27_host.warden.template import Template
    from spec27_host.warden.workdir.workdir import Workdir


class Cell:
    def __init__(self, number: int, nursery: Nursery) -> None:
        self.number = number
        self.nursery = nursery
        self.request: int | None = None
        """The host's number for it. None for a spare, which nobody has asked for yet."""
        self.template: Template | None = None
        self.scratch = ""
        self.workdir: Workdir | None = None
        self.has_namespace = False
        self.confinement: Confinement | None = None
        self.pid = 0
        self.pidfd = -1
        self.held: list[int] = []
        """Descriptors to keep open for as long as it lives."""
        self.gauge: Gauge | None = None
        self.early_denials: list[Denial] = []
        """Those of its template and its start, which the host hears once it has the sandbox."""
        self.diverter: Diverter | None = None
        self.doomed = False
        self.cleared = False
        self.status: int | None = None
        """As `subprocess` gives it: negative for a signal."""
        self.cause: list[object] | None = None
        """Why the warden ended it or could not start it: a kind, then details."""
        self._host_ends: list[int] = []

    @property
    def kept(self) -> list[str]:
        return self.confinement.kept if self.confinement else []

    @property
    def has_lost_its_folder(self) -> bool:
        """The agent can remove all that is in its scratch folder, but not the folder."""
        return not self.doomed and not os.path.lexists(self.scratch)

    def make_pipes(self) -> list[int]:
        """Returns the sandbox's ends of its inbox, its outbox and its logs."""
        ends: list[int] = []
        try:
            for _ in range(3):
                ends += os.pipe()
        except OSError:
            close_all(ends)
            raise
        inbox, requests, frames, outbox, logs, output = ends
        self._host_ends = [requests, frames, logs]
        return [inbox, outbox, output]

    def make_channel(self) -> int:
        """Returns a service's end of the channel on which the gateway brings it requests."""
        ours, theirs = (end.detach() for end in socketpair())
        self._host_ends.append(ours)
        return theirs

    def add_diverter(self, diverter: Diverter) -> None:
        self.diverter = diverter
        self._host_ends.append(diverter.host_end)

    def take_host_ends(self) -> list[int]:
        ends, self._host_ends = self._host_ends, []
        return ends

    def kill(self) -> None:
        """Kill the head of the family. The rest then fall to the warden, which kills them."""
        self.doomed = True
        if self.gauge is not None:
            self.gauge.active = False
        if self.pidfd >= 0:
            processes.kill_by_pidfd(self.pidfd)
        elif self.pid and self.status is None:
            processes.kill(self.pid)  # It is our own unreaped child, so the number is still its.

    def release(self) -> None:
        self.cleared = True
        self.gauge = None  # It refers back to this, and a cycle would wait for the collector.
        if self.diverter is not None:
            self.diverter.close()
        if self.confinement is not None:
            self.confinement.release()
        close_all(self.take_host_ends() + self.held)
        if self.pidfd >= 0:
            os.close(self.pidfd)
            self.pidfd = -1
