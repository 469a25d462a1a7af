"""Read from and answer a thread that is stopped in a system call, waiting for the supervisor."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import struct
from contextlib import suppress

from spec27._confine.libc import call
from spec27_host.warden import processes

AT_FDCWD = -100
_RECEIVE, _SEND, _IS_VALID = 0xC0502100, 0xC0182101, 0x80082102
_ADD_DESCRIPTOR, _SET_FLAGS = 0x40182103, 0x40082104
_SYNC_WAKE_UP = 1
_NOTICE = struct.Struct("QIIiIQ6Q")
_GO_AHEAD = 1
_PIDFD_GETFD = 438
_PATH_MAX = 4096


def read_memory(pid: int, address: int, size: int) -> bytes:
    """Return up to `size` bytes of a process's memory: as many as are mapped and readable."""
    try:
        memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    except OSError:
        return b""
    try:
        return os.pread(memory, size, address)
    except (OSError, OverflowError):
        return b""
    finally:
        os.close(memory)


def switch_directly(listener: int) -> None:
    """Have a caller and the warden take turns on one processor, which is quicker than two."""
    with suppress(OSError):  # Linux has had this since 6.6.
        fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)


def take_descriptor(pid: int, number: int) -> int:
    """Return a copy of another process's descriptor."""
    process = processes.open_pidfd(pid)
    try:
        return call("syscall", _PIDFD_GETFD, process, number, 0)
    finally:
        os.close(process)


def signed(argument: int) -> int:
    """Return a call's argument as the signed C int that the kernel takes it for."""
    return ctypes.c_int(argument).value


class Caller:
    """The next stopped thread on a seccomp listener, with its call's number and arguments.

    Another thread of its process can rewrite its memory and descriptors at any moment. So the
    warden copies what a call names, checks the copy, and makes the call itself.
    """

    def __init__(self, listener: int) -> None:
        self._listener = listener
        notice = bytearray(_NOTICE.size)
        fcntl.ioctl(listener, _RECEIVE, notice)
        self._id, self.thread, _, self.number, _, _, *self.arguments = _NOTICE.unpack(notice)
        self._pid = 0

    @property
    def pid(self) -> int:
        """The id of the thread's process.

        It is found only when it is needed, since that takes longer than most calls' whole answer.
        """
        self._pid = self._pid or processes.process_of(self.thread)
        return self._pid

    def memory(self, address: int, size: int) -> bytes:
        data = read_memory(self.thread, address, size)
        if len(data) < size:
            raise OSError(errno.EFAULT, "")
        return data

    def write_memory(self, address: int, data: bytes) -> None:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_WRONLY)
        try:
            self.confirm()
            os.pwrite(memory, data, address)
        finally:
            os.close(memory)

    def string(self, address: int) -> str:
        text, terminated, _ = read_memory(self.thread, address, _PATH_MAX).partition(b"\0")
        if not terminated:
            raise OSError(errno.ENAMETOOLONG if text else errno.EFAULT, "")
        return os.fsdecode(text)

    def folder_path(self, folder: int) -> str:
        """Return the path of one of the caller's descriptors, or of its working directory."""
        return os.readlink(self._link_to(folder))

    def _link_to(self, folder: int) -> str:
        return f"/proc/{self.thread}/" + ("cwd" if folder == AT_FDCWD else f"fd/{folder}")

    def locate(self, folder: int, path: str, *, follow: bool = True) -> int:
        """Open the file that the caller means by this path. An empty path means `folder` itself."""
        own = f"/proc/{self.thread}"
        start = self._link_to(folder)
        if not path:
            whole, follow = start, True
        elif path.startswith(("/proc/self/", "/dev/fd/")):
            whole = own + path.removeprefix("/proc/self").removeprefix("/dev")
        else:
            whole = f"{own}/root{path}" if path.startswith("/") else f"{start}/{path}"
        return os.open(whole, os.O_PATH | (0 if follow else os.O_NOFOLLOW))

    def confirm(self) -> None:
        """Raise OSError if the caller has died, since its id may then be another process's."""
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self._id))

    def answer(self, error: int = 0, *, go_ahead: bool = False) -> None:
        """End the call with an error number or 0, or with `go_ahead` let the kernel make it.

        `go_ahead` is safe only if Landlock decides the call, or its arguments are all plain
        numbers.
        """
        self._send(0, error, _GO_AHEAD if go_ahead else 0)

    def answer_with(self, descriptor: int, *, close_on_exec: bool) -> None:
        """Have the call return a copy of one of the warden's descriptors."""
        flags = os.O_CLOEXEC if close_on_exec else 0
        request = bytearray(struct.pack("QIIII", self._id, 0, descriptor, 0, flags))
        while True:
            with suppress(InterruptedError):  # By one of the warden's own signals.
                return self._send(fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, request), 0, 0)

    def _send(self, value: int, error: int, flags: int) -> None:
        verdict = struct.pack("QqiI", self._id, value, -error, flags)
        with suppress(OSError):  # The caller has died, or a signal has interrupted it.
            fcntl.ioctl(self._listener, _SEND, verdict)
