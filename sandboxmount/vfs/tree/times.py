"""The times that programs are shown for our own changes."""

import time
from collections.abc import Callable

import cachetools

from sandboxmount.remote import Stat
from sandboxmount.vfs.tree.inode import Inode

_MOST_REMEMBERED = 50_000


class ShownTimes:
    """All are on the sandbox's clock, so that they compare rightly with those of its own files.

    The sandbox dates a write when it arrives. An editor or git has noted the time that we showed before that, so
    this one stands in for the sandbox's for as long as the file keeps those contents.
    """

    def __init__(self, translate_ns: Callable[[int], int]) -> None:
        self.translate_ns = translate_ns  # From this machine's clock.
        self._mtimes = cachetools.LRUCache[object, int](_MOST_REMEMBERED)

    def now_ns(self) -> int:
        return self.translate_ns(time.time_ns())

    def remember(self, directory: Inode | None, name: bytes, stat: Stat, shown_mtime_ns: int) -> None:
        if stat.is_file and stat.mtime_ns != shown_mtime_ns:
            self._mtimes[_key(directory, name, stat)] = shown_mtime_ns

    def as_shown(self, directory: Inode | None, name: bytes, stat: Stat) -> Stat:
        mtime_ns = self._mtimes.get(_key(directory, name, stat))
        return stat if mtime_ns is None else stat._replace(mtime_ns=mtime_ns)


def _key(directory: Inode | None, name: bytes, stat: Stat) -> object:
    return stat.device, stat.inode or (directory and directory.ino, name), stat.size, stat.mtime_ns
