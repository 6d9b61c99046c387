"""Looking a name up for the kernel, and bringing an inode up to date."""

import errno
import os
from dataclasses import dataclass

import trio

from sandboxmount.remote import NoAnswer, os_error
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.calls.other_links import drop_lost_names
from sandboxmount.vfs.calls.permissions import Permissions
from sandboxmount.vfs.locks import is_lock
from sandboxmount.vfs.pending import ShownNames
from sandboxmount.vfs.staleness import Staleness
from sandboxmount.vfs.tree import Inode, NameState, Place, Tree, name_seen_at


@dataclass(eq=False, repr=False)
class Lookup:
    """ESTALE has the kernel look the name up again and repeat its call, so programs seldom see it."""

    _tree: Tree
    _cache: Cache
    _names: ShownNames
    _staleness: Staleness
    _permissions: Permissions

    async def lookup(self, place: Place) -> Inode | None:
        directory, name = place
        if not self._permissions.may_search(directory.shown):
            await self._permissions.require(directory, os.X_OK)
        if name in (b".", b".."):
            return directory.parent or directory if name == b".." else directory
        inode = await self._names.find(place)
        is_their_lock = inode and is_lock(place.path, is_directory=inode.shown.is_directory) and not inode.has_pending
        if inode and is_their_lock and not self._cache.freshness.is_from_same_call(name_seen_at(inode, place)):
            # The kernel refuses O_EXCL on our word alone, and the sandbox may have released the lock.
            self._staleness.entry_unknown(place.path)
            inode = await self._names.find(place)
        return inode

    async def refresh(self, inode: Inode, *, by_name: bool = False) -> None:
        """Bring the inode's stat up to date, or raise ESTALE if its name leads to it no longer.

        An open file keeps its last stat instead, unless the caller came `by_name`. So does a replaced file in a
        call that the kernel will not repeat.
        """
        # A lease ends at any doubt about its own name.
        if self._tree.kernel.has_leased_stat(inode) and not (inode.has_pending or inode.is_hard_linked):
            return
        may_keep_stat = bool(inode.handles) and not by_name
        if may_keep_stat and self._tree.read_guards.is_being_read(inode):
            return
        try:
            if inode is self._tree.root:
                await self._refresh_root(inode)
                return
            while inode.parent and inode.name_state is NameState.LINKED and not inode.has_pending:
                if (found := await self._names.find(Place(inode.parent, inode.name))) is inode:
                    return
                if found:
                    self._tree.free_if_unused(found)
        except OSError as error:
            if not (may_keep_stat or (inode is self._tree.root and isinstance(error, NoAnswer))):
                raise
        if inode.is_replaced and not may_keep_stat:
            await self._require_stale_retry(inode)

    async def refresh_for_change(self, inode: Inode, *, by_name: bool = False) -> None:
        await drop_lost_names(self._tree, self._names, inode)
        await self.refresh(inode, by_name=by_name)

    async def require_access(self, inode: Inode, wanted: int) -> None:
        await self.refresh(inode)
        await self._permissions.require(inode, wanted)

    async def require_regular_file(self, inode: Inode, wanted: int, *, if_special: int) -> None:
        """For a call that opens or truncates a file by name. `if_special` is its errno for a FIFO or the like."""
        writes = wanted & os.W_OK
        if writes:
            self._permissions.require_writable_mount()
        await (self.refresh_for_change if writes else self.refresh)(inode, by_name=True)
        if writes and inode.is_replaced:  # A repeated call may read the old file, but writing to it would be lost.
            raise os_error(errno.ESTALE)
        if not inode.shown.is_file:
            raise os_error(errno.EISDIR if inode.shown.is_directory else if_special)
        await self._permissions.require(inode, wanted)

    async def _require_stale_retry(self, replaced: Inode) -> None:
        """Let the kernel's repeat of a call go on with the replaced file, if another file has its name."""
        if not (replaced.stale_retries and replaced.parent):
            raise os_error(errno.ESTALE)
        successor = await self._names.find(Place(replaced.parent, replaced.name))
        if successor is None:
            raise os_error(errno.ENOENT)
        self._tree.free_if_unused(successor)
        if not successor.shown.is_file:
            raise os_error(errno.ESTALE)

    async def _refresh_root(self, root: Inode) -> None:
        if root.expires > trio.current_time() or (cached := await self._cache.root.entry()) is None:
            return
        stat, at, expires = cached
        if stat is None or not stat.is_directory:
            raise os_error(errno.ESTALE)
        self._tree.observe(root, stat, at)
        root.set_expiry(expires)
