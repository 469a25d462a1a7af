"""The mounter: a helper process that builds a mount namespace for each sandbox.

A template cannot do that, because a process under Landlock cannot mount.
`spec27/_confine/namespaces.py` has the details.
"""

from __future__ import annotations

import errno
import os
import select
import signal
import time
from _socket import socketpair
from collections.abc import Sequence

from spec27._confine.namespaces import Builder
from spec27._link import Link, close_all

_ANSWER_TIMEOUT_MS = 5000
_RETRY_SECONDS = 0.001


class Mounter:
    """The warden's handle on the mounter. Creating it starts the process."""

    def __init__(self) -> None:
        self.pid = 0
        self._start()

    def _start(self) -> None:
        ours, theirs = (end.detach() for end in socketpair())
        try:
            self.pid = os.fork()
        except OSError:
            close_all([ours, theirs])
            raise
        if self.pid == 0:
            try:
                _serve(theirs)
            finally:
                os._exit(0)
        os.close(theirs)
        self._link = Link(ours, blocking=True, takes_descriptors=True)
        self._held: list[int] = []
        try:
            self._held = self._answer()
        except OSError:
            self.close()
            raise
        self.user, self.devices = self._held

    @property
    def is_running(self) -> bool:
        return bool(self._held)

    def restart(self) -> None:
        """Start a new mounter. It has a new /dev, which no earlier template's rules cover."""
        self.close()
        self._start()

    def build(
        self, scratch: str, workdir: str, layers: list[str], files: Sequence[tuple[str, str]] = ()
    ) -> list[int]:
        """Return descriptors of a user and a mount namespace, for the caller to close.

        `Builder.build` explains the arguments.
        """
        # The mounter sees the mounts as they were when it started. The inodes let it check that
        # each path leads to the folder that the warden means.
        places = [(os.fsencode(path), os.stat(path).st_ino) for path in (scratch, workdir, *layers)]
        self._link.send([places, [list(map(os.fsencode, pair)) for pair in files]])
        return self._answer()

    def _answer(self) -> list[int]:
        """Wait for the mounter's answer, and return its descriptors or raise its error."""
        poll = select.poll()
        poll.register(self._link.fd, select.POLLIN)
        try:
            if not poll.poll(_ANSWER_TIMEOUT_MS):
                raise EOFError
            ((number, text),) = self._link.receive()
        except (EOFError, ValueError):
            self.close()
            raise OSError(
                errno.EPIPE, "the process that builds mount namespaces has died"
            ) from None
        if number:
            raise OSError(number, text)
        if not (descriptors := self._link.take_descriptors()):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return descriptors

    def close(self) -> None:
        """Disconnect from the mounter. It then exits, or else is killed as an orphan."""
        close_all(self._held)
        self._held, self.pid = [], 0
        self._link.close()


def _serve(descriptor: int) -> None:
    """Run the mounter, in a fork of the warden: build a namespace for each request."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.closerange(3, descriptor)
    for number in map(int, os.listdir("/proc/self/fd")):
        if number > descriptor:
            os.closerange(number, number + 1)
    link = Link(descriptor, blocking=True)
    try:
        builder = Builder()
    except OSError as error:
        link.send([error.errno, error.strerror])
        return
    _grant(link, [os.dup(builder.user), builder.devices])
    while True:
        for places, files in link.receive():
            try:
                if any(os.stat(path).st_ino != inode for path, inode in places):
                    raise OSError(errno.ESTALE, "a folder was mounted after the helper started")
                scratch, workdir, *layers = (os.fsdecode(path) for path, _ in places)
                mounts = builder.build(scratch, workdir, layers, files)
                _grant(link, [os.dup(builder.user), mounts])
            except OSError as error:
                link.send([error.errno, error.strerror])


def _grant(link: Link, descriptors: list[int]) -> None:
    """Answer with descriptors. A user may have only so many in transit, so this may wait."""
    link.send([0, ""], descriptors)
    while not link.flush():
        time.sleep(_RETRY_SECONDS)
