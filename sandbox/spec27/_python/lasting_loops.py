"""Describe a loop that began as the agent loaded, so that the host can tell what it might do.

A turn may have left such a loop a job, which falls due by any rule at all. So no amount of waiting
shows that the loop is harmless. Only its source does.
"""

from __future__ import annotations

from spec27._python.failures import is_authors_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping
    from types import CodeType, FrameType
    from typing import Any

_UNKNOWN = "unknown()"
_MAX_FUNCTIONS = 20
_callbacks: set[CodeType] = set()


def note_timer(callback: Any) -> None:
    """Remember the function of a timer that was set while loading, and may set itself again."""
    if code := getattr(callback, "__code__", None):
        _callbacks.add(code)


def is_lasting(callback: Any) -> bool:
    return getattr(callback, "__code__", None) in _callbacks


def status_of_timer(seconds: float, callback: Any) -> bytes:
    return _status(seconds, [_code_and_names(callback)])


def status_of_frames(seconds: float, frames: Iterable[FrameType]) -> bytes:
    own = (frame for frame in frames if is_authors_file(frame.f_code.co_filename))
    return _status(seconds, [(each.f_code, each.f_globals | dict(each.f_locals)) for each in own])


def _status(seconds: float, left: list[tuple[CodeType, Mapping[str, Any]]]) -> bytes:
    """Return the wait, and the source of this code and of the author's functions that it names."""
    import inspect

    texts, seen = [] if left else [_UNKNOWN], {code for code, _ in left}
    while left and len(seen) <= _MAX_FUNCTIONS:
        code, names = left.pop()
        try:
            texts.append(inspect.getsource(code))
        except OSError:
            texts.append(_UNKNOWN)
        for name, value in _named_in(code, names):
            if not (inspect.isfunction(value) or inspect.ismethod(value)):
                continue
            if is_authors_file(value.__code__.co_filename):
                texts.append(f"def {name}")
                left += [_code_and_names(value, names)] * (value.__code__ not in seen)
                seen.add(value.__code__)
    source = "\n".join([*texts, _UNKNOWN * bool(left)])
    return b"loop %d .py %b" % (seconds, source.encode(errors="replace"))


def _code_and_names(function: Any, around: Any = None) -> tuple[CodeType, Mapping[str, Any]]:
    owner = getattr(function, "__self__", around and around.get("self"))
    return function.__code__, function.__globals__ | {"self": owner}


def _named_in(code: CodeType, names: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the variables that some code reads, and the methods of `self` that it may call."""
    import dis

    for step in dis.get_instructions(code):
        if isinstance(given := step.argval, type(code)):
            yield from _named_in(given, names)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield given, getattr(type(names.get("self")), given, None)
        elif step.opname.startswith("LOAD_") and step.opname != "LOAD_CONST":
            # Later versions of Python load two variables in one step.
            yield from ((n, names.get(n)) for n in (given if type(given) is tuple else [given]))
