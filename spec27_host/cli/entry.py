"""Run the command that the user typed, and turn its errors into messages and exit statuses."""

import codecs
import io
import logging
import resource
import sys
from contextlib import suppress

from spec27_host.cli import output
from spec27_host.cli.commands import COMMANDS, make_app
from spec27_host.log import logger
from spec27_host.records.errors import ConfigError, HostError, Spec27Error
from spec27_host.warden.start import WardenProcess


class _Warnings(logging.Handler):
    """Prints the package's logged warnings on stderr, and with --verbose its notes."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(HostError):  # A warning must not stop the work that it is about.
            kind = "warning" if record.levelno >= logging.WARNING else "note"
            output.note(f"{kind}: {record.getMessage()}")


def run(early: WardenProcess | None) -> None:
    """Run the command in `sys.argv`. `early` is a warden that has already been started."""
    # A stream that the caller closed is None.
    sys.stdout, sys.stderr = (each or io.StringIO() for each in (sys.stdout, sys.stderr))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A locale of plain ASCII is nearly always an unset one, in front of a UTF-8 screen.
            encoding = "utf-8" if codecs.lookup(stream.encoding).name == "ascii" else None
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    logger.addHandler(_Warnings(logging.INFO))
    with suppress(OSError, ValueError):  # Each live conversation holds several descriptors.
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    # Only the named command is built, since building all of them is slow.
    named = [name for name in sys.argv[1:2] if name in COMMANDS]
    try:
        make_app(named or COMMANDS)(prog_name="spec27", obj=early)
    except Spec27Error as error:
        with suppress(HostError):  # Standard error may be what failed.
            output.error(str(error))
        sys.exit(2 if isinstance(error, ConfigError) else 3)
    finally:
        if early is not None:
            early.socket.close()
            early.process.wait()
