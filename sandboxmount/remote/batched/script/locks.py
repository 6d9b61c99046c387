"""Locks that belong to an open file, so that one process can hold those of many owners.

Older releases of gVisor have range locks only for whole processes. There we keep apart what each descriptor has.
"""

from __future__ import annotations

import errno
import fcntl
import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Tuple

    Range = Tuple[int, int, int]  # A mode, a start and an inclusive end.

UNLOCKED, SHARED, EXCLUSIVE = range(3)
LAST_BYTE = 2**63 - 1

_OFD_GET, _OFD_SET, _OFD_SET_AND_WAIT = 36, 37, 38  # Python 3.8 lacks their names.
_RANGE = struct.Struct("hhqqi4x")
_RANGE_TYPES = (fcntl.F_UNLCK, fcntl.F_RDLCK, fcntl.F_WRLCK)
_FLOCK_TYPES = (fcntl.LOCK_UN, fcntl.LOCK_SH, fcntl.LOCK_EX)


class OpenFileLocks:
    def put(
        self, descriptor: int, is_flock: bool, mode: int, start: int = 0, end: int = LAST_BYTE, wait: bool = False
    ) -> bool:
        """False if another lock is in the way."""
        try:
            if is_flock:
                fcntl.flock(descriptor, _FLOCK_TYPES[mode] | (0 if wait else fcntl.LOCK_NB))
            else:
                self._put_range(descriptor, (mode, start, end), wait)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                return False
            raise
        return True

    def in_the_way(self, descriptor: int, mode: int, start: int, end: int) -> Range | None:
        return _ask(descriptor, _OFD_GET, (mode, start, end))

    def can_child_wait(self, is_flock: bool) -> bool:
        """Whether a lock that a child process takes is ours."""
        return True

    def close(self, descriptor: int) -> None:
        os.close(descriptor)

    def _put_range(self, descriptor: int, wanted: Range, wait: bool) -> None:
        _ask(descriptor, _OFD_SET_AND_WAIT if wait else _OFD_SET, wanted)


class ProcessLocks(OpenFileLocks):
    """Closing any descriptor of a file ends all of the process's locks on it, so that waits until there are none."""

    def __init__(self) -> None:
        self._held: dict[tuple[int, int], dict[int, list[Range]]] = {}  # By file and descriptor.
        self._unclosed: dict[tuple[int, int], list[int]] = {}

    def in_the_way(self, descriptor: int, mode: int, start: int, end: int) -> Range | None:
        return self._rival(descriptor, (mode, start, end)) or _ask(descriptor, fcntl.F_GETLK, (mode, start, end))

    def can_child_wait(self, is_flock: bool) -> bool:
        return is_flock

    def close(self, descriptor: int) -> None:
        self._put_range(descriptor, (UNLOCKED, 0, LAST_BYTE), False)
        self._unclosed.setdefault(file := _file_of(descriptor), []).append(descriptor)
        if not any(self._held[file].values()):
            del self._held[file]
            for each in self._unclosed.pop(file):
                os.close(each)

    def _put_range(self, descriptor: int, wanted: Range, wait: bool) -> None:
        if wanted[0] and self._rival(descriptor, wanted):
            raise BlockingIOError(errno.EAGAIN, "another owner has it")
        pieces = [wanted]
        for other in () if wanted[0] else self._of_others(descriptor):
            pieces = _without(pieces, other)
        for piece in pieces:
            _ask(descriptor, fcntl.F_SETLK, piece)
        held = self._held.setdefault(_file_of(descriptor), {})
        held[descriptor] = _without(held.get(descriptor, []), wanted) + ([wanted] if wanted[0] else [])

    def _of_others(self, descriptor: int) -> list[Range]:
        held = self._held.get(_file_of(descriptor), {})
        return [each for other, ranges in held.items() if other != descriptor for each in ranges]

    def _rival(self, descriptor: int, wanted: Range) -> Range | None:
        overlapping = (each for each in self._of_others(descriptor) if each[1] <= wanted[2] and wanted[1] <= each[2])
        return next((each for each in overlapping if EXCLUSIVE in (each[0], wanted[0])), None)


def of_this_system() -> OpenFileLocks:
    with open(os.devnull, "rb") as probe:
        try:
            _ask(probe.fileno(), _OFD_GET, (SHARED, 0, 0))
        except OSError:
            return ProcessLocks()
    return OpenFileLocks()


def _ask(descriptor: int, command: int, wanted: Range) -> Range | None:
    mode, start, end = wanted
    packed = _RANGE.pack(_RANGE_TYPES[mode], os.SEEK_SET, start, 0 if end == LAST_BYTE else end - start + 1, 0)
    kind, _, start, length, _ = _RANGE.unpack(fcntl.fcntl(descriptor, command, packed))
    return (
        None
        if kind == fcntl.F_UNLCK
        else (_RANGE_TYPES.index(kind), start, start + length - 1 if length else LAST_BYTE)
    )


def _without(ranges: list[Range], cut: Range) -> list[Range]:
    before = [(mode, start, min(end, cut[1] - 1)) for mode, start, end in ranges if start < cut[1]]
    return before + [(mode, max(start, cut[2] + 1), end) for mode, start, end in ranges if end > cut[2]]


def _file_of(descriptor: int) -> tuple[int, int]:
    found = os.fstat(descriptor)
    return found.st_dev, found.st_ino
