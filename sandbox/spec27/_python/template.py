"""The template: import what an agent needs once, then fork for each conversation.

None of the agent's own code runs here. The warden sends `plan`, then any number of `fork` and
`learn`. `warden/template.py` in the host lists the answers.

A fork pays for each page that it touches, so what it runs here is written close to the system
calls: `signal` and `os.environ` would cost it as much again as the fork itself.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import gc
import os
import select
import sys
from contextlib import contextmanager
from itertools import count

from spec27._confine import confine
from spec27._confine.libc import call
from spec27._link import NO_FOLDER, Link, close_all
from spec27._python import environ, first_uses, gateway_trust, loader, memory, reseed, scan, tls
from spec27._python.preload import Preloader, UnsafeToFork, folder_updaters
from spec27._python.speculative_imports import SpeculativeImports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from spec27._python.layout import Layout

_SIGNAL_SET_BYTES = 128
_FORKS_BEFORE_HUGE_PAGES = 32


class Template:
    def __init__(self, layout: Layout, workdir: str, link: int, printed: int) -> None:
        """`workdir` is where each fork's working directory is in its scratch folder.

        `printed` is the reading end of this process's own standard output and error.
        """
        self._layout = layout
        self._workdir = workdir
        self._link = Link(link, blocking=True, takes_descriptors=True)
        self._printed = printed
        self._output = b""
        self._speculative: SpeculativeImports | None = None
        self._is_service = self._has_channel = False
        self._folder_variables = [
            n for n in (b"HOME", b"TMPDIR") if os.environb.get(n) == os.getcwdb()
        ]
        self._after_fork: list[Callable[[], object]] = []

    def run(self, at_start: set[str]) -> list[int]:
        """Preload, and then fork whenever the warden asks.

        This returns only in a fork, with the descriptors of its conversation's two pipes and of any
        channel.
        """
        try:
            while not (messages := self._link.receive()):
                pass
            plan = messages[0][1]
            self._is_service, self._has_channel = plan["serves"], plan["has_channel"]
            found = scan.Scan(self._layout, os.fsdecode(plan["fixture"]))
            os.chdir("../files")
            own = loader.names_in(self._layout.import_path)
            preloader = Preloader(own, self._printed, plan["avoid"], self._link)
            with self._importing():
                self._preload(found, plan, preloader)
            lesson = None if found.may_patch else plan["lesson"]
            will_learn = not found.may_patch
            while True:
                if lesson is not None:
                    with self._importing():
                        self._learn(preloader, set(plan["private"]), *lesson[:-1])
                    will_learn = not lesson[-1]
                loader.prepare(self._layout, at_start)
                gc.freeze()  # The collector writes to what it visits, and a fork would copy it all.
                watched = [*found.files, *filter(os.path.isdir, sys.path[1:])]
                self._link.send(["ready", list(map(os.fsencode, watched)), will_learn])
                descriptors, lesson = self._serve()
                if lesson is None:
                    return descriptors
                loader.leave_the_agents_folders(self._layout)
                preloader.allow_children()
        except UnsafeToFork as why:
            self._link.send(["spoiled", str(why)])
        except EOFError:
            pass
        os._exit(0)

    @contextmanager
    def _importing(self) -> Iterator[None]:
        """Import in this block, and then work out what each fork must renew."""
        with memory.collecting_rarely(), reseed.tracking_seeds():
            yield
        self._after_fork = reseed.reseeders() + folder_updaters(self._workdir)
        if tempfile := sys.modules.get("tempfile"):
            tempfile.tempdir = None  # type: ignore[attr-defined]

    def _preload(self, found: scan.Scan, plan: dict[str, Any], preloader: Preloader) -> None:
        """Import the agent's leading imports, and the parts of the guest that it will need."""
        preloader.check()  # A .pth file or sitecustomize has already had its chance to run.
        self._output = preloader.output()
        leading = [*(["asyncio"] if found.is_async else []), *found.leading]
        imports = preloader.load_all(leading, set(plan["private"]))
        self._output += b"".join(imported.output for imported in imports)
        if found.is_async and "asyncio" in sys.modules:
            import spec27._python.async_session
        if found.uses_kit and not preloader.own_names & sys.stdlib_module_names:
            import spec27._skills
        if plan["fixture"] or b"SPEC27_GATEWAY_CA" in os.environb:
            import spec27._python.late_work
        if b"PYTHONHASHSEED" in os.environb and not preloader.own_names & sys.stdlib_module_names:
            import spec27._python.repeatable
        if plan["fixture"]:
            import spec27._world.fixture
        if self._is_service:
            import spec27._world.service
        if self._is_service and "asyncio" in sys.modules:
            import spec27._world.asgi  # noqa: F401

    def _learn(
        self,
        preloader: Preloader,
        private: set[str],
        modules: list[str],
        changed: list[str],
        work: list[str],
    ) -> None:
        """Import what an earlier conversation went on to import, and repeat its first-use work."""
        varying = private | set(changed)
        speculative = self._speculative.withdraw() if self._speculative else []
        speculative += preloader.load_all(modules, varying)
        if work:
            speculative.append(preloader.run(lambda: first_uses.repeat(work), varying))
        reads_certificates = gateway_trust.READS_CERTIFICATES in work
        if reads_certificates or gateway_trust.SKIPS_CERTIFICATES in work:
            tls.prebuild_contexts(are_for_replays=not reads_certificates)
        if speculative := [each for each in speculative if each.modules]:
            self._speculative = SpeculativeImports(speculative)
            sys.meta_path.insert(0, self._speculative)

    def _serve(self) -> tuple[list[int], list[Any] | None]:
        """Fork on request, and report each fork's exit.

        A fork returns its descriptors. The template returns only once it has a lesson to learn.
        """
        # With a handler, each fork would have to remove it, which waits for the supervisor.
        former_handler = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        former_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        signals = (1 << (signal.SIGCHLD - 1)).to_bytes(_SIGNAL_SET_BYTES, "little")
        exits = call("signalfd", -1, signals, os.O_NONBLOCK | os.O_CLOEXEC)

        def stop_serving() -> None:
            os.close(exits)
            signal.pthread_sigmask(signal.SIG_SETMASK, former_mask)
            if former_handler not in (signal.SIG_DFL, None):
                signal.signal(signal.SIGCHLD, former_handler)

        self._reap()
        forks = count(1)
        while True:
            ready, _, _ = select.select([self._link.fd, exits], [], [])
            if exits in ready:
                os.read(exits, 4096)
                self._reap()
            if self._link.fd not in ready:
                continue
            for name, *arguments in self._link.receive():
                if name == "learn":  # The warden sends nothing more until this is `ready` again.
                    stop_serving()
                    return [], arguments
                if descriptors := self._fork(arguments[0]):
                    stop_serving()
                    return self._become_sandbox(descriptors, arguments[1]), None
                if next(forks) == _FORKS_BEFORE_HUGE_PAGES:
                    memory.use_huge_pages()

    def _fork(self, cell: int) -> list[int] | None:
        """Fork. Return the new sandbox's descriptors in the child, and None in the template."""
        descriptors = self._link.take_descriptors()
        try:
            pid = os.fork()
        except OSError as error:
            self._link.send(["unforked", cell, error.errno])
        else:
            if pid == 0:
                if not descriptors:
                    os._exit(1)
                return descriptors
            self._link.send(["forked", cell, pid])
        close_all(descriptors)
        return None

    def _become_sandbox(self, descriptors: list[int], scratch: bytes) -> list[int]:
        """In a fork, take on the conversation's output, confinement and folders."""
        inbox, outbox, logs, *own = descriptors
        channel = [own.pop(0)] if self._has_channel else []
        self._link.close()
        os.close(self._printed)
        os.dup2(logs, 1)
        os.dup2(logs, 2)
        os.close(logs)
        confine(adopts_orphans=True, conversation_rules=own[0] if own else None, namespace=own[1:])
        close_all(own)
        home = scratch + b"/tmp"
        for name in self._folder_variables:
            environ.stored[name] = home
            os.putenv(name, home)
        try:
            os.chdir(home)
        except FileNotFoundError:
            os._exit(NO_FOLDER)
        for update in self._after_fork:
            update()
        if self._output:
            os.write(2, self._output)
        return [inbox, outbox, *channel]

    def _reap(self) -> None:
        try:
            # Reported before it is reaped, so that killing this process cannot lose its status.
            while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                # As in `subprocess`, a negative status is the signal that killed the child.
                status = child.si_status if child.si_code == os.CLD_EXITED else -child.si_status
                self._link.send(["exited", child.si_pid, status])
                os.waitpid(child.si_pid, 0)
        except ChildProcessError:
            pass
