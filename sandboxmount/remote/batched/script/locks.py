"""Locks that belong to an open file, so that one process can hold those of many owners."""

from __future__ import annotations

import errno
import fcntl
import os
import struct

UNLOCKED, SHARED, EXCLUSIVE = range(3)
LAST_BYTE = 2**63 - 1

_GET, _SET, _SET_AND_WAIT = 36, 37, 38  # F_OFD_GETLK and its kin, which Python 3.8 lacks.
_RANGE = struct.Struct("hhqqi4x")
_RANGE_TYPES = (fcntl.F_UNLCK, fcntl.F_RDLCK, fcntl.F_WRLCK)
_FLOCK_TYPES = (fcntl.LOCK_UN, fcntl.LOCK_SH, fcntl.LOCK_EX)


def put(descriptor: int, is_flock: bool, mode: int, start: int = 0, end: int = LAST_BYTE, wait: bool = False) -> bool:
    """False if another lock is in the way."""
    try:
        if is_flock:
            fcntl.flock(descriptor, _FLOCK_TYPES[mode] | (0 if wait else fcntl.LOCK_NB))
        else:
            fcntl.fcntl(descriptor, _SET_AND_WAIT if wait else _SET, _pack(mode, start, end))
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        raise
    return True


def in_the_way(descriptor: int, mode: int, start: int, end: int) -> tuple[int, int, int] | None:
    """The mode, start and end of another's range lock."""
    kind, _, start, length, _ = _RANGE.unpack(fcntl.fcntl(descriptor, _GET, _pack(mode, start, end)))
    if kind == fcntl.F_UNLCK:
        return None
    return _RANGE_TYPES.index(kind), start, start + length - 1 if length else LAST_BYTE


def _pack(mode: int, start: int, end: int) -> bytes:
    return _RANGE.pack(_RANGE_TYPES[mode], os.SEEK_SET, start, 0 if end == LAST_BYTE else end - start + 1, 0)
