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
    from typing import Any

_MAX_DOUBTS = 10
_MEANT_ERRORS = ("HTTPException", "ToolError")
_RAISE = "RAISE_VARARGS"
UNFINISHED = "still had a timer, a thread or a task at work. Have it finish before it answers."

_found: list[str] = []


def as_answer(has_work_left: bool) -> bytes:
    """Return the doubts for the host. Each is a sentence without the fake's name."""
    return json.dumps([*_found, *([UNFINISHED] if has_work_left else [])]).encode()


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


def watch_a_service() -> None:
    """Note the exceptions that end a thread, and those that a framework catches and logs."""
    import threading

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


def compile_a_fixture(source: bytes, path: str) -> Any:
    """Compile a fixture so that each of its functions notes a slip that escapes from it.

    The agent may catch such an exception, and nothing else would then show it.
    """
    import ast

    tree = ast.parse(source, path)
    for node in list(ast.walk(tree)):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            guard: Any = ast.parse(_GUARD).body[0]
            for part in ast.walk(guard):
                ast.copy_location(part, node)
            start = int(ast.get_docstring(node) is not None)
            guard.body, node.body = node.body[start:] or guard.body, [*node.body[:start], guard]
    return compile(tree, path, "exec", dont_inherit=True)


_GUARD = f"""
try:
    pass
except Exception:
    __import__("sys").modules["{__name__}"].note_escape()
    raise
"""


def note_escape() -> None:
    """Note the exception that is leaving a fixture's function, unless the fixture meant it."""
    from opcode import opmap

    error, frame = sys.exc_info()[1], sys._getframe(1)
    path = frame.f_code.co_filename
    if error is None or (frame.f_back and frame.f_back.f_code.co_filename == path):
        return  # The caller may catch it.
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    code = trace.tb_frame.f_code if trace else frame.f_code
    is_raised = trace is not None and code.co_code[trace.tb_lasti] == opmap[_RAISE]
    # It is meant if the author wrote `raise`, or if Python waits for it, as for StopIteration.
    is_a_protocol = frame.f_code.co_name.startswith("__")
    if not (is_a_protocol or (is_raised and is_authors_file(code.co_filename))):
        note_exception(error)
