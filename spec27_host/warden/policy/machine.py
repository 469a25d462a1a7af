"""Find out what this machine can enforce, by confining a child and checking that it holds."""

from __future__ import annotations

import os
import signal
import struct
import sys
from _socket import socketpair
from collections.abc import Callable

from spec27._confine import confine, landlock
from spec27._link import Link, close_all
from spec27_host.warden import scratch
from spec27_host.warden.mounter import Mounter
from spec27_host.warden.policy import bpf
from spec27_host.warden.policy.syscall_numbers import ARCHITECTURES
from spec27_host.warden.supervisor.caller import read_memory, take_descriptor


class Machine:
    """The kernel features that work here: Landlock, seccomp and namespaces.

    They are probed in `folder`. With no folder, this is a machine that enforces nothing.
    """

    def __init__(self, folder: str | None = None) -> None:
        self.has_proc = sys.platform == "linux" and os.path.isdir("/proc/self/task")
        self.landlock = 0
        """The version of Landlock's interface, or 0."""
        self.has_seccomp = False
        """Whether a seccomp filter can be installed."""
        self.can_supervise = False
        """Whether the warden can be asked about a call, and read its arguments."""
        self.can_take_sockets = False
        """Whether the warden can also take a copy of the caller's socket, to connect it."""
        self.mounter: Mounter | None = None
        self.why_no_namespaces = "they need Landlock"
        if folder is not None and self.has_proc:
            self._probe(folder)

    @property
    def can_divert(self) -> bool:
        """Whether the warden can redirect an agent's connections to the gateway.

        Where it cannot take the agent's sockets, it makes them for the agent, which needs Linux
        5.9.
        """
        return self.can_take_sockets or (self.can_supervise and _kernel() >= (5, 9))

    def describe(self) -> dict[str, str]:
        """Return each feature's state in words, for `spec27 doctor`."""
        system = os.uname()
        seccomp = {
            "filters": self.has_seccomp,
            "a supervisor": self.can_supervise,
            "connections by host": self.can_take_sockets,
        }
        without = (
            f"no ({self.why_no_namespaces}). No promise needs them, but multiprocessing does, "
            "for a /dev/shm of its own"
        )
        return {
            "system": f"{system.sysname} {system.release} on {system.machine}",
            "landlock": f"version {self.landlock}" if self.landlock else "no",
            "seccomp": ", ".join(name for name, works in seccomp.items() if works) or "no",
            "gateway": "sees every connection" if self.can_divert else "sees only proxies' clients",
            "namespaces": "yes" if self.mounter else without,
        }

    def _probe(self, folder: str) -> None:
        for name in ("", "/files", "/overlay", "/shm", "/lower"):
            os.mkdir(folder + name)
        try:
            os.close(os.open(f"{folder}/lower/canary", os.O_CREAT, 0o600))
            self._probe_landlock(folder)
            if os.uname().machine in ARCHITECTURES and struct.calcsize("P") == 8:
                self._probe_seccomp()
        finally:
            scratch.remove(folder)

    def _probe_landlock(self, folder: str) -> None:
        """Set `landlock` if a child with no rules really cannot read a file."""
        highest = os.environ.get("SPEC27_LANDLOCK_ABI", "")
        version = min(landlock.version(), int(highest) if highest.isdigit() else sys.maxsize)
        if not version:
            return

        def canary_is_refused(namespace: list[int]) -> bool:
            rules = landlock.new_ruleset(version)
            confine(adopts_orphans=True, namespace=namespace, conversation_rules=rules)
            try:
                os.open(f"{folder}/{'files' if namespace else 'lower'}/canary", os.O_RDONLY)
            except PermissionError:
                return True
            return False

        if namespace := self._probe_namespace(folder):
            if _in_child(lambda: canary_is_refused(namespace)):
                self.landlock = version
            else:
                self.drop_namespaces("a process could not enter one")
            close_all(namespace)
        if not self.landlock and _in_child(lambda: canary_is_refused([])):
            self.landlock = version

    def _probe_namespace(self, folder: str) -> list[int]:
        """Start the mounter, and return the descriptors of a trial namespace, or none on failure.

        Some systems allow a user namespace and refuse only a later step, so every step is tried.
        """
        if os.environ.get("SPEC27_NAMESPACES") == "0":
            self.why_no_namespaces = "SPEC27_NAMESPACES is 0"
            return []
        try:
            self.mounter = Mounter()
            try:
                return self.mounter.build(folder, f"{folder}/files", [f"{folder}/lower"])
            except OSError:
                # A private /dev/shm is worth having even where overlays are refused.
                os.link(f"{folder}/lower/canary", f"{folder}/files/canary")
                return self.mounter.build(folder, f"{folder}/files", [])
        except OSError as error:
            self.drop_namespaces(error.strerror or str(error))
            return []

    def drop_namespaces(self, why: str) -> None:
        if self.mounter is not None:
            self.mounter.close()
        self.mounter, self.why_no_namespaces = None, why

    def _probe_seccomp(self) -> None:
        """Find whether a filter works, and how far the warden can inspect a filtered process."""
        program = bpf.assemble({"listen": [([], bpf.SUPERVISE)]})
        ours, theirs = (
            Link(e.detach(), blocking=True, takes_descriptors=True) for e in socketpair()
        )

        def wait_to_be_examined() -> bool:
            ours.close()
            confine(adopts_orphans=True, syscalls=program, supervised=True)
            theirs.send([])
            return bool(theirs.receive())

        def examine(pid: int) -> None:
            theirs.close()
            try:
                ours.receive()
                self.has_seccomp = True
                # Letting a call go ahead, once it is approved, came with Linux 5.5.
                self.can_supervise = _kernel() >= (5, 5) and bool(read_memory(pid, id(program), 1))
                os.close(take_descriptor(pid, theirs.fd))
                self.can_take_sockets = self.can_supervise
            except (EOFError, OSError):
                pass
            os.kill(pid, signal.SIGKILL)

        try:
            _in_child(wait_to_be_examined, examine)
        finally:
            ours.close()
            theirs.close()
        # A process can have only one supervisor, and the warden may have inherited one.
        self.has_seccomp = self.has_seccomp or _in_child(
            lambda: confine(adopts_orphans=True, syscalls=program) is None
        )


def _kernel() -> tuple[int, ...]:
    parts = os.uname().release.replace("-", ".").split(".")[:2]
    return tuple(int(part) for part in parts if part.isdigit())


def _in_child(trial: Callable[[], bool], meanwhile: Callable[[int], None] | None = None) -> bool:
    """Run `trial` in a fork, and return whether it returned True.

    `meanwhile` runs in this process, and gets the fork's id.
    """
    if (pid := os.fork()) == 0:
        try:
            os._exit(0 if trial() else 1)
        finally:
            os._exit(1)
    if meanwhile is not None:
        meanwhile(pid)
    return os.waitpid(pid, 0)[1] == 0
