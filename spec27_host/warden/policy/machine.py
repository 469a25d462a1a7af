"""Find out what this machine can enforce, by doing it to a child and seeing that it holds."""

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
    """With no folder to try things in, a machine that enforces nothing."""

    def __init__(self, folder: str | None = None) -> None:
        self.has_proc = sys.platform == "linux" and os.path.isdir("/proc/self/task")
        self.landlock = 0
        """The version of Landlock's interface, or 0."""
        self.filters = False
        self.supervises = False
        """Whether the warden can be asked about a call, and read its arguments."""
        self.connects = False
        """Whether it can also take hold of the caller's socket."""
        self.mounter: Mounter | None = None
        self.why_no_namespaces = "they need Landlock"
        if folder is not None and self.has_proc:
            self._probe(folder)

    @property
    def diverts(self) -> bool:
        """Whether connections can be led to the gateway, if only on the warden's own sockets."""
        return self.connects or (self.supervises and _kernel() >= (5, 9))

    def describe(self) -> dict[str, str]:
        system = os.uname()
        seccomp = {
            "filters": self.filters,
            "a supervisor": self.supervises,
            "connections by host": self.connects,
        }
        without = (
            f"no ({self.why_no_namespaces}). No promise needs them, but multiprocessing does, "
            "for a /dev/shm of its own"
        )
        return {
            "system": f"{system.sysname} {system.release} on {system.machine}",
            "landlock": f"version {self.landlock}" if self.landlock else "no",
            "seccomp": ", ".join(name for name, works in seccomp.items() if works) or "no",
            "gateway": "sees every connection" if self.diverts else "sees only proxies' clients",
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
        held_to = os.environ.get("SPEC27_LANDLOCK_ABI", "")
        version = min(landlock.version(), int(held_to) if held_to.isdigit() else sys.maxsize)
        if not version:
            return

        def canary_is_refused(namespace: list[int]) -> bool:
            rules = landlock.new_ruleset(version)
            confine(heads_family=True, namespace=namespace, conversation_rules=rules)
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
        """Some systems allow a user namespace and refuse only a later step, so try them all."""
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
        program = bpf.assemble({"listen": [([], bpf.SUPERVISE)]})
        ours, theirs = (
            Link(e.detach(), blocking=True, takes_descriptors=True) for e in socketpair()
        )

        def wait_to_be_examined() -> bool:
            ours.close()
            confine(heads_family=True, syscalls=program, supervised=True)
            theirs.send([])
            return bool(theirs.receive())

        def examine(pid: int) -> None:
            theirs.close()
            try:
                ours.receive()
                self.filters = True
                # Letting a call go ahead, once it is approved, came with Linux 5.5.
                self.supervises = _kernel() >= (5, 5) and bool(read_memory(pid, id(program), 1))
                os.close(take_descriptor(pid, theirs.fd))
                self.connects = self.supervises
            except (EOFError, OSError):
                pass
            os.kill(pid, signal.SIGKILL)

        try:
            _in_child(wait_to_be_examined, examine)
        finally:
            ours.close()
            theirs.close()
        # A process can have only one supervisor, and the warden may have inherited one.
        self.filters = self.filters or _in_child(
            lambda: confine(heads_family=True, syscalls=program) is None
        )


def _kernel() -> tuple[int, ...]:
    parts = os.uname().release.replace("-", ".").split(".")[:2]
    return tuple(int(part) for part in parts if part.isdigit())


def _in_child(trial: Callable[[], bool], meanwhile: Callable[[int], None] | None = None) -> bool:
    if (pid := os.fork()) == 0:
        try:
            os._exit(0 if trial() else 1)
        finally:
            os._exit(1)
    if meanwhile is not None:
        meanwhile(pid)
    return os.waitpid(pid, 0)[1] == 0
