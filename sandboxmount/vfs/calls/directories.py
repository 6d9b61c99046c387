"""Reading directories."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass

from sandboxmount.remote import Stat
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.calls.permissions import Permissions
from sandboxmount.vfs.pending import DirectoryContents, Pending
from sandboxmount.vfs.tree import Inode

_DOT_ENTRIES = 2


@dataclass(eq=False)
class DirectoryHandle:
    """Offsets index the names in `contents`, so they stay good however the directory changes."""

    inode: Inode
    contents: DirectoryContents
    stat_at_open: Stat | None  # None after the first read. While the directory has this stat, its names are current.


class Directories:
    def __init__(self, cache: Cache, pending: Pending, permissions: Permissions) -> None:
        self._cache = cache
        self._names, self._paths = pending.names, pending.paths
        self._permissions = permissions

    async def open(self, inode: Inode) -> DirectoryHandle:
        """The listing is fetched here and not in `read`, during which the kernel locks the directory."""
        await self._permissions.require(inode, os.R_OK)
        stat = inode.shown
        return DirectoryHandle(inode, await self._names.list_directory(inode), stat)

    async def read(self, handle: DirectoryHandle, offset: int, add: Callable[[bytes, Inode, int], bool]) -> None:
        """`add` gets each name with its inode and the next offset, until it returns False."""
        directory = handle.inode
        if offset == 0 and handle.stat_at_open is not directory.shown:
            handle.contents = await self._names.list_directory(directory)
        handle.stat_at_open = None
        for position, name, inode in ((0, b".", directory), (1, b"..", directory.parent or directory)):
            if position >= offset and not add(name, inode, position + 1):
                return
        path, listing, names = handle.contents
        if offset >= len(names) + _DOT_ENTRIES:
            return
        # The cache may not have kept the handle's listing, and an older one lacks some of its names.
        since = listing.asked if listing else -math.inf
        stat_of = self._cache.names.entries_of(path, since) if self._paths.is_at(directory, path) else None
        if listing and stat_of is None:
            stat_of = self._cache.names.entries_of_dropped(listing)
        for index in range(max(offset - _DOT_ENTRIES, 0), len(names)):
            name = names[index]
            entry = self._names.entry(directory, name, stat_of(name) if stat_of else None)
            if entry and not add(name, entry, index + _DOT_ENTRIES + 1):
                return
