"""`--repeatable`: a turn that is played again gets the same random numbers, ids and time.

The host gives each turn a timestamp, its `moment`. The moment seeds the random generators, and the
turn's clock starts from it.
"""

from __future__ import annotations

import asyncio
import ctypes
import datetime
import gc
import inspect
import os
import random
import sys
import time
import uuid
from types import SimpleNamespace

from spec27._python.failures import is_authors_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_TICK_SECONDS = 0.001


class Repeatable:
    """Replaces the clock, `random` and `uuid4` with versions that depend only on the moment.

    Only the author's own code sees this clock. Libraries need the real clock for their deadlines.
    """

    def __init__(self, name: str, moment: float) -> None:
        self._name = name
        self._ids = random.Random()
        self.begin(moment)
        vars(uuid)["os"] = SimpleNamespace(**vars(os) | {"urandom": self._ids.randbytes})
        self._replace_the_clock()
        os.register_at_fork(before=self._count_a_fork, after_in_child=self._seed)

    def begin(self, moment: float) -> None:
        """Start a turn: set the clock to `moment`, and seed the generators from it."""
        self._moment = self._now = moment
        self._forks = 0
        self._seed()

    def _count_a_fork(self) -> None:
        self._forks += 1

    def _seed(self) -> None:
        seed = f"{self._name} {self._moment!r} {self._forks}"
        random.seed(seed)
        self._ids.seed(f"ids {seed}")
        if numpy := sys.modules.get("numpy.random"):
            numpy.seed(self._ids.getrandbits(32))

    def _read(self) -> float:
        """Return the time. Each reading advances it, so that a loop which waits for a time ends."""
        self._now += _TICK_SECONDS
        return self._now

    def _replace_the_clock(self) -> None:
        read, sleep, async_sleep = self._read, time.sleep, asyncio.sleep

        async def async_sleep_on_both_clocks(delay: float, result: Any = None) -> Any:
            wakes_at = self._now + delay
            await async_sleep(delay)
            self._now = max(self._now, wakes_at)
            return result

        def sleep_on_both_clocks(seconds: float) -> None:
            sleep(seconds)
            self._now += seconds

        def at_this_time(convert: Callable[[float], Any]) -> Callable[..., Any]:
            return lambda seconds=None: convert(read() if seconds is None else seconds)

        strftime, localtime = time.strftime, time.localtime
        own: dict[str, Callable[..., Any]] = {
            "time": read,
            "time_ns": lambda: int(read() * 1e9),
            "sleep": sleep_on_both_clocks,
            "localtime": at_this_time(time.localtime),
            "gmtime": at_this_time(time.gmtime),
            "ctime": at_this_time(time.ctime),
            "strftime": lambda form, when=None: strftime(form, when or localtime(read())),
        }
        for name, function in own.items():
            setattr(time, name, _OnlyForTheAuthor(function, getattr(time, name)))
        vars(asyncio)["sleep"] = _OnlyForTheAuthor(async_sleep_on_both_clocks, async_sleep)
        utc = datetime.timezone.utc
        _replace_method(
            datetime.datetime, "now", lambda cls, tz=None: cls.fromtimestamp(read(), tz)
        )
        _replace_method(
            datetime.datetime,
            "utcnow",
            lambda cls: cls.fromtimestamp(read(), utc).replace(tzinfo=None),
        )
        _replace_method(datetime.date, "today", lambda cls: cls.fromtimestamp(read()))


class _OnlyForTheAuthor:
    """Calls `own` when the author's code calls it, and `real` for any other caller.

    It is an object and not a function, so that like a built-in it is never bound as a method.
    """

    def __init__(self, own: Callable[..., Any], real: Callable[..., Any]) -> None:
        self._own, self._real = own, real
        self.__name__ = self.__qualname__ = real.__name__
        self.__module__ = "asyncio" if inspect.iscoroutinefunction(real) else "time"

    def __reduce__(self) -> str:
        return self.__name__  # Pickled by name, as the function that it replaces is.

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        file = sys._getframe(1).f_code.co_filename
        # pydantic calls these only as the `default_factory` of an author's field.
        is_the_authors = is_authors_file(file) or "/pydantic/" in file
        return (self._own if is_the_authors else self._real)(*arguments, **options)


def _replace_method(kind: type, name: str, own: Callable[..., Any]) -> None:
    """Replace a class method of a built-in type, by writing to the type's own dict.

    Python forbids setting the attribute, and a subclass would fail every library's check of the
    type.
    """
    members = gc.get_referents(vars(kind))[0]
    members[name] = classmethod(_OnlyForTheAuthor(own, members[name]))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
