"""The helper process that builds mount namespaces. `_confine/namespaces.py` says why."""

from __future__ import annotations

import errno
import os
import select
import signal
from _socket import socketpair

from spec27._confine.namespaces import Builder
from spec27._link import Link, close_all

_ANSWER_TIMEOUT_MS = 5000


class Mounter:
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
        """The new helper has a new /dev, which no earlier template's rules cover."""
        self.close()
        self._start()

    def build(self, scratch: str, workdir: str, layers: list[str]) -> list[int]:
        """A user and a mount namespace, for the caller to close. See `Builder.build`."""
        # The helper's view of the mounts is as old as it is, so it checks what it has found.
        places = [(os.fsencode(path), os.stat(path).st_ino) for path in (scratch, workdir, *layers)]
        self._link.send(places)
        return self._answer()

    def _answer(self) -> list[int]:
        poll = select.poll()
        poll.register(self._link.fd, select.POLLIN)
        try:
            if not poll.poll(_ANSWER_TIMEOUT_MS):
                raise EOFError
            ((number, text),) = self._link.receive()
        except (EOFError, ValueError):
            self.close()
            raise OSError(errno.EPIPE, "the helper that mounts has died") from None
        if number:
            raise OSError(number, text)
        if not (descriptors := self._link.take_descriptors()):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return descriptors

    def close(self) -> None:
        """The helper exits at the end of its input, and is killed as a stray if it does not."""
        close_all(self._held)
        self._held, self.pid = [], 0
        self._link.close()


def _serve(descriptor: int) -> None:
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
    link.send([0, ""], [os.dup(builder.user), builder.devices])
    while True:
        for places in link.receive():
            try:
                if any(os.stat(path).st_ino != inode for path, inode in places):
                    raise OSError(errno.ESTALE, "a folder was mounted after the helper started")
                scratch, workdir, *layers = (os.fsdecode(path) for path, _ in places)
                mounts = builder.build(scratch, workdir, layers)
                link.send([0, ""], [os.dup(builder.user), mounts])
            except OSError as error:
                link.send([error.errno, error.strerror])
