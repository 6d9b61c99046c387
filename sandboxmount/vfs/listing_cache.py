"""Listings by path, and how long each is believed.

The cache mirrors the sandbox as of the changes that it has acknowledged. Pending ones are in the node tree.
"""

import errno
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import cachetools
import trio

from sandboxmount.remote import Stat, paths
from sandboxmount.vfs.listing import Listing

_MOST_ENTRIES = 300_000
_LISTING_OVERHEAD = 8  # In entries.
_WATCHED_LIFE = 28.0  # With the kernel's second and a slow reply, within the 30 s that lost events may cost.
_TOO_LARGE_LIFE = 60.0
_ECHO_WINDOW = 0.5  # An event this soon after our own change is taken for its echo.
_MOST_REPLAYS = 10_000

Edit = Callable[[Listing], None]


@dataclass(eq=False)
class Flight:
    """What happened while a scan was on its way, to be replayed onto its listings."""

    demanded: bytes
    asked: float = field(default_factory=trio.current_time)
    edits: defaultdict[bytes, list[Edit]] = field(default_factory=lambda: defaultdict(list))
    cuts: set[bytes] = field(default_factory=set)
    notes: int = 0

    def is_outdated(self, path: bytes) -> bool:
        if self.notes > _MOST_REPLAYS:
            return True
        return bool(self.cuts) and (path in self.cuts or not self.cuts.isdisjoint(paths.ancestors(path)))


class _Store(cachetools.LRUCache[bytes, Listing]):
    """Also knows which paths lie below which, so that a tree is found without a search."""

    def __init__(self) -> None:
        super().__init__(_MOST_ENTRIES, lambda listing: len(listing.entries) + _LISTING_OVERHEAD)
        self.below: dict[bytes, set[bytes]] = {}

    def __setitem__(self, path: bytes, listing: Listing) -> None:
        super().__setitem__(path, listing)
        for parent in paths.ancestors(path):
            siblings = self.below.setdefault(parent, set())
            if path in siblings:
                break
            siblings.add(path)
            path = parent

    def __delitem__(self, path: bytes) -> None:
        super().__delitem__(path)
        for parent in paths.ancestors(path):
            if path in self or path in self.below:
                break
            self.below[parent].remove(path)
            if not self.below[parent]:
                del self.below[parent]
            path = parent


class ListingCache:
    def __init__(self, ttl: float, is_watched: Callable[[bytes, float], bool]) -> None:
        self.flights: set[Flight] = set()
        self._ttl = ttl
        self._grace = min(ttl, 1.0)
        self._is_watched = is_watched
        self._store = _Store()
        self._written = cachetools.TTLCache[bytes, None](_MOST_REPLAYS, _ECHO_WINDOW, trio.current_time)

    def get(self, path: bytes) -> Listing | None:
        """Fresh or not."""
        return self._store.get(path)

    def fresh(self, path: bytes) -> Listing | None:
        listing = self._store.get(path)
        return listing if listing and self.expiry(path, listing) > trio.current_time() else None

    def tree(self, top: bytes) -> Iterator[tuple[bytes, Listing]]:
        """Breadth first."""
        queue = [top]
        for path in queue:
            queue += self._store.below.get(path, ())
            if listing := self._store.get(path):
                yield path, listing

    def expiry(self, path: bytes, listing: Listing) -> float:
        if listing.error == errno.EOVERFLOW:
            return listing.arrived + _TOO_LARGE_LIFE
        watched = not listing.error and self._is_watched(path, listing.asked)
        return min(listing.cap, listing.arrived + (max(self._ttl, _WATCHED_LIFE) if watched else self._ttl))

    def watched_until(self, path: bytes, seen_at: float) -> float:
        return seen_at + _WATCHED_LIFE if self._is_watched(path, seen_at) else -math.inf

    def expiry_of_name(self, listing: Listing, name: bytes, listing_expiry: float) -> float:
        expiry = -math.inf if listing.error else listing_expiry
        if name in listing.updated:
            expiry = max(expiry, listing.updated[name] + self._ttl)
        return min(expiry, listing.doubts[name].due) if name in listing.doubts else expiry

    def put(self, path: bytes, listing: Listing, flight: Flight | None = None) -> Listing:
        """Returns the listing that stands, which may be a newer one."""
        old = self._store.get(path)
        if old and old.asked > listing.asked and old.error != errno.EAGAIN:  # A partial listing never beats a scan.
            return old
        if flight:
            for edit in flight.edits.get(path, ()):
                edit(listing)
            if flight.is_outdated(path):
                if path != flight.demanded:
                    return listing
                listing.expire(listing.asked)
        if old:
            listing.used_at = old.used_at
        if len(listing.entries) + _LISTING_OVERHEAD <= _MOST_ENTRIES:
            self._store[path] = listing
        return listing

    def record(self, path: bytes, stat: Stat | None) -> None:
        """The sandbox has acknowledged a change of ours."""
        directory, name = paths.split(path)
        now = trio.current_time()
        self._written[path] = None
        self._edit(directory, lambda listing: listing.record(name, stat, now, self._grace), essential=True)

    def made_directory(self, path: bytes) -> None:
        listing = Listing({}, trio.current_time())
        listing.cap = listing.arrived + self._grace  # Events in it may have come before we knew of it.
        self.drop_tree(path)
        self.put(path, listing)

    def doubt(self, path: bytes, *, soon: bool = False) -> None:
        """The entry may have changed. With `soon`, it is believed for a moment more."""
        directory, name = paths.split(path)
        due = trio.current_time() + (self._grace if soon else 0)
        self._edit(directory, lambda listing: listing.doubt(name, due))

    def is_echo(self, path: bytes) -> bool:
        return path in self._written

    def expire_tree(self, top: bytes, *, soon: bool = False) -> None:
        at = trio.current_time() + (self._grace if soon else 0)
        for _, listing in self.tree(top):
            listing.expire(at)
        if not soon:
            self._cut(top)

    def drop_tree(self, top: bytes) -> None:
        for path, _ in list(self.tree(top)):
            del self._store[path]
        self._cut(top)

    def _edit(self, directory: bytes, edit: Edit, essential: bool = False) -> None:
        if listing := self._store.get(directory):
            edit(listing)
        for flight in self.flights:
            flight.notes += 1
            if flight.notes <= _MOST_REPLAYS or (essential and directory == flight.demanded):
                flight.edits[directory].append(edit)

    def _cut(self, top: bytes) -> None:
        for flight in self.flights:
            flight.notes += 1
            if flight.notes <= _MOST_REPLAYS:
                flight.cuts.add(top)
