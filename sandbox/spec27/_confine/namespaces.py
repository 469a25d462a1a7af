"""A mount namespace for each conversation, with an overlay and a /dev/shm of its own.

Landlock forbids mounting, and a template is under Landlock before it forks. So a helper that
runs no agent code builds each namespace, and the sandbox only enters it.
"""

from __future__ import annotations

import os
from contextlib import suppress

from spec27._confine.libc import call

CLONE_NEWNS = 0x00020000
CLONE_NEWUSER = 0x10000000
DEVICES = ("null", "zero", "full", "random", "urandom")

_READ_ONLY, _NO_SUID, _NO_DEVICES, _REMOUNT, _BIND = 1, 2, 4, 32, 4096


def enter(user: int, mounts: int) -> None:
    """Join a user namespace and a mount namespace, given their descriptors."""
    call("setns", user, CLONE_NEWUSER)
    call("setns", mounts, CLONE_NEWNS)


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    call("mount", *map(os.fsencode, (source, target, kind)), flags, os.fsencode(options))


class Builder:
    """Builds mount namespaces for conversations.

    Creating a Builder moves this process into a new user namespace, in which it may mount.
    """

    def __init__(self) -> None:
        uid, gid = os.geteuid(), os.getegid()
        call("unshare", CLONE_NEWUSER | CLONE_NEWNS)
        maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
        self._replace_devices()
        self.user = os.open("/proc/self/ns/user", os.O_RDONLY)
        self.devices = os.open("/dev", os.O_PATH)
        self._base = os.open("/proc/self/ns/mnt", os.O_RDONLY)

    def _replace_devices(self) -> None:
        """Replace /dev with a read-only folder that has only harmless devices.

        A template's rules can cover each conversation's /dev/shm only by covering all of /dev.
        """
        real = os.open("/dev", os.O_PATH)
        _mount("tmpfs", "/dev", "tmpfs", _NO_SUID, "mode=755")
        for name in DEVICES:
            os.close(os.open(f"/dev/{name}", os.O_CREAT))
            _mount(f"/proc/self/fd/{real}/{name}", f"/dev/{name}", flags=_BIND)
        os.close(real)
        os.symlink("/proc/self/fd", "/dev/fd")
        for number, name in enumerate(("stdin", "stdout", "stderr")):
            os.symlink(f"/proc/self/fd/{number}", f"/dev/{name}")
        os.mkdir("/dev/shm")
        _mount("", "/dev", flags=_REMOUNT | _BIND | _READ_ONLY | _NO_SUID)

    def build(self, scratch: str, workdir: str, layers: list[str], files: list[list[bytes]]) -> int:
        """Build one conversation's mount namespace, and return its descriptor.

        The folders in `layers`, topmost first, are overlaid at `workdir`, which receives all
        writes. Of each pair in `files`, the first is mounted over the second, where that works.
        """
        call("unshare", CLONE_NEWNS)
        try:
            _mount(f"{scratch}/shm", "/dev/shm", flags=_BIND)
            for ours, theirs in files:
                with suppress(OSError):
                    _mount(os.fsdecode(ours), os.fsdecode(theirs), flags=_BIND)
            if layers:
                lower = ":".join(map(_escape, layers))
                upper, work = _escape(workdir), _escape(f"{scratch}/overlay")
                # Without `volatile`, each unmount would flush the whole disk.
                options = f"lowerdir={lower},upperdir={upper},workdir={work},userxattr,volatile"
                _mount("overlay", workdir, "overlay", _NO_SUID | _NO_DEVICES, options)
            return os.open("/proc/self/ns/mnt", os.O_RDONLY)
        finally:
            call("setns", self._base, CLONE_NEWNS)


def _escape(path: str) -> str:
    return path.replace("\\", "\\\\").replace(",", "\\,").replace(":", "\\:")
