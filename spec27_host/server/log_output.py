"""Write `spec27 serve`'s log to standard error, as text or as JSON, one line for each record."""

import json
import logging
import os
import queue
import threading
from contextlib import suppress
from datetime import UTC, datetime

from spec27_host.reports.text import counted, plain

_MAX_WAITING_LINES = 10_000
_FLUSH_SECONDS = 1.0


class LogOutput(logging.Handler):
    """A log handler that writes from its own thread.

    It drops lines when the reader falls behind, so that a slow reader cannot stall the server.
    """

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._lines: queue.Queue[str | None] = queue.Queue(_MAX_WAITING_LINES)
        self._dropped = 0
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._lines.put_nowait(self.format(record))
            self._dropped = 0
        except queue.Full:
            self._dropped += 1

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        if record.exc_info:
            message += "\n" + logging.Formatter().formatException(record.exc_info)
        if self._dropped:
            message += f" (Dropped {counted(self._dropped, 'line')} before this one.)"
        if self._as_json:
            fields = getattr(record, "fields", {})
            return json.dumps({"time": time, "level": level, "message": message} | fields)
        one_line = plain(message).replace("\n", "\\n")
        return f"{time} {level}: {one_line}"

    def _write(self) -> None:
        while (line := self._lines.get()) is not None:
            # Not through sys.stderr, whose lock a daemon thread must not hold at the exit.
            data = f"{line}\n".encode(errors="backslashreplace")
            with suppress(OSError):
                while data:
                    data = data[os.write(2, data) :]

    def close(self) -> None:
        with suppress(queue.Full):
            self._lines.put(None, timeout=_FLUSH_SECONDS)
        self._writer.join(_FLUSH_SECONDS)
        super().close()
