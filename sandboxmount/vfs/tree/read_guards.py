"""Keeps a file at one version while a program reads it from open to close.

The kernel has one size and one set of pages for all who have a file open. A new version between two reads
would join the old one's beginning to its end, so whoever brings a new version waits for the readers under way.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from sandboxmount.remote import Signal
from sandboxmount.vfs.tree.handles import FileHandle
from sandboxmount.vfs.tree.inode import Inode

# Both are short, since the kernel may keep a directory locked for a request that waits.
_DOWNLOAD_SECONDS = 0.75
_READING_SECONDS = 0.25  # Time enough for a small file. A slower reader follows the file as it changes.


class ReadGuards:
    def __init__(self) -> None:
        self._downloads: dict[Inode, list[float]] = {}  # When each one's guard runs out.
        self._ended = Signal()

    @contextmanager
    def guarding_download(self, inode: Inode) -> Iterator[None]:
        """Around the download of a small file for an open."""
        deadline = trio.current_time() + _DOWNLOAD_SECONDS
        self._downloads.setdefault(inode, []).append(deadline)
        try:
            yield
        finally:
            self._downloads[inode].remove(deadline)
            if not self._downloads[inode]:
                del self._downloads[inode]
            self._ended.notify()

    def guard_reading(self, handle: FileHandle) -> None:
        handle.guarded_until = trio.current_time() + _READING_SECONDS

    def lift(self, inode: Inode) -> None:
        for handle in inode.handles:
            handle.guarded_until = -math.inf
        self._ended.notify()

    def note_close(self) -> None:
        self._ended.notify()

    def is_downloading(self, inode: Inode) -> bool:
        return inode in self._downloads

    def is_being_read(self, inode: Inode) -> bool:
        return any(handle.guarded_until > trio.current_time() for handle in inode.handles)

    def is_guarded(self, inode: Inode) -> bool:
        return (bool(inode.handles) or inode in self._downloads) and self._guarded_until(inode) > trio.current_time()

    async def wait(self, inode: Inode, would_disturb: Callable[[], bool]) -> bool:
        """Wait until the inode is not guarded, or the caller would leave it as it is. False if there was no wait."""
        has_waited = False
        while self.is_guarded(inode) and would_disturb():
            has_waited = True
            with trio.move_on_at(self._guarded_until(inode)):
                await self._ended.wait()
        return has_waited

    def _guarded_until(self, inode: Inode) -> float:
        return max([*self._downloads.get(inode, ()), *(handle.guarded_until for handle in inode.handles)])
