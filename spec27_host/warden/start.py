"""Start a warden. This module imports little, so that a command can use it before all else."""

import os
import socket
import subprocess
import sys

import spec27

# The paths are appended, so that nothing in site-packages can stand in for a standard module.
_BOOT = (
    "import sys; sys.path += sys.argv[1:3]\n"
    "from spec27_host.warden.main import main; main(*sys.argv[3:])"
)
_VARIABLES = ("LD_LIBRARY_PATH", "SPEC27_LANDLOCK_ABI", "SPEC27_NAMESPACES")


class WardenProcess:
    """A newly started warden, as the host holds it: its process, socket and scratch root.

    The warden cleans up and exits when `socket` is closed. With `probes_at_once`, it finds out what
    the machine can enforce as it starts, and not when it is first asked for a sandbox.
    """

    def __init__(self, *, probes_at_once: bool = False) -> None:
        chosen = getattr(sys.modules.get("tempfile"), "tempdir", None) or os.environ.get("TMPDIR")
        self.root = os.path.join(chosen or "/tmp", f"spec27-scratch-{os.urandom(4).hex()}")
        self.root = os.path.abspath(self.root)
        own_package = os.path.dirname(os.path.dirname(__file__))
        packages = [os.path.dirname(package) for package in (spec27.__path__[0], own_package)]
        self.socket, theirs = socket.socketpair()
        details = [*packages, str(theirs.fileno()), str(os.getpid()), self.root]
        details.append("now" if probes_at_once else "later")
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-Xutf8", "-Wignore", "-c", _BOOT, *details],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd="/",
                env={name: os.environ[name] for name in _VARIABLES if name in os.environ},
                # The warden must survive a signal to the host's process group, to clean up.
                start_new_session=True,
            )
        except OSError:
            self.socket.close()
            raise
        finally:
            theirs.close()
