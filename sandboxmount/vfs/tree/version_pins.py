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


class VersionPins:
    def __init__(self) -> None:
        self._downloads: dict[Inode, list[float]] = {}  # When each one's pin runs out.
        self._unpinned = Signal()

    @contextmanager
    def pinned_for_download(self, inode: Inode) -> Iterator[None]:
        """Around the download of a small file for an open."""
        deadline = trio.current_time() + _DOWNLOAD_SECONDS
        self._downloads.setdefault(inode, []).append(deadline)
        try:
            yield
        finally:
            self._downloads[inode].remove(deadline)
            if not self._downloads[inode]:
                del self._downloads[inode]
            self._unpinned.notify()

    def pin_for_reading(self, handle: FileHandle) -> None:
        handle.pins_version_until = trio.current_time() + _READING_SECONDS

    def unpin(self, inode: Inode) -> None:
        for handle in inode.handles:
            handle.pins_version_until = -math.inf
        self._unpinned.notify()

    def note_close(self) -> None:
        self._unpinned.notify()

    def is_downloading(self, inode: Inode) -> bool:
        return inode in self._downloads

    def is_being_read(self, inode: Inode) -> bool:
        return any(handle.pins_version_until > trio.current_time() for handle in inode.handles)

    def holds(self, inode: Inode) -> bool:
        return (bool(inode.handles) or inode in self._downloads) and self._pinned_until(inode) > trio.current_time()

    async def wait(self, inode: Inode, would_disturb: Callable[[], bool]) -> bool:
        """Wait until the inode is not pinned, or the caller would leave it as it is. False if there was no wait."""
        has_waited = False
        while self.holds(inode) and would_disturb():
            has_waited = True
            with trio.move_on_at(self._pinned_until(inode)):
                await self._unpinned.wait()
        return has_waited

    def _pinned_until(self, inode: Inode) -> float:
        return max([*self._downloads.get(inode, ()), *(handle.pins_version_until for handle in inode.handles)])
