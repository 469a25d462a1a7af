"""End the process without freeing its objects one by one, which is a twentieth of a small run."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def quick_exit() -> Iterator[None]:
    """If the block calls `sys.exit`, stop as soon as the threads and exit handlers have finished.

    Exit handlers run in reverse order, so enter this before importing anything that has one.
    """
    status: object = None

    def exit_now() -> None:
        if isinstance(status, int) and not has_run_a_specs_python():
            with suppress(OSError, ValueError):  # The ordinary exit then reports the error.
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(status)

    atexit.register(exit_now)
    try:
        yield
    except SystemExit as request:
        status = request.code
        raise


def has_run_a_specs_python() -> bool:
    """Whether a spec's own Python has run here. It may count on Python to close its files."""
    from spec27_host.engine.user_code.importing import has_loaded_any

    return has_loaded_any()
