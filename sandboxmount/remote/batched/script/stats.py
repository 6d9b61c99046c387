"""Describing one file."""

from __future__ import annotations

import errno
import os
from stat import S_ISLNK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LATEST = 2**63 - 1
_PSEUDO_ROOTS = (b"/proc/", b"/sys/", b"/dev/")


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def is_pseudo(path: bytes) -> bool:
    return (path + b"/").startswith(_PSEUDO_ROOTS)


def fields(info: os.stat_result) -> tuple[int, ...]:
    """In the order of `protocol.STAT`."""
    mtime, ctime = info.st_mtime_ns, info.st_ctime_ns
    return (
        info.st_mode,
        info.st_size,
        mtime if -_LATEST < mtime < _LATEST else _clamp(mtime),
        ctime if -_LATEST < ctime < _LATEST else _clamp(ctime),
        info.st_uid & 0xFFFFFFFF,
        info.st_gid & 0xFFFFFFFF,
        info.st_nlink,
        info.st_dev,
        info.st_ino,
        info.st_blocks,
    )


def _clamp(nanoseconds: int) -> int:
    return _LATEST if nanoseconds > 0 else -_LATEST


def version(info: os.stat_result) -> tuple[int, ...]:
    """Inode, size, mtime and ctime."""
    return (info.st_ino, *fields(info)[1:4])


def describe(path: bytes) -> list[Any]:
    """The fields, then a symlink's target or None."""
    info = os.lstat(path)
    target = None
    if S_ISLNK(info.st_mode):
        try:
            target = os.readlink(path).decode("latin-1")
        except OSError as error:
            if error.errno == errno.EINVAL:  # It has just been replaced.
                return describe(path)
            if not is_pseudo(path):  # Links in /proc can be seen by users who may not read them.
                raise
    return [*fields(info), target]


def look(path: bytes) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None
