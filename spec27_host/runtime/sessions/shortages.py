"""Detect that the machine ran out of disk or descriptors, which is never the agent's failure."""

import errno
import os
import re
from contextlib import suppress

from spec27_host.records.transcript import Ending
from spec27_host.runtime.sessions.diagnosis import Breakdown, with_message
from spec27_host.runtime.sessions.exchange import Exchange
from spec27_host.runtime.sessions.protocol import Failed, Reply

_NEARLY_FULL_BYTES = 2**20
_MAX_ENTRIES_SEARCHED = 2000
CLOCK_STEP_SECONDS = 0.02
"""A file's time may be this much before its change, since it comes from a coarser clock."""
_NO_ROOM = re.compile(r"No space left on device|disk is full|ENOSPC|quota exceeded|EDQUOT")
_MAX_SEARCHED_CHARACTERS = 100_000


def disk_shortage(
    folder: str, allowance: float, exchange: Exchange, since: float
) -> Breakdown | None:
    """Return a host error if the disk ran out of room during a call.

    `since` is the Unix time at which the call began, and `allowance` is the agent's disk limit in
    bytes. An agent may swallow the error, so a write to a disk that is nearly full is evidence
    enough.
    """
    try:
        disk = os.statvfs(folder)
    except OSError:
        return None
    free = disk.f_bavail * disk.f_frsize
    if exchange.failed_paths(errno.EDQUOT) or (
        free < allowance and _ran_out_of_room(folder, free, exchange, since)
    ):
        return with_message(
            Ending.HOST_ERROR,
            "ENOSPC",
            f"The disk for scratch folders had too little room for the agent, which is allowed "
            f"{allowance / 2**20:g} MB. {free // 1024:,} KB is free. Free some, or set TMPDIR.",
        )
    return None


def descriptor_shortage(exchange: Exchange) -> Breakdown | None:
    """Return a host error if the agent failed because the machine ran out of descriptors."""
    if not exchange.failed_paths(errno.ENFILE):
        return None
    message = "The machine is out of file descriptors. Raise fs.file-max."
    return with_message(Ending.HOST_ERROR, "ENFILE", message)


def _ran_out_of_room(folder: str, free: int, exchange: Exchange, since: float) -> bool:
    answer, output = exchange.answer, exchange.printed
    if isinstance(answer, Failed) and (
        exchange.failed_paths(errno.ENOSPC) or _NO_ROOM.search(answer.error.traceback)
    ):
        return True
    if isinstance(answer, Reply):
        output += answer.text[:_MAX_SEARCHED_CHARACTERS]
    # Words alone prove nothing, since a full disk may be what the conversation is about.
    return (free < _NEARLY_FULL_BYTES or bool(_NO_ROOM.search(output))) and _wrote(folder, since)


def _wrote(folder: str, since: float) -> bool:
    """Whether anything in a scratch folder has changed since a Unix time."""
    paths, searched = [folder], 0
    while paths and searched < _MAX_ENTRIES_SEARCHED:
        with suppress(OSError), os.scandir(paths.pop()) as entries:
            for entry in entries:
                searched += 1
                if entry.stat(follow_symlinks=False).st_mtime >= since:
                    return True
                if entry.is_dir(follow_symlinks=False):
                    paths.append(entry.path)
    return False
