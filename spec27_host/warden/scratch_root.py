"""The scratch root: the temporary folder that holds all of one warden's files."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
from contextlib import suppress

from spec27_host.warden.policy.paths import trust_files

# The gateway answers a lookup at any address, if it is made over TCP.
_RESOLVER = b"nameserver 127.0.0.1\nsearch .\noptions use-vc ndots:0\n"


class ScratchRoot:
    """Creates the scratch root, and restores it if a cleaner of temporary files removes it.

    Raises OSError if the folder cannot be made.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._lock = -1
        self._files: dict[str, bytes] = {}
        self._make()

    def _make(self) -> None:
        os.makedirs(self.path, 0o700)  # This fails if another user has taken the name.
        if self._lock >= 0:
            os.close(self._lock)
            self._lock = -1
        self._lock = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        with suppress(OSError):  # systemd-tmpfiles leaves a locked folder alone.
            fcntl.flock(self._lock, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def add_certificates(self, name: str, texts: list[bytes]) -> None:
        """Remember the certificates for observed agents. The next `repair` writes their files."""
        self._files.update(zip(trust_files(self.path, name), [*texts, _RESOLVER], strict=True))

    def repair(self) -> None:
        """Create the folder and the certificate files if they are missing, or raise OSError."""
        try:
            found = os.lstat(self.path)
        except FileNotFoundError:
            self._make()
        else:
            if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
                raise OSError(errno.EEXIST, f"something else has taken the place of {self.path}")
        for path, text in self._files.items():
            if not os.path.exists(path):
                # Written and then renamed, so that a full disk leaves no partial file.
                with open(f"{path}.new", "wb") as file:
                    file.write(text)
                os.rename(f"{path}.new", path)
