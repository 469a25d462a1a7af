"""The warden's main module, which answers the host.

The host sends these messages. REQUEST is the host's number for one sandbox.

    open REQUEST RECIPE       start a sandbox
    prepare COUNT RECIPE      start up to COUNT sandboxes ahead of need
    kill REQUEST              end a sandbox
    audit REQUEST HAS_FAILED  measure a sandbox now, and answer `audited` if it is within its limits
    learn REQUEST MODULES VARIABLES WORK IS_WHOLE
                              have the template import what this sandbox imported
    trust 0 NAME ALL EXTRA    store the certificates for the sandboxes whose recipes have this name
    describe 0                answer `machine`, with its mechanisms and the promises that it lacks

For each sandbox, the warden sends `started`, with the host's ends of the three pipes and of any
channel (a `Diverter`'s, or a service's). It then sends a `denied` for each action that was denied,
and exactly one `ended` when nothing of the sandbox is left. It may send a `notice` at any time.
"""

from __future__ import annotations

import os
import resource
import signal
import time
from contextlib import suppress

from spec27._confine import process_tree
from spec27._link import Link
from spec27_host.warden import processes
from spec27_host.warden.keeper import Keeper
from spec27_host.warden.loop import Loop, Peer
from spec27_host.warden.policy.promises import unenforced_promises
from spec27_host.warden.pool import SandboxPool
from spec27_host.warden.recipe import Recipe
from spec27_host.warden.scratch_root import ScratchRoot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


_MAX_POOLS = 32
_DESCRIPTORS_PER_POOL, _DESCRIPTORS_PER_SANDBOX = 50, 10  # More than either ever holds.
_IDLE_POOL_SECONDS = 300.0


class Warden:
    """Answers the host's messages, and has a pool of sandboxes for each recipe."""

    def __init__(self, descriptor: int, scratch_root: ScratchRoot) -> None:
        self._scratch_root = scratch_root
        self.loop = Loop()
        self.host = Peer(self.loop, Link(descriptor, blocking=False), self._on_message, self.stop)
        self.keeper = Keeper(self.loop, self.host, scratch_root.path, self.drop_idle_pools)
        self._pools: dict[bytes, SandboxPool] = {}
        self.loop.on_signal(signal.SIGTERM, self.stop)

    def stop(self) -> None:
        self.loop.running = False

    def _on_message(self, message: list[Any]) -> None:
        name, number, *arguments = message
        if name == "open":
            self._open(number, *arguments)
        elif name == "prepare":
            with suppress(OSError):  # A later `open` will report the error.
                self._scratch_root.repair()
                self._pool_for(*arguments).prepare(number)
        elif name == "trust":
            self._scratch_root.add_certificates(arguments[0], arguments[1:])
        elif name == "describe":
            machine = self.keeper.machine(confined=True)
            unenforced = unenforced_promises(machine, open_network=False)
            self.host.send(["machine", machine.describe(), unenforced])
        elif (sandbox := self.keeper.sandboxes_by_request.get(number)) is None:
            return  # The sandbox ended while this message was on its way.
        elif name == "kill":
            self.keeper.kill(sandbox)
        elif name == "learn":
            sandbox.pool.learn(sandbox, *arguments)
        elif name == "audit":
            (has_failed,) = arguments
            if has_failed and sandbox.has_lost_its_folder:
                sandbox.cause = ["scratch_removed"]
                self.keeper.kill(sandbox)
            if sandbox.monitor is not None and sandbox.monitor.has_run():
                sandbox.monitor.measure(self.loop)
            if not sandbox.is_killed:
                self.host.send(["audited", number])

    def _open(self, request: int, recipe: bytes) -> None:
        try:
            self._scratch_root.repair()
        except OSError as error:
            self.host.send(["ended", request, None, ["os_error", error.errno, str(error)], None])
            return
        pool = self._pool_for(recipe)
        if len(self._pools) > 1 and self._is_short_of_descriptors():
            self.drop_idle_pools(but=pool)
        pool.open(request)

    def _is_short_of_descriptors(self) -> bool:
        """Return whether three quarters of the allowed file descriptors are in use.

        The threshold leaves a margin, since a template takes a moment to give up its descriptors.
        """
        threshold = resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4
        at_most = _DESCRIPTORS_PER_POOL * len(self._pools)
        if at_most + _DESCRIPTORS_PER_SANDBOX * len(self.keeper.sandboxes_by_request) < threshold:
            return False
        try:
            return len(os.listdir("/dev/fd")) > threshold
        except OSError:
            return True

    def drop_idle_pools(self, but: object) -> None:
        """Free other agents' templates and spares, when the machine is short of a resource."""
        for recipe, pool in list(self._pools.items()):
            if pool is not but and not pool.waiting:
                self._pools.pop(recipe).start_over()

    def _pool_for(self, recipe: bytes) -> SandboxPool:
        """Return the pool for a packed recipe, creating it if there is none."""
        if recipe not in self._pools:
            self._drop_unused_pools(keep=_MAX_POOLS - 1)
            self._pools[recipe] = SandboxPool(self.keeper, Recipe(recipe))
        return self._pools[recipe]

    def _drop_unused_pools(self, keep: int) -> None:
        """Drop the pools that have long been idle, and the least recently used beyond `keep`."""
        for recipe, pool in sorted(self._pools.items(), key=lambda item: item[1].last_used):
            idle = time.monotonic() - pool.last_used > _IDLE_POOL_SECONDS
            if (idle or len(self._pools) > keep) and not pool.waiting:
                self._pools.pop(recipe).start_over()

    def housekeep(self) -> None:
        """Drop unused pools, now and at intervals."""
        self._drop_unused_pools(keep=_MAX_POOLS)
        self.loop.later(_IDLE_POOL_SECONDS / 5, self.housekeep)


def main(descriptor: str, host: str, root: str, when_to_probe: str) -> None:
    """Run the warden until the host goes away, then clean up and exit.

    The arguments come from the command line: the descriptor of the socket to the host, the host's
    process id, the path for the scratch root, and whether to probe the machine `now` or `later`.
    """
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    process_tree.adopt_orphans()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(OSError, ValueError):  # macOS reports a limit that it does not grant.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # This copy keeps the socket open until the exit, since the host takes its closing to mean that
    # the clean-up is done.
    os.dup(int(descriptor))
    try:
        os.stat(os.path.dirname(root))  # A TMPDIR that never existed is a mistake.
        scratch_root = ScratchRoot(os.path.realpath(root))
    except OSError as error:
        message = f"Cannot make a scratch folder ({error}). Set TMPDIR to a writable folder."
        Link(int(descriptor), blocking=True).send(["unfit", message])
        return
    warden = Warden(int(descriptor), scratch_root)
    with suppress(OSError):
        # A process that the host forked may hold the socket open after the host's death.
        warden.loop.watch(processes.open_pidfd(int(host)), warden.stop)
    try:
        if when_to_probe == "now":
            with suppress(OSError):  # The first sandbox probes again, and reports the error.
                warden.keeper.machine(confined=True)
        warden.housekeep()
        warden.loop.run()
    finally:
        warden.keeper.clean_up()
    os._exit(0)
