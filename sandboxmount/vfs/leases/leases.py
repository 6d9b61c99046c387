"""What the kernel may keep for more than a second, and taking that back.

The kernel's timeouts cannot be extended, and the cache's deadlines often are. So the kernel is given a long one, and
is told as soon as the cache's answer changes or is no longer believed.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NoReturn

import trio

from sandboxmount.remote import Signal, Stat, paths
from sandboxmount.vfs.api import LISTING, SHORT_TIMEOUT, OpenedDirectory
from sandboxmount.vfs.cache import Cache, Listing, ListingState
from sandboxmount.vfs.leases.listings import KernelListings
from sandboxmount.vfs.leases.untold import UntoldNames
from sandboxmount.vfs.locks import is_lock
from sandboxmount.vfs.tree import Inode, Place, Tree

_LONGEST = 600.0
# Every absolute path passes the root. So this is how soon a program that polls counts as use, or finds a dead mount.
_LONGEST_IN_ROOT = 28.0
_CHECK_SECONDS = 0.5
# Git and search tools look for these in every directory. No other miss is kept: a notice waits for any call that has
# its directory locked, so making `NAME.lock` would have to be refused whenever its last holder had just left a `NAME`.
_KEPT_MISSES = frozenset(b".gitignore .gitattributes .ignore .rgignore .fdignore .editorconfig".split())


@dataclass(eq=False, slots=True)
class _Lease:
    """On one directory."""

    path: bytes
    listing: Listing
    believed_until: float
    ends: float  # All of the kernel's timeouts run out then.
    miss_given_at: float = -math.inf  # That of the latest.
    names: dict[bytes, Stat | None] = field(default_factory=dict)  # As the kernel was given them.


class Leases:
    """It hears from the listings and the tree of every change, whoever made it."""

    def __init__(self, tree: Tree, cache: Cache, may_search: Callable[[Stat], bool]) -> None:
        self.on_unseen_use: Callable[[], None] = lambda: None
        self.untold = UntoldNames(tree.kernel, self._may_be_wrong)
        self._tree = tree
        self._kernel = tree.kernel
        self._cache = cache
        self._may_search = may_search
        self._listings = KernelListings(tree.kernel)
        self._leases: dict[Inode, _Lease] = {}
        self._has_work = Signal()
        tree.on_name_given, tree.on_name_lost = self._on_name_given, self._on_name_changed
        cache.listings.listener = self

    # Giving.

    def for_inode(self, inode: Inode) -> float:
        """How long the kernel may keep its name and attributes, or 0 if it gets no lease."""
        now, directory, name, shown = trio.current_time(), inode.parent, inode.name, inode.shown
        if inode in self._leases and not self._may_search(shown):
            self._end(inode, self._leases[inode])
        is_believed = inode.expires - now > SHORT_TIMEOUT or self._kernel.has_leased_stat(inode)
        if not (is_believed and directory and self._kernel.may_keep_stat(inode)):
            return 0
        lease = self._lease_for(directory, name, now)
        if lease is None or not _shows(inode, lease.listing.entries.get(name)) or directory.child(name) is not inode:
            return 0
        if is_lock(paths.join(lease.path, name), is_directory=shown.is_directory):
            return 0
        if lease.names.get(name, shown) is None:  # The kernel may not be the one who is asking.
            self._take_back(directory, lease, [name])
            return 0
        lease.names[name] = shown
        # We would not see a program begin to watch it, and could not tell afterwards what that one had missed.
        if shown.is_directory and not (inode in self._leases or self._begin(inode, now)):
            return 0
        self._kernel.note_leased(inode, now)
        return lease.ends - now

    def for_miss(self, place: Place) -> float:
        now, (directory, name) = trio.current_time(), place
        lease = self._lease_for(directory, name, now) if name in _KEPT_MISSES else None
        if lease is None or name in lease.listing.entries or directory.decides_name(name):
            return 0
        lease.names[name], lease.miss_given_at = None, now
        return lease.ends - now

    def open_directory(self, directory: Inode, handle: int) -> OpenedDirectory:
        lease = self._lease_for(directory, LISTING, trio.current_time())
        if lease is None or lease.listing.stale:
            return OpenedDirectory(handle)
        lease.names[LISTING] = directory.shown
        return self._listings.open(directory, handle)

    def has_changed_since_open(self, directory: Inode, handle: int) -> bool:
        return self._listings.is_outdated(directory, handle)

    def note_listed(self, directory: Inode, handle: int, names: Collection[bytes]) -> None:
        """A kept listing renews none of its entries, so it is worth keeping only if they all have leases."""
        if (is_current := self._listings.note_read(directory, handle)) is None:
            return
        lease = self._leases.get(directory)
        if not (is_current and lease and all(map(lease.names.get, names))):
            self._notify(directory, [])

    def close_directory(self, directory: Inode, handle: int) -> None:
        self._listings.close(directory, handle)

    # Taking back. The listings call the first three.

    def on_entry_changed(self, path: bytes, name: bytes) -> None:
        if self._leases and (directory := self._tree.find(path)) and (lease := self._leases.get(directory)):
            lease.listing.note_use()  # The kernel may have answered from it until now.
            self.on_unseen_use()
            if name in lease.names:
                self._take_back(directory, lease, [name])
            elif LISTING in lease.names:
                self._take_back(directory, lease, [])
            self._check(directory, lease)

    def on_listing_changed(self, path: bytes) -> None:
        if self._leases and (directory := self._tree.find(path)) and (lease := self._leases.get(directory)):
            self._check(directory, lease)

    def on_tree_expired(self, top: bytes) -> None:
        if self._leases and (inode := self._tree.find(top)):
            self._end_below(inode)

    async def run(self) -> NoReturn:
        while True:
            await self._has_work.until(lambda: self._leases)
            await trio.sleep(_CHECK_SECONDS)
            soon = trio.current_time() + _CHECK_SECONDS
            for directory, lease in [each for each in self._leases.items() if each[1].believed_until <= soon]:
                self._check(directory, lease)

    def _lease_for(self, directory: Inode, name: bytes, now: float) -> _Lease | None:
        if (lease := self._leases.get(directory) or self._begin(directory, now)) is None:
            return None
        if lease.believed_until - now <= SHORT_TIMEOUT:
            self._check(directory, lease)
        if lease.believed_until - now <= SHORT_TIMEOUT or name in lease.listing.stale:
            return None
        return None if self.untold.will_repeat(directory, name) else lease

    def _begin(self, directory: Inode, now: float) -> _Lease | None:
        path = directory.directory_path
        if path is None or directory.is_local_only or not self._kernel.expires_names:
            return None
        listing, believed_until = self._believed(path)
        if listing is None or believed_until - now <= SHORT_TIMEOUT or not self._may_search(directory.shown):
            return None
        ends = now + (_LONGEST if directory.parent else _LONGEST_IN_ROOT)
        lease = self._leases[directory] = _Lease(path, listing, min(believed_until, ends), ends)
        self._kernel.note_lease_below(directory)
        self._has_work.notify()
        return lease

    def _believed(self, path: bytes) -> tuple[Listing | None, float]:
        listing = self._cache.listings.get(path)
        if listing is None or listing.state is not ListingState.COMPLETE or self._cache.connection.is_offline:
            return None, 0
        return listing, self._cache.freshness.listing_expiry(path, listing)

    def _check(self, directory: Inode, lease: _Lease) -> None:
        """Bring the lease in line with the cache."""
        listing, believed_until = self._believed(lease.path)
        lease.believed_until = min(believed_until, lease.ends)
        if listing is None or lease.believed_until <= trio.current_time() + _CHECK_SECONDS:
            self._end(directory, lease)
        elif listing is not lease.listing:
            lease.listing, entries = listing, listing.entries
            differing = [name for name, given in lease.names.items() if not _agrees(directory, listing, name, given)]
            if differing != [LISTING] or not entries.keys() <= lease.names.keys():
                self._take_back(directory, lease, differing)

    def _may_be_wrong(self, place: Place, kept: Inode) -> bool:
        """Whether a leased name that missed its notices would matter. The kernel drops it on finding another file."""
        child = place.directory.child(place.name)
        if self._kernel.leased_at(kept) + _LONGEST < trio.current_time():
            return False
        if child is not kept:
            return place in (kept.lost_names or ()) and not (child and child.lookups)
        listing = self._cache.listings.get(place.directory.path)
        return not (kept.has_pending or listing is None or _agrees(place.directory, listing, place.name, kept.shown))

    def _on_name_given(self, place: Place, inode: Inode) -> None:
        """The kernel drops what it had at a name when a program here gives that name to a file."""
        self._on_name_changed(place, inode)
        self.untold.discard(place)
        if (leased_at := self._kernel.leased_at(inode)) > -math.inf:
            self.untold.add(place, inode, leased_at)

    def _on_name_changed(self, place: Place, inode: Inode) -> None:
        """The kernel moves a name's timeout along with its file, so a new name may have the lease of an old one."""
        if inode.shown.is_directory and self._leases:
            self._end_below(inode)
        lease = self._leases.get(place.directory)
        if self._kernel.leased_at(inode) > -math.inf or (lease and place.name in lease.names):
            self._take_back(place.directory, lease, [place.name])
        elif lease and LISTING in lease.names:
            self._take_back(place.directory, lease, [])

    def _end_below(self, top: Inode) -> None:
        for inode in top.self_and_descendants():
            if lease := self._leases.get(inode):
                self._end(inode, lease)

    def _end(self, directory: Inode, lease: _Lease) -> None:
        del self._leases[directory]
        lease.believed_until = 0
        self._take_back(directory, lease, list(lease.names))
        if directory.parent and (above := self._leases.get(directory.parent)) and directory.name in above.names:
            self._take_back(directory.parent, above, [directory.name])

    def _take_back(self, directory: Inode, lease: _Lease | None, names: list[bytes]) -> None:
        """The listing goes with any of its names."""
        if lease:
            lease.names.pop(LISTING, None)
            for name in filter(lease.names.__contains__, names):
                if lease.names.pop(name) is None:
                    self.untold.add(Place(directory, name), None, lease.miss_given_at)
                elif child := directory.child(name):  # Otherwise the kernel has forgotten it.
                    self.untold.add(Place(directory, name), child, self._kernel.leased_at(child))
        self._notify(directory, [name for name in names if name != LISTING])

    def _notify(self, directory: Inode, names: list[bytes]) -> None:
        for child in filter(None, map(directory.child, names)):
            self._kernel.forget_attributes(child)
        if self._listings.outdate(directory):  # An open handle may be storing entries at this moment.
            names = [*names, LISTING]
            self.untold.repeat_late(Place(directory, LISTING))
        if names:
            self._kernel.forget_names(directory, names)


def _agrees(directory: Inode, listing: Listing, name: bytes, given: Stat | None) -> bool:
    stat, child = listing.entries.get(name), directory.child(name)
    if name in listing.stale or name == LISTING:
        return False
    if given is None:
        return stat is None
    return child is not None and child.shown == given and _shows(child, stat)


def _shows(inode: Inode, stat: Stat | None) -> bool:
    """A file that we have changed is shown with our own times."""
    shown = inode.shown
    if stat is None or inode.has_pending or inode.other_names:
        return False
    return stat == shown or (
        stat.version == inode.remote_version
        and stat._replace(mtime_ns=shown.mtime_ns, ctime_ns=shown.ctime_ns) == shown
    )
