"""Describing one file."""

from __future__ import annotations

import errno
import os
import struct
from stat import S_ISLNK

from . import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TICK_NS = 20 * 10**6  # Longer than a step of the clock by which Linux dates files.

_LATEST = 2**63 - 1
_PSEUDO_ROOTS = (b"/proc/", b"/sys/", b"/dev/")

# The parts of `struct statx` that `fields` unpacks.
_STATX = struct.Struct("=I12xIIIH2xQqq24xqI4xqI4xqI4x8xII")
_STATX_BIRTH = 0x800
_STATX_WANTED = 0x7FF | _STATX_BIRTH
_AT_SYMLINK_NOFOLLOW, _AT_NO_AUTOMOUNT, _AT_EMPTY_PATH = 0x100, 0x800, 0x1000

_statx = libc.system_call("statx")


def _statx_takes(flags: int) -> bool:
    """Given no buffer, a statx that works says EFAULT. Old kernels and some seccomp filters refuse it."""
    return _statx(libc.AT_FDCWD, b"/", flags, _STATX_WANTED, None) == errno.EFAULT


# gVisor has no automounts, and some of its releases refuse that flag.
_flags = _AT_SYMLINK_NOFOLLOW | _AT_EMPTY_PATH | (_AT_NO_AUTOMOUNT if _statx_takes(_AT_NO_AUTOMOUNT) else 0)
_buffer = libc.new_buffer(256) if _statx_takes(_flags) else None


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def is_pseudo(path: bytes) -> bool:
    return (path + b"/").startswith(_PSEUDO_ROOTS)


def fields(path: bytes, descriptor: int = libc.AT_FDCWD) -> tuple[int, ...]:
    """In the order of `protocol.STAT`. The path is relative to the descriptor, or empty for that file itself."""
    if _buffer is None:
        return _without_birth(os.lstat(path, dir_fd=descriptor) if path else os.fstat(descriptor))
    code = _statx(descriptor, path, _flags, _STATX_WANTED, _buffer)
    if code:
        raise failure(code)
    known, links, uid, gid, mode, inode, size, blocks, *times, major, minor = _STATX.unpack_from(_buffer)
    birth = _clamp(times[0] * 10**9 + times[1]) if known & _STATX_BIRTH else 0
    ctime, mtime = _clamp(times[2] * 10**9 + times[3]), _clamp(times[4] * 10**9 + times[5])
    return mode, size, mtime, ctime, uid, gid, links, os.makedev(major, minor), inode, blocks, birth


def _without_birth(info: os.stat_result) -> tuple[int, ...]:
    owners = info.st_uid & 0xFFFFFFFF, info.st_gid & 0xFFFFFFFF
    return (info.st_mode, *version(info)[1:], *owners, info.st_nlink, info.st_dev, info.st_ino, info.st_blocks, 0)


def _clamp(nanoseconds: int) -> int:
    return nanoseconds if -_LATEST < nanoseconds < _LATEST else _LATEST if nanoseconds > 0 else -_LATEST


def version(info: os.stat_result) -> tuple[int, ...]:
    """Inode, size, mtime and ctime."""
    return info.st_ino, info.st_size, _clamp(info.st_mtime_ns), _clamp(info.st_ctime_ns)


def describe(path: bytes) -> list[Any]:
    """The fields, then a symlink's target or None."""
    found = fields(path)
    target = None
    if S_ISLNK(found[0]):
        try:
            target = os.readlink(path).decode("latin-1")
        except OSError as error:
            if error.errno == errno.EINVAL:  # It has just been replaced.
                return describe(path)
            if not is_pseudo(path):  # Links in /proc can be seen by users who may not read them.
                raise
    return [*found, target]


def look(path: bytes) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None
