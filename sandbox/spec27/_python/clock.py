"""Give the author's code a clock of its own, which can be repeated or put forward.

Libraries keep a running clock, which they need for their deadlines.
"""

from __future__ import annotations

import ctypes
import datetime
import gc
import inspect
import sys
import time
from functools import cache

from spec27._python.failures import is_authors_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Functions = dict[tuple[Any, str], Callable[..., Any]]

_seconds_ahead = 0.0


def replace(
    read: Callable[[], float], read_for_others: Callable[[], float] | None, sleeps: Functions
) -> None:
    """Have the author's code get the time from `read`, and libraries from `read_for_others`."""
    own = _clock_functions(lambda: read() + _seconds_ahead) | sleeps
    _install(own, _clock_functions(read_for_others) if read_for_others else {})


def put_forward(seconds: float) -> None:
    """Let this much time pass for the author's code, so that its timers find that they are due."""
    global _seconds_ahead
    if not _seconds_ahead:
        monotonic, counter = time.monotonic, time.perf_counter
        steady: Functions = {(time, "monotonic"): lambda: monotonic() + _seconds_ahead}
        _install(steady | {(time, "perf_counter"): lambda: counter() + _seconds_ahead}, {})
        if not isinstance(time.time, _OnlyForTheAuthor):
            replace(time.time, None, {})
        _replace_imported_names()
    _seconds_ahead += seconds


def _install(own: Functions, for_others: Functions) -> None:
    for (owner, name), function in own.items():
        # Python forbids setting an attribute of a built-in type, and a subclass would fail
        # every library's check of the type. So this writes to the type's own dict.
        is_a_type = isinstance(owner, type)
        members: Any = gc.get_referents(vars(owner))[0] if is_a_type else vars(owner)
        real = members[name]
        new = _OnlyForTheAuthor(function, for_others.get((owner, name), real), real)
        members[name] = classmethod(new) if is_a_type else new
        if is_a_type:
            ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


def _replace_imported_names() -> None:
    """Reach the author's modules that have already run `from time import time`."""
    for module in list(sys.modules.values()):
        members: dict[str, Any] = vars(module) if type(module) is type(sys) else {}
        if is_authors_file(members.get("__file__") or "<frozen"):
            for name, value in list(members.items()):
                if inspect.isbuiltin(value) and value.__self__ is time:
                    members[name] = getattr(time, value.__name__)


def _clock_functions(read: Callable[[], float]) -> Functions:
    """Return Python's functions that tell the time, as they are with another clock."""

    def at_this_time(convert: Callable[[float], Any]) -> Callable[..., Any]:
        return lambda seconds=None: convert(read() if seconds is None else seconds)

    strftime, localtime, utc = time.strftime, time.localtime, datetime.timezone.utc
    return {
        (time, "time"): read,
        (time, "time_ns"): lambda: int(read() * 1e9),
        (time, "localtime"): at_this_time(time.localtime),
        (time, "gmtime"): at_this_time(time.gmtime),
        (time, "ctime"): at_this_time(time.ctime),
        (time, "strftime"): lambda form, when=None: strftime(form, when or localtime(read())),
        (datetime.datetime, "now"): lambda cls, tz=None: cls.fromtimestamp(read(), tz),
        (datetime.datetime, "utcnow"): (
            lambda cls: cls.fromtimestamp(read(), utc).replace(tzinfo=None)
        ),
        (datetime.date, "today"): lambda cls: cls.fromtimestamp(read()),
    }


class _OnlyForTheAuthor:
    """Takes the place of `real`. It calls `own` for the author's code, and else `for_others`.

    It is an object and not a function, so that like a built-in it is never bound as a method.
    """

    def __init__(
        self, own: Callable[..., Any], for_others: Callable[..., Any], real: Callable[..., Any]
    ) -> None:
        self._own, self._for_others = own, for_others
        self.__name__ = self.__qualname__ = real.__name__
        self.__module__ = "asyncio" if inspect.iscoroutinefunction(real) else "time"

    def __reduce__(self) -> str:
        return self.__name__  # Pickled by name, as the function that it replaces is.

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        caller = sys._getframe().f_back  # A thread that is not Python's may have none.
        is_own = caller is not None and _sees_our_clock(caller.f_code.co_filename)
        return (self._own if is_own else self._for_others)(*arguments, **options)


@cache
def _sees_our_clock(file: str) -> bool:
    # pydantic reads the clock only as the `default_factory` of a field.
    return is_authors_file(file) or "/pydantic/" in file
