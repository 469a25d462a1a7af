"""A PostgreSQL server of the tests' own, on loopback."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager

from support import eventually


@contextmanager
def postgres():
    """Yields its address, with no database's name."""
    found = [shutil.which("initdb"), *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))]
    initdb = next(filter(None, found), None)
    assert initdb, "These tests need PostgreSQL's server programs."
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        if user:
            shutil.chown(folder, user)
        quiet = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        options = ["-D", folder, "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([initdb, *options, "--no-locale"], check=True, **quiet)
        probe.bind(("127.0.0.1", 0))
        address = ["-h", "127.0.0.1", "-p", str(probe.getsockname()[1])]
        probe.close()
        programs = os.path.dirname(os.path.realpath(initdb))
        command = [f"{programs}/postgres", "-D", folder, "-k", "", "-F", *address]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **quiet) as server:
            try:
                eventually(lambda: not subprocess.call([f"{programs}/pg_isready", "-q", *address]))
                yield f"postgresql://tests@127.0.0.1:{address[-1]}/"
            finally:
                server.send_signal(signal.SIGINT)
