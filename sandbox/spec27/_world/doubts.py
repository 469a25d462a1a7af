"""Notice when a fake backend has not done what it was asked, so that its state proves nothing.

The host asks for these doubts each time that it reads the state.
"""

from __future__ import annotations

import json
import os
import sys
from traceback import walk_tb

from spec27._python.failures import is_authors_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MAX_DOUBTS = 10
_MEANT_ERRORS = ("HTTPException", "ToolError")
UNFINISHED = "still had a timer, a thread or a task at work. Have it finish before it answers."

_found: list[str] = []
_rejected: dict[str, str] = {}
"""The requests that lacked a field of their route's, and that have not since been accepted."""
_failed_work: list[Any] = []
"""The tasks and futures that have raised. Somebody may yet ask for their outcome."""


def as_answer(has_work_left: bool) -> bytes:
    """Return the doubts for the host. Each is a sentence without the fake's name."""
    for work in filter(_is_unheeded, _failed_work):
        note_exception(work.exception())
    _failed_work.clear()
    left = [UNFINISHED] if has_work_left else []
    return json.dumps([*_found, *list(_rejected.values())[:_MAX_DOUBTS], *left]).encode()


def _is_unheeded(work: Any) -> bool:
    """Whether nobody has asked a failed task, or a pool's future, for its outcome."""
    if hasattr(work, "_log_traceback"):
        return bool(work._log_traceback)  # noqa: SLF001
    trace = work.exception().__traceback__
    return trace is not None and trace.tb_frame.f_code.co_name == "run"  # It was not raised again.


def forget() -> None:
    _found.clear()


def note(doubt: str) -> None:
    if len(_found) < _MAX_DOUBTS and doubt not in _found:
        _found.append(doubt)


def note_exception(error: BaseException) -> None:
    """Note an exception that came out of the author's code, unless it is how that code answers."""
    while error.__cause__ is not None and not _own_frames(error):
        error = error.__cause__
    if (frames := _own_frames(error)) and type(error).__name__ not in _MEANT_ERRORS:
        frame, line = frames[-1]
        place = f"line {line} of {os.path.basename(frame.f_code.co_filename)}"
        note(
            f"raised {type(error).__name__} at {place}. Mend that, or have it answer with an error."
        )


def _own_frames(error: BaseException) -> list[tuple[Any, int]]:
    frames = walk_tb(error.__traceback__)
    return [(frame, line) for frame, line in frames if is_authors_file(frame.f_code.co_filename)]


def watch_a_service(loop: Any) -> None:
    """Note the exceptions that end background work, and those that a framework catches and logs."""
    import threading

    _watch_futures(loop)
    watch_coroutines(lambda code: is_authors_file(code.co_filename))
    print_exception = threading.excepthook

    def on_exception(raised: Any) -> None:
        note_exception(raised.exc_value)
        print_exception(raised)

    threading.excepthook = on_exception
    if (logging := sys.modules.get("logging")) is None:
        return
    make_record = logging.getLogRecordFactory()

    def make_and_note(*arguments: Any, **keywords: Any) -> Any:
        record = make_record(*arguments, **keywords)
        # An exception that the author's own code logs is one that it has dealt with.
        if record.exc_info and record.exc_info[1] and not is_authors_file(record.pathname):
            note_exception(record.exc_info[1])
        return record

    logging.setLogRecordFactory(make_and_note)


def watch_coroutines(is_the_fakes: Callable[[Any], bool]) -> None:
    """Note each of a fake's async functions that is called and not awaited, and so never runs."""
    warnings: Any = __import__("warnings")
    warn = warnings._warn_unawaited_coroutine  # noqa: SLF001

    def note_and_warn(coroutine: Any) -> None:
        if is_the_fakes(coroutine.cr_code):
            name = coroutine.__name__
            note(f"had its async function {name} called and not awaited. Await it, or drop async.")
        warn(coroutine)

    warnings._warn_unawaited_coroutine = note_and_warn  # noqa: SLF001


def _watch_futures(loop: Any) -> None:
    def keep_if_failed(work: Any) -> None:
        if not work.cancelled() and work._exception is not None:  # noqa: SLF001
            _failed_work.append(work)

    def watching(start: Any) -> Any:
        def start_and_watch(*arguments: Any, **keywords: Any) -> Any:
            (work := start(*arguments, **keywords)).add_done_callback(keep_if_failed)
            return work

        return start_and_watch

    if loop is not None:
        loop.create_task = watching(loop.create_task)
    if (pools := sys.modules.get("concurrent.futures.thread")) is not None:
        pools.ThreadPoolExecutor.submit = watching(pools.ThreadPoolExecutor.submit)


def note_body(status: int, body: bytes, request: Any) -> None:
    """Note FastAPI's answer to a request that lacks a field, which the fake may have misnamed."""
    if status == 422 and b'"type":"missing"' in body:
        doubt = f"rejected {request} for a missing field. Check that its model has the real names."
        _rejected[str(request)] = doubt
    elif status < 400:
        _rejected.pop(str(request), None)


def note_status(status: int, request: Any, is_routed: bool) -> None:
    """Note a response which says that the app has no such route.

    `is_routed` says that a framework is known to have passed the request to a route. An app that
    has no framework starts its own responses, and so means each of them.
    """
    if status not in (404, 405) or (status == 404 and is_routed):
        return
    # Clients of MCP and of OAuth try these, and do without them.
    if request.method == "GET" and (status == 405 or request.path.startswith(b"/.well-known/")):
        return
    if not is_authors_file(sys._getframe(2).f_code.co_filename):
        note(f"has no route for {request}. Add one, even if it only answers {status}.")
