"""The warden's record of one sandbox."""

from __future__ import annotations

import os
from _socket import socketpair

from spec27._link import Link, close_all
from spec27_host.warden import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import deque
    from collections.abc import Callable
    from typing import Any, Protocol

    from spec27_host.warden.limits import LimitMonitor
    from spec27_host.warden.policy.confinement import Confinement
    from spec27_host.warden.recipe import Recipe
    from spec27_host.warden.supervisor.denials import Denial
    from spec27_host.warden.supervisor.diverter import Diverter
    from spec27_host.warden.workdir.workdir import Workdir

    class Pool(Protocol):
        """What sandboxes, templates and their keeper need of a `SandboxPool`, which holds them."""

        recipe: Recipe
        waiting: deque[Sandbox]

        @property
        def confinement(self) -> Confinement: ...
        @property
        def launch(self) -> Callable[..., int]: ...
        def prepare_spare(self) -> None: ...
        def start_waiting(self) -> None: ...
        def wants_to_learn(self, sandbox: Sandbox) -> bool: ...
        def learn(self, sandbox: Sandbox, *lesson: Any) -> None: ...
        def on_preload_failure(self, template: Any, why: str) -> None: ...
        def on_template_exit(self, template: Any, status: int) -> None: ...

    class Forker(Protocol):
        """What sandboxes and their keeper need of the `Template` that forks them."""

        pool: Pool
        learns: bool
        sandboxes: dict[int, Sandbox]
        denials: list[Denial]

        def kill(self) -> None: ...
        def forget(self, sandbox: Sandbox) -> None: ...


class Sandbox:
    """One sandbox: a tree of processes, a scratch folder, and the descriptors that lead to them."""

    def __init__(self, number: int, pool: Pool) -> None:
        self.number = number
        self.pool = pool
        self.request: int | None = None
        """The host's number for the sandbox. None for a spare, which nobody has asked for yet."""
        self.template: Forker | None = None
        self.scratch = ""
        self.workdir: Workdir | None = None
        self.has_namespace = False
        self.confinement: Confinement | None = None
        self.pid = 0
        """The id of the root process, or 0 until the sandbox has started."""
        self.pidfd = -1
        self.held: list[int] = []
        """Descriptors to keep open for as long as the sandbox lives."""
        self.monitor: LimitMonitor | None = None
        self.early_denials: list[Denial] = []
        """Denials in its template or during its start, held until the host has the sandbox."""
        self.diverter: Diverter | None = None
        self.is_killed = False
        """Whether `kill` was called. A sandbox that is still starting is killed once it starts."""
        self.is_released = False
        self.status: int | None = None
        """The root process's exit status, as `subprocess` gives it: negative for a signal."""
        self.cause: list[object] | None = None
        """Why the warden ended the sandbox or could not start it: a kind, then details."""
        self._host_ends: list[int] = []

    @property
    def enforced_promises(self) -> list[str]:
        """The names of the promises that this sandbox's confinement enforces."""
        return self.confinement.enforced_promises if self.confinement else []

    @property
    def has_lost_its_folder(self) -> bool:
        """Whether something outside the sandbox has removed its scratch folder.

        The agent can remove all that is in the folder, but not the folder itself.
        """
        return not self.is_killed and not os.path.lexists(self.scratch)

    def make_pipes(self) -> list[int]:
        """Create the inbox, outbox and log pipes, and return the sandbox's ends of them."""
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
        """Create the channel on which the gateway sends a service requests, and return its end."""
        ours, theirs = (end.detach() for end in socketpair())
        self._host_ends.append(ours)
        return theirs

    def make_terminal(self) -> int:
        """Return a socket that holds a new pseudo-terminal, which a sandbox could not open itself.

        It has the master, two ends for the command, and one more that never blocks.
        """
        ours, theirs = (end.detach() for end in socketpair())
        link, ends = Link(ours, blocking=True), list[int]()
        try:
            ends += os.openpty()
            for flags in (os.O_RDWR, os.O_RDONLY | os.O_NONBLOCK):
                ends.append(os.open(os.ttyname(ends[1]), flags | os.O_NOCTTY))
        except OSError:
            close_all([*ends, theirs])
            raise
        else:
            link.send([], ends)
        finally:
            link.close()
        return theirs

    def add_diverter(self, diverter: Diverter) -> None:
        self.diverter = diverter
        self._host_ends.append(diverter.host_end)

    def take_host_ends(self) -> list[int]:
        """Return the host's ends of the pipes and the channel. The caller must close them."""
        ends, self._host_ends = self._host_ends, []
        return ends

    def kill(self) -> None:
        """Kill the root process. The warden then inherits the other processes, and kills them."""
        self.is_killed = True
        if self.monitor is not None:
            self.monitor.active = False
        if self.pidfd >= 0:
            processes.kill_by_pidfd(self.pidfd)
        elif self.pid and self.status is None:
            # The process is the warden's own unreaped child, so its id cannot have been reused.
            processes.kill(self.pid)

    def release(self) -> None:
        """Close all that the warden holds for this sandbox."""
        self.is_released = True
        # The monitor refers back to this sandbox, and a cycle would wait for the garbage collector.
        self.monitor = None
        if self.diverter is not None:
            self.diverter.close()
        if self.confinement is not None:
            self.confinement.release()
        close_all(self.take_host_ends() + self.held)
        if self.pidfd >= 0:
            os.close(self.pidfd)
            self.pidfd = -1
