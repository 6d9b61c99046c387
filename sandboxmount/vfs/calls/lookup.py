"""What the mount shows at a name: the sandbox's listings, with our unsent changes on top."""

import errno
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import trio

from sandboxmount.remote import NoAnswer, os_error, paths
from sandboxmount.vfs import link_rule
from sandboxmount.vfs.cache import Cache, CachedStat, Listing
from sandboxmount.vfs.calls.permissions import Permissions
from sandboxmount.vfs.locks import LockFiles, is_lock
from sandboxmount.vfs.pending import Pending
from sandboxmount.vfs.staleness import Staleness
from sandboxmount.vfs.tree import Inode, NameState, Place, Tree, would_change_version


class DirectoryContents(NamedTuple):
    path: bytes
    listing: Listing | None  # None if the sandbox does not have the directory.
    names: list[bytes]  # As shown, in order.


class Lookup:
    """We or the agent may rename a directory during any await, so each answer is checked against its path afterwards.

    ESTALE has the kernel look the name up again and repeat its call, so programs seldom see it.
    """

    def __init__(
        self,
        tree: Tree,
        cache: Cache,
        pending: Pending,
        staleness: Staleness,
        permissions: Permissions,
        locks: LockFiles,
    ) -> None:
        self._locks = locks
        self._tree = tree
        self._cache = cache
        self._pending = pending
        self._staleness = staleness
        self._permissions = permissions

    async def lookup(self, place: Place) -> Inode:
        directory, name = place
        self._permissions.require(directory.shown, os.X_OK)
        if name in (b".", b".."):
            return directory.parent or directory if name == b".." else directory
        inode = await self.find(place)
        is_their_lock = inode and is_lock(place.path, is_directory=inode.shown.is_directory) and not inode.has_pending
        if inode and is_their_lock and not self._cache.freshness.is_from_same_call(inode.seen_at):
            # The kernel refuses O_EXCL on our word alone, and the sandbox may have released the lock.
            self._staleness.entry_unknown(place.path)
            inode = await self.find(place)
        if inode is None:
            raise os_error(errno.ENOENT)
        return inode

    async def find(self, place: Place) -> Inode | None:
        name, whole_path = place.name, place.path
        if len(name) > paths.NAME_MAX or len(whole_path) > paths.PATH_MAX:
            raise os_error(errno.ENAMETOOLONG)
        if name == link_rule.BLOCKED:
            raise os_error(errno.EACCES)
        if not self._cache.connection.is_offline:
            try:
                return await self._find_current(place, whole_path)
            except NoAnswer:
                if not self._cache.connection.is_offline:
                    raise
        return self._pending.last_seen.find_unless_altered(place)

    @asynccontextmanager
    async def holding(self, place: Place) -> AsyncIterator[Inode | None]:
        """As `find`, keeping the inode from being freed during the block."""
        inode = await self.find(place)
        with self._tree.holding(inode or place.directory):
            yield inode

    def entry(self, directory: Inode, name: bytes, cached: CachedStat | None) -> Inode | None:
        """As `find`, for a caller who has the directory's listing already."""
        child = directory.child(name)
        if cached is None or (child and self._tree.renew(child, *cached)) or directory.decides_name(name):
            return child
        return self._observe(Place(directory, name), cached)

    async def list_directory(self, directory: Inode) -> DirectoryContents:
        try:
            path, listing = await self._current_listing(directory)
        except NoAnswer:
            path = self._pending.paths.in_sandbox(directory)
            if not (
                listing := self._cache.listings.last_seen_whole(path) if self._cache.connection.is_offline else None
            ):
                raise
            self._pending.last_seen.require_shown(partial(_affects_listing, directory.path))
        listed, names = (listing.entries, listing.names) if listing else ({}, [])
        children = (directory.children or {}).items()
        added = {name for name, child in children if child.has_pending and name not in listed}
        hidden = {name for name in (*(directory.whiteouts or ()), link_rule.BLOCKED) if not directory.child(name)}
        if added or any(name in listed for name in hidden):
            names = sorted((listed.keys() - hidden) | added)
        return DirectoryContents(path, listing, names)

    async def wait_for_unshown_in(self, directory: Inode) -> None:
        """An earlier mount's changes may alter its names, even those that our shown changes decide."""
        matters = partial(_affects_listing, directory.path)
        if self._cache.connection.is_offline:
            self._pending.last_seen.require_shown(matters)
        else:
            await self._pending.unshown.wait(matters)

    async def refresh(self, inode: Inode, *, by_name: bool = False) -> None:
        """Bring the inode's stat up to date, or raise ESTALE if its name leads to it no longer.

        An open file keeps its last stat instead, unless the caller came `by_name`. So does a replaced file in a
        call that the kernel will not repeat.
        """
        may_keep_stat = bool(inode.handles) and not by_name
        if may_keep_stat and self._tree.read_guards.is_being_read(inode):
            return
        try:
            if inode is self._tree.root:
                await self._refresh_root(inode)
                return
            while inode.parent and inode.name_state is NameState.LINKED and not inode.has_pending:
                if (found := await self.find(Place(inode.parent, inode.name))) is inode:
                    return
                if found:
                    self._tree.free_if_unused(found)
        except OSError as error:
            if not (may_keep_stat or (inode is self._tree.root and isinstance(error, NoAnswer))):
                raise
        if inode.is_replaced and not may_keep_stat:
            await self._require_stale_retry(inode)

    async def require_access(self, inode: Inode, wanted: int) -> None:
        await self.refresh(inode)
        self._permissions.require(inode.shown, wanted)

    async def require_regular_file(self, inode: Inode, wanted: int, *, if_special: int) -> None:
        """For a call that opens or truncates a file by name. `if_special` is its errno for a FIFO or the like."""
        writes = wanted & os.W_OK
        if writes:
            self._permissions.require_writable_mount()
        await self.refresh(inode, by_name=True)
        if writes and inode.is_replaced:  # A repeated call may read the old file, but writing to it would be lost.
            raise os_error(errno.ESTALE)
        if not inode.shown.is_file:
            raise os_error(errno.EISDIR if inode.shown.is_directory else if_special)
        self._permissions.require(inode.shown, wanted)

    async def locate(self, inode: Inode) -> bytes:
        """The path at which the sandbox has the inode."""
        await self._pending.paths.wait_for_renames(inode)
        if not inode.is_reachable:
            raise os_error(errno.ESTALE)
        return inode.path

    async def wait_to_submit(self, *inodes: Inode, frees_room: bool = False) -> None:
        """Return at a moment when a change may be submitted with the paths of these inodes."""
        await self._pending.wait_to_submit(*inodes, frees_room=frees_room)
        for inode in inodes:
            if not inode.is_reachable:
                raise os_error(errno.ENOENT if inode.is_unlinked else errno.ESTALE)

    def vanished(self, inode: Inode) -> OSError:
        """Note that the sandbox has the inode at its path no longer, and return the error to raise."""
        self._staleness.name_gone(inode)
        return os_error(errno.ESTALE)

    async def _find_current(self, place: Place, whole_path: bytes) -> Inode | None:
        directory, name = place
        if self._pending.unshown.numbers:
            await self._pending.unshown.wait(partial(paths.within, whole_path))
        may_look_again = True
        while not directory.decides_name(name):
            path = await self.locate(directory)
            try:
                cached = await self._cache.names.entry(path, name)
            except (FileNotFoundError, NotADirectoryError) as error:
                if self._pending.paths.is_at(directory, path):
                    raise self.vanished(directory) from error
                continue
            except NoAnswer:
                # The owner of a lock must be able to reach it, or we would never hear that it wants it removed.
                if (child := directory.child(name)) and self._locks.leads_to_own_lock(child):
                    return child
                raise
            child = directory.child(name)
            if child and await self._wait_for_readers(child, cached) and may_look_again:
                may_look_again = False  # Only once, or a file that changes all the time would keep us here.
                continue
            is_same_place = self._pending.paths.is_at(directory, path) and directory.child(name) is child
            if is_same_place:
                return self.entry(directory, name, cached)
        return directory.child(name)

    async def _current_listing(self, directory: Inode) -> tuple[bytes, Listing | None]:
        if directory.is_local_only:
            await self.wait_for_unshown_in(directory)
        path, listing = directory.path, None
        while not (directory.is_local_only or directory.is_unlinked):
            path = await self.locate(directory)
            if self._cache.connection.is_offline:
                raise self._cache.connection.error()
            await self._pending.unshown.wait(partial(_affects_listing, path))
            try:
                listing = await self._cache.names.listing(path)
            except (FileNotFoundError, NotADirectoryError) as error:
                if self._pending.paths.is_at(directory, path):
                    raise self.vanished(directory) from error
            if self._pending.paths.is_at(directory, path):
                break
        return path, listing

    def _observe(self, place: Place, cached: CachedStat) -> Inode | None:
        is_new_name = place.directory.child(place.name) is None
        inode = self._tree.observe_name(place, *cached)
        if not (inode and is_new_name):
            return inode
        if inode.handles:
            self._pending.removed.drop(inode)  # If we removed it while open, it has turned out to have another link.
        if cached.at < inode.seen_at and cached.stat != inode.shown and not inode.has_pending:
            # What we know through another link is later, but may be a guess, since a removal's reply has no stat.
            self._staleness.entry_changed(place.path)
        return inode

    async def _wait_for_readers(self, inode: Inode, cached: CachedStat) -> bool:
        """True if the stat is of a new version, and had to wait for programs that were reading the old one."""
        guards = self._tree.read_guards
        return guards.is_guarded(inode) and await guards.wait(
            inode, partial(would_change_version, inode, cached.stat, cached.at)
        )

    async def _require_stale_retry(self, replaced: Inode) -> None:
        """Let the kernel's repeat of a call go on with the replaced file, if another file has its name."""
        if not (replaced.stale_retries and replaced.parent):
            raise os_error(errno.ESTALE)
        successor = await self.find(Place(replaced.parent, replaced.name))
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


def _affects_listing(directory: bytes, changed: bytes) -> bool:
    return paths.within(directory, changed) or paths.parent(changed) == directory
