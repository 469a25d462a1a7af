"""Keep the garbage collector from slowing a load, and make a template cheap to fork."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spec27._confine.libc import call

_HUGE_PAGE_BYTES = 2 * 2**20
_MADV_COLLAPSE = 25
_RARELY = 1_000_000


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


def prepare_for_forking(*, is_final: bool) -> None:
    """Freeze the garbage collector's objects. Move the heap into huge pages if it `is_final`."""
    # The collector writes to every object that it visits, and a fork would copy them all.
    gc.freeze()
    if not is_final:
        return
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
