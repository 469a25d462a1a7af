"""Talk to a command that serves HTTP. The warden gives each conversation ports of its own."""

from __future__ import annotations

import select
import socket
import threading
import time
from collections.abc import Iterator
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

from spec27._adapters.program import Program
from spec27._endpoint.client import ServiceError
from spec27._endpoint.protocols import service_for

_POLL_SECONDS = 0.01
_EXIT_SECONDS = 0.2  # A program's connections close a moment before it has gone.


class Server:
    """Starts the command, and waits until it listens at its `url`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._port = urlsplit(settings["url"]).port or 80
        self._program = program = Program(settings, {"PORT": str(self._port)})
        self._service = service_for(settings, self._connect)
        threading.Thread(target=self._keep_draining, daemon=True).start()
        while not self._is_listening():
            if program.has_exited(_POLL_SECONDS) or time.monotonic() > program.ready_by:
                raise program.error(
                    f"did not listen on port {self._port} in time. Correct the port in its url, "
                    "or raise --load-timeout."
                )
        program.work.note_load()

    def _connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self._port))

    def _is_listening(self) -> bool:
        try:
            self._connect().close()
        except OSError:
            return False
        return True

    def _keep_draining(self) -> None:
        while self._program.is_log_open:
            select.select([self._program.log_pipe], [], [])
            self._program.drain()

    def send(self, input: str) -> Iterator[str]:
        try:
            yield from self._service.send(input)
        except (ServiceError, OSError, HTTPException) as error:
            if self._program.has_exited(_EXIT_SECONDS):
                raise self._program.error() from None
            raise self._program.error(f"gave no reply. {error}") from None
        finally:
            self._program.drain()
            self._program.work.note_reply()
