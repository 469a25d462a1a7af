"""A PostgreSQL server of the tests' own, on loopback."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress

import psutil

from support import eventually


class Postgres:
    """`address` has no database's name."""

    def __init__(self, folder):
        found = [shutil.which("initdb"), *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))]
        initdb = next(filter(None, found), None)
        assert initdb, "These tests need PostgreSQL's server programs."
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        if user:
            shutil.chown(folder, user)
        self._folder = folder
        self._quiet = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        options = ["-D", folder, "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([initdb, *options, "--no-locale"], check=True, **self._quiet)
        # Bound but not listening, it keeps the port from others, also while the server is stopped.
        self.reserved = socket.socket()
        self.reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reserved.bind(("127.0.0.1", 0))
        port = self.reserved.getsockname()[1]
        self._place = ["-h", "127.0.0.1", "-p", str(port)]
        self.programs = os.path.dirname(os.path.realpath(initdb))
        self.address = f"postgresql://tests@127.0.0.1:{port}/"

    def start(self):
        command = [f"{self.programs}/postgres", "-D", self._folder, "-k", "", "-F", *self._place]
        self._server = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._quiet)
        eventually(lambda: not subprocess.call([f"{self.programs}/pg_isready", "-q", *self._place]))

    def stop(self):
        self._server.send_signal(signal.SIGINT)
        self._server.wait()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        (main := psutil.Process(self._server.pid)).suspend()
        family = main.children()
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.suspend()
        try:
            yield
        finally:
            for each in [*family, main]:
                with suppress(psutil.NoSuchProcess):
                    each.resume()

    def new_database(self):
        import psycopg

        name = f"t{uuid.uuid4().hex}"
        with psycopg.connect(self.address + "postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.address + name


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder)
        with server.reserved:
            server.start()
            try:
                yield server
            finally:
                server.stop()
