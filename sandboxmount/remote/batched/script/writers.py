"""Whether a file's bytes can change while its times stay as they are.

Linux dates a write when it begins, by a coarse clock, and a store through a mapping seldom or never.
"""

from __future__ import annotations

import errno
import fcntl
import os
import re
import signal
import time
from contextlib import suppress

from . import stats

_WHOLE_SECONDS_TICK_NS = 2 * 10**9
_MAPPINGS_SECONDS = 1.0
_SHARED_WRITABLE = re.compile(rb" rw.s \S+ \S+ (\d+) ")

_mapped: set[int] = set()  # Inode numbers.
_mapped_until = 0.0

signal.signal(signal.SIGIO, signal.SIG_IGN)  # It comes if a writer opens the file during our lease.


def is_settled(descriptor: int, fields: tuple[int, ...]) -> bool | None:
    """Ask before reading. None if there is no telling whether a program has the file open for writing."""
    ctime_ns, inode = fields[3], fields[8]
    if abs(time.time_ns() - ctime_ns) < (stats.TICK_NS if ctime_ns % 10**9 else _WHOLE_SECONDS_TICK_NS):
        return False
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:  # Only a file's owner gets a lease, and under gVisor nobody does.
        return False if error.errno == errno.EAGAIN or inode in _mapped_for_writing() else None
    return True


def _mapped_for_writing() -> set[int]:
    global _mapped_until  # noqa: PLW0603
    if time.monotonic() >= _mapped_until:
        _mapped.clear()
        with suppress(OSError):
            for pid in filter(str.isdecimal, os.listdir("/proc")):
                with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
                    _mapped.update(map(int, _SHARED_WRITABLE.findall(maps.read())))
        _mapped_until = time.monotonic() + _MAPPINGS_SECONDS
    return _mapped
