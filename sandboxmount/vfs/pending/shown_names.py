"""What the mount shows at a name: the sandbox's listings, with our unsent changes on top."""

import errno
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

from sandboxmount.remote import NoAnswer, os_error, paths
from sandboxmount.vfs import link_rule
from sandboxmount.vfs.cache import Cache, CachedStat, Listing
from sandboxmount.vfs.pending.changes import Changes
from sandboxmount.vfs.pending.last_seen import LastSeen
from sandboxmount.vfs.pending.removed import RemovedFiles
from sandboxmount.vfs.pending.successors import Successors
from sandboxmount.vfs.staleness import Staleness
from sandboxmount.vfs.tree import Inode, Place, Tree, would_change_version


class DirectoryContents(NamedTuple):
    path: bytes
    listing: Listing | None  # None if the sandbox does not have the directory.
    names: list[bytes]  # As shown, in order.


class ShownNames:
    """It chooses between asking the sandbox and going by what was last seen, so its callers need not know which.

    We or the agent may rename a directory during any await, so each answer is checked against its path afterwards.
    """

    def __init__(
        self,
        tree: Tree,
        cache: Cache,
        changes: Changes,
        removed: RemovedFiles,
        staleness: Staleness,
        successors: Successors,
    ) -> None:
        self.successors = successors
        self.last_seen = LastSeen(tree, cache, changes)
        self._tree = tree
        self._cache = cache
        self._connection = cache.connection
        self._paths, self._unshown = changes.paths, changes.unshown
        self._removed = removed
        self._staleness = staleness

    async def find(self, place: Place) -> Inode | None:
        name, whole_path = place.name, place.path
        if len(name) > paths.NAME_MAX or len(whole_path) > paths.PATH_MAX:
            raise os_error(errno.ENAMETOOLONG)
        if name == link_rule.BLOCKED:
            raise os_error(errno.EACCES)
        if not self._connection.is_offline:
            try:
                return await self._find_current(place, whole_path)
            except NoAnswer:
                if not self._connection.is_offline:
                    raise
        self.last_seen.require_shown(partial(paths.within, whole_path))
        return self.last_seen.find(place)

    async def exists(self, place: Place) -> bool:
        """The tree then knows whether the file that it had there has lost the name."""
        async with self.holding(place) as inode:
            return inode is not None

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
        if child and self.successors.is_in_doubt(child, cached.stat):
            return child
        return self._observe(Place(directory, name), cached)

    async def list_directory(self, directory: Inode) -> DirectoryContents:
        try:
            path, listing = await self._current_listing(directory)
        except NoAnswer:
            path = self._paths.in_sandbox(directory)
            if not (listing := self._cache.listings.last_seen_whole(path) if self._connection.is_offline else None):
                raise
            self.last_seen.require_shown(partial(_affects_listing, directory.path))
        listed, names = (listing.entries, listing.names) if listing else ({}, [])
        children = (directory.children or {}).items()
        added = {
            name
            for name, child in children
            if child.has_pending and name not in listed and directory.decides_name(name)
        }
        hidden = {name for name in (*(directory.whiteouts or ()), link_rule.BLOCKED) if not directory.child(name)}
        if added or any(name in listed for name in hidden):
            names = sorted((listed.keys() - hidden) | added)
        return DirectoryContents(path, listing, names)

    async def wait_for_unshown_in(self, directory: Inode) -> None:
        """An earlier mount's changes may alter its names, even those that our shown changes decide."""
        matters = partial(_affects_listing, directory.path)
        if self._connection.is_offline:
            self.last_seen.require_shown(matters)
        else:
            await self._unshown.wait(matters)

    async def locate(self, inode: Inode) -> bytes:
        """The path at which the sandbox has the inode."""
        await self._paths.wait_for_renames(inode)
        if not inode.is_reachable:
            raise os_error(errno.ESTALE)
        return inode.path

    def vanished(self, inode: Inode) -> OSError:
        """Note that the sandbox has the inode at its path no longer, and return the error to raise."""
        self._staleness.name_gone(inode)
        return os_error(errno.ESTALE)

    async def _find_current(self, place: Place, whole_path: bytes) -> Inode | None:
        directory, name = place
        if self._unshown.numbers:
            await self._unshown.wait(partial(paths.within, whole_path))
        may_look_again = True
        while not directory.decides_name(name):
            path = await self.locate(directory)
            try:
                cached = await self._cache.names.entry(path, name)
            except (FileNotFoundError, NotADirectoryError) as error:
                if self._paths.is_at(directory, path):
                    raise self.vanished(directory) from error
                continue
            except NoAnswer:
                # The owner of a lock must be able to reach it, or we would never hear that it wants it removed.
                if (child := directory.child(name)) and self._tree.kept.leads_to(child):
                    return child
                raise
            if self._unshown.numbers and cached.stat and await self._unshown.wait_for_other_links(cached.stat):
                self._staleness.entry_unknown(paths.join(path, name))
                continue
            child = directory.child(name)
            if child and await self._wait_for_readers(child, cached) and may_look_again:
                may_look_again = False  # Only once, or a file that changes all the time would keep us here.
                continue
            if child and may_look_again and _may_be_another_file(child, cached):
                may_look_again = False
                self._staleness.entry_unknown(paths.join(path, name))
                continue
            if child and await self.successors.is_successor(child, paths.join(path, name), cached.stat):
                if (
                    self._paths.is_at(directory, path)
                    and directory.child(name) is child
                    and not directory.decides_name(name)
                ):
                    self._tree.mark_name_replaced(place)
                continue
            is_same_place = self._paths.is_at(directory, path) and directory.child(name) is child
            if is_same_place:
                return self.entry(directory, name, cached)
        return directory.child(name)

    async def _current_listing(self, directory: Inode) -> tuple[bytes, Listing | None]:
        if directory.is_local_only:
            await self.wait_for_unshown_in(directory)
        path, listing = directory.path, None
        while not (directory.is_local_only or directory.is_unlinked):
            path = await self.locate(directory)
            if self._connection.is_offline:
                raise self._connection.error()
            await self._unshown.wait(partial(_affects_listing, path))
            try:
                listing = await self._cache.names.listing(path)
            except (FileNotFoundError, NotADirectoryError) as error:
                if self._paths.is_at(directory, path):
                    raise self.vanished(directory) from error
            if self._paths.is_at(directory, path):
                break
        return path, listing

    def _observe(self, place: Place, cached: CachedStat) -> Inode | None:
        is_new_name = place.directory.child(place.name) is None
        inode = self._tree.observe_name(place, *cached)
        if not (inode and is_new_name):
            return inode
        if inode.handles:
            self._removed.drop(inode)  # If we removed it while open, it has turned out to have another link.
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


def _may_be_another_file(inode: Inode, cached: CachedStat) -> bool:
    """With no inode number, a stat from before the one that another link gave cannot be judged."""
    stat = cached.stat
    is_older = inode.names_seen_at and cached.at < inode.seen_at
    return bool(is_older and stat and not stat.inode and stat.version != inode.remote_version)


def _affects_listing(directory: bytes, changed: bytes) -> bool:
    return paths.within(directory, changed) or paths.parent(changed) == directory
