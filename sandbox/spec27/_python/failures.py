"""Describe an exception for the host, without Spec27's own frames in its traceback."""

from __future__ import annotations

import os
import sys
from traceback import TracebackException

from spec27._python import environ

KIT = os.path.dirname(os.path.dirname(__file__)) + "/"
_ASYNCIO = os.path.dirname(os.__file__) + "/asyncio/"
_MAX_TEXT_CHARACTERS = 100_000  # The host clips further, after it has masked secrets.
_MAX_CHAINED_ERRORS = 50


class ContractError(TypeError):
    """The author's code breaks Spec27's contract. The message is enough, so no traceback shows."""


def describe(error: BaseException) -> dict[str, object]:
    """Return the description of an error that a `failed` message carries."""
    breaks_contract = isinstance(error, ContractError)
    hides_traceback = breaks_contract or hasattr(type(error), "hides_traceback")
    return {
        "type": "TypeError" if breaks_contract else type(error).__name__,
        "message": _clip(_message(error)),
        "traceback": "" if hides_traceback else _clip(_traceback(error)),
        "exit_status": _exit_status(error),
        "missed_variables": environ.missed(),
        "os_errors": _os_errors(error),
    }


def _message(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"The agent called sys.exit({'' if error.code is None else repr(error.code)})."
    try:
        message = str(error)
    except Exception:
        return "(the error's __str__ failed)"
    if isinstance(error, ModuleNotFoundError):
        return f"{message} in {sys.executable}"
    return message


def _exit_status(error: BaseException) -> int | None:
    if not isinstance(error, SystemExit):  # Of our own errors, one stands for a command's exit.
        return getattr(error, "exit_status", None) if hasattr(error, "hides_traceback") else None
    if isinstance(error.code, int):
        return error.code & 0xFF
    return 0 if error.code is None else 1


def _traceback(error: BaseException) -> str:
    report = TracebackException.from_exception(error)
    pending = [report]
    while pending:
        part = pending.pop()
        frames = [f for f in part.stack if not f.filename.startswith((KIT, "<frozen importlib"))]
        while frames and frames[0].filename.startswith(_ASYNCIO):
            del frames[0]
        part.stack[:] = frames
        linked = [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or ())]
        pending += [other for other in linked if other is not None]
    return "".join(report.format())


def _os_errors(error: BaseException) -> list[tuple[int, str]]:
    """Return the errno and path of each OSError behind `error`, for the host to explain."""
    found = []
    chain = [error]
    for link in chain:
        if isinstance(link, OSError) and isinstance(link.errno, int):
            paths = [
                p for p in (link.filename, link.filename2) if isinstance(p, (str, os.PathLike))
            ]
            found += [(link.errno, str(path)[:4096]) for path in paths or [""]]
        linked = [link.__cause__, link.__context__, *link.args]
        if type(link).__name__.endswith("ExceptionGroup"):
            linked += getattr(link, "exceptions", ())
        for other in linked:
            if (
                isinstance(other, BaseException)
                and other not in chain
                and len(chain) < _MAX_CHAINED_ERRORS
            ):
                chain.append(other)
    return found


def _clip(text: str) -> str:
    half = _MAX_TEXT_CHARACTERS // 2
    return text if len(text) <= _MAX_TEXT_CHARACTERS else text[:half] + "…" + text[-half:]


def is_authors_file(file: str) -> bool:
    """Whether code in this file is neither ours, nor Python's, nor an installed package's."""
    others = (KIT, os.path.dirname(os.__file__) + "/", "<frozen")
    return not file.startswith(others) and "-packages/" not in file
