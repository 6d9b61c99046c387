"""The sandbox's inotify, of which we take only a share."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

from . import stats

ALTERED = 0x2 | 0x4 | 0x8  # A write, a change of attributes, and a close after writing.
NAMED = 0x40 | 0x80 | 0x100 | 0x200  # A name was moved away, moved here, made or removed.
SELF_GONE = 0x400 | 0x800 | 0x2000 | 0x8000  # Removed, moved, unmounted, or no longer watched.
OVERFLOW, IS_DIRECTORY = 0x4000, 0x4000_0000

_FLAGS = 0x100_0000 | 0x200_0000 | 0x2000_0000  # Only a directory, through no symlink, and adding to its mask.
_HEADER = struct.Struct("iIII")
_LIMIT_FILE = "/proc/sys/fs/inotify/max_user_watches"
_UNSTATED_LIMIT = 65_536  # gVisor has neither a limit nor that file.
_SMALL_SHARE = 4_096


def share_of(limit: int) -> int:
    """A quarter, or up to half of a small limit. The rest is for the sandbox's own programs, and for other mounts."""
    return max(limit // 4, min(limit // 2, _SMALL_SHARE))


class Inotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self.descriptor = _checked(self._libc.inotify_init1(0))
        self._watches: set[int] = set()
        try:
            with open(_LIMIT_FILE) as file:
                self._most = share_of(int(file.read()))
        except (OSError, ValueError):
            self._most = share_of(_UNSTATED_LIMIT)

    def add(self, path: bytes, mask: int) -> int:
        """A directory that is watched already gives the same number again. ENOSPC if our share is used up."""
        watch = _checked(self._libc.inotify_add_watch(self.descriptor, path, mask | _FLAGS))
        if watch not in self._watches and len(self._watches) >= self._most:
            self.remove(watch)
            raise stats.failure(errno.ENOSPC)
        self._watches.add(watch)
        return watch

    def remove(self, watch: int) -> None:
        self._watches.discard(watch)
        self._libc.inotify_rm_watch(self.descriptor, watch)

    def read(self) -> list[tuple[int, int, bytes]]:
        """Each event's watch, mask and name."""
        data, offset, events = os.read(self.descriptor, 1 << 18), 0, []
        while offset < len(data):
            watch, mask, _, length = _HEADER.unpack_from(data, offset)
            offset += _HEADER.size + length
            events.append((watch, mask, data[offset - length : offset].rstrip(b"\0")))
        return events


def _checked(result: int) -> int:
    if result < 0:
        raise stats.failure(ctypes.get_errno())
    return result
