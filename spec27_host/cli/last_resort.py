"""Report an exception that no command expected. This imports little, since memory may be short."""

import sys
import traceback

# How Python reports a lack of memory or of processes, where it raises no OSError or MemoryError.
_SHORTAGES = ("can't start new thread", "failed to map segment", "cannot map zero-fill pages")


def report(error: BaseException) -> None:
    """Print one line for a fault of the machine, and a traceback for a bug in Spec27."""
    cause = error
    while isinstance(cause, BaseExceptionGroup):
        cause = cause.exceptions[0]
    if isinstance(cause, MemoryError) or any(text in str(cause) for text in _SHORTAGES):
        message = "Spec27 ran out of memory or of processes. Raise the limits (see ulimit -a)."
    elif isinstance(cause, OSError):
        # The name is quoted, which also escapes any control characters in it.
        place = f" ({cause.filename!r})" if cause.filename else ""
        message = f"The machine failed: {cause.strerror or cause}{place}. Mend that, and try again."
    else:
        traceback.print_exception(error)
        message = "Spec27 itself failed. Please report this bug, with the traceback above."
    print(f"error: {message}", file=sys.stderr, flush=True)
