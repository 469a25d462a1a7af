"""Keep the garbage collector from slowing a load, and make a template cheap to fork."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from spec27._confine.libc import call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeVar

    F = TypeVar("F", bound=Callable[..., Any])

_HUGE_PAGE_BYTES = 2 * 2**20
_MADV_COLLAPSE = 25
_RARELY = 1_000_000


def with_room_for_frames(function: F) -> F:
    """Give a function that runs for as long as its process a stack that seldom needs to grow.

    Python keeps frames in chunks of 16 kB, which it maps and unmaps whenever the calls cross from
    one to the next. A frame that claims more gets a chunk of twice its size.
    """
    function.__code__ = function.__code__.replace(co_stacksize=2**15)
    return function


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Look for garbage seldom in this block, for work that makes many objects and little of it."""
    before = gc.get_threshold()
    gc.set_threshold(_RARELY)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _RARELY:  # Otherwise the block has chosen its own.
            gc.set_threshold(*before)


def use_huge_pages() -> None:
    """Move the heap into huge pages, which takes as long as some dozens of forks save."""
    # A fork copies an entry for each page, and an exit frees one. Huge pages have 512 times
    # fewer, and a write still copies only the small page that it touches.
    with open("/proc/self/maps", "rb") as maps:
        regions = [line.split() for line in maps]
    for span, access, _, _, _, *name in regions:
        start, end = (int(address, 16) for address in span.split(b"-"))
        if access == b"rw-p" and name in ([], [b"[heap]"]):
            aligned_start = start + -start % _HUGE_PAGE_BYTES  # Rounded up to a huge page.
            for page in range(aligned_start, end - _HUGE_PAGE_BYTES + 1, _HUGE_PAGE_BYTES):
                if _is_mostly_resident(page):
                    with suppress(OSError):  # Before Linux 6.1, or with no huge page to be had.
                        call("madvise", page, _HUGE_PAGE_BYTES, _MADV_COLLAPSE)


def _is_mostly_resident(page: int) -> bool:
    """Whether over three quarters of this huge page's range is in real memory.

    Collapsing a sparse range would turn mere address space into real memory.
    """
    resident = ctypes.create_string_buffer(512)
    call("mincore", page, _HUGE_PAGE_BYTES, resident)
    return resident.raw.count(0) < 128
