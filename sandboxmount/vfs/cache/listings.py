"""The listings that are held, by path."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import cachetools
import trio

from sandboxmount.remote import Entries, Stat, Version, paths
from sandboxmount.vfs.cache.freshness import ECHO_SECONDS, Freshness
from sandboxmount.vfs.cache.listing import Listing, ListingState
from sandboxmount.vfs.cache.path_map import PathMap
from sandboxmount.vfs.store import StoredListings

_MOST_ENTRIES = 300_000
_LISTING_OVERHEAD = 8  # In entries.
_MOST_EDITS = 10_000

_Edit = Callable[[Listing], None]


class ListingsListener(Protocol):
    """Hears of all that changes an answer, or cuts its life short."""

    def on_entry_changed(self, path: bytes, name: bytes) -> None: ...

    def on_listing_changed(self, path: bytes) -> None: ...

    def on_tree_expired(self, top: bytes) -> None: ...


class HeldListing(NamedTuple):
    entries: Entries
    expires: float  # When the first of them is no longer believed.
    used_at: float


@dataclass(eq=False)
class EditsDuringScan:
    """What happened while a scan or a stat was on its way. The reply may predate it, so it is replayed onto that."""

    directory: bytes  # The one that was asked for. A scan may bring others too.
    asked: float = field(default_factory=trio.current_time)
    edits: defaultdict[bytes, list[_Edit]] = field(default_factory=lambda: defaultdict(list))
    stale_trees: set[bytes] = field(default_factory=set)
    count: int = 0

    def replay(self, path: bytes, listing: Listing) -> None:
        for edit in self.edits.get(path, ()):
            edit(listing)

    def is_outdated(self, path: bytes) -> bool:
        """Whether replaying cannot bring a listing of the path up to date."""
        if self.count > _MOST_EDITS:
            return True
        trees = self.stale_trees
        return bool(trees) and (path in trees or not trees.isdisjoint(paths.ancestors(path)))


class Listings:
    """Mirrors the sandbox as of the changes that it has acknowledged. Unsent changes are never here.

    Each complete listing is also stored. That copy outlasts any doubt about it, since it is only ever "last seen".
    """

    def __init__(self, freshness: Freshness, stored: StoredListings) -> None:
        self.listener: ListingsListener | None = None
        self._stored = stored
        self._freshness = freshness
        self._listings = PathMap[Listing](_MOST_ENTRIES, _size_of)
        self._fetches: set[EditsDuringScan] = set()
        self._just_changed = cachetools.TTLCache[bytes, None](_MOST_EDITS, ECHO_SECONDS, trio.current_time)

    def get(self, path: bytes) -> Listing | None:
        """Whether it is fresh or not."""
        return self._listings.get(path)

    def peek(self, path: bytes) -> Listing | None:
        """As `get`, but it does not count as use when room is needed."""
        return cachetools.Cache.__getitem__(self._listings, path) if path in self._listings else None

    def get_fresh(self, path: bytes) -> Listing | None:
        listing = self._listings.get(path)
        return listing if listing and self._freshness.listing_expiry(path, listing) > trio.current_time() else None

    def last_seen(self, path: bytes) -> Listing | None:
        """The best that is known of the directory, from this mount or an earlier one."""
        listing = self._listings.get(path)
        if (listing and listing.state is ListingState.COMPLETE) or (entries := self._stored.get(path)) is None:
            return listing
        listing = Listing(dict(entries), -math.inf)
        listing.expire(-math.inf)
        if _size_of(listing) <= _MOST_ENTRIES:
            self._listings[path] = listing
        return listing

    def held(self, path: bytes) -> HeldListing | None:
        """Fresh or not. None if there is no complete one."""
        listing = self._listings.get(path)
        if listing is None or listing.state is not ListingState.COMPLETE:
            return None
        marks = (mark.effective for mark in listing.stale.values())
        expires = min(self._freshness.expiry_of_names(path, listing), min(marks, default=math.inf))
        return HeldListing(listing.entries, expires, listing.used_at)

    def last_seen_whole(self, path: bytes) -> Listing | None:
        listing = self.last_seen(path)
        return listing if listing and listing.state is ListingState.COMPLETE else None

    def last_seen_stat(self, path: bytes) -> Stat | None:
        directory, name = paths.split(path)
        listing = self.last_seen(directory)
        return listing.entries.get(name) if listing else None

    def tree(self, top: bytes) -> Iterator[tuple[bytes, Listing]]:
        return self._listings.tree(top)

    def begin_fetch(self, directory: bytes) -> EditsDuringScan:
        edits = EditsDuringScan(directory)
        self._fetches.add(edits)
        return edits

    def end_fetch(self, edits: EditsDuringScan) -> None:
        self._fetches.remove(edits)

    def put_scanned(self, path: bytes, entries: Entries, edits: EditsDuringScan, error: int = 0) -> Listing:
        """Returns the listing that stands, which may be that of a later scan."""
        state = ListingState.UNLISTABLE if error else ListingState.COMPLETE
        return self._put(path, Listing(entries, edits.asked, state, error), edits)

    def put_single(self, directory: bytes, name: bytes, stat: Stat | None, edits: EditsDuringScan) -> Listing:
        """Take in one name's stat, unless something newer is known."""
        listing = self._listings.get(directory)
        is_news = listing is None or listing.state is not ListingState.COMPLETE or listing.entries.get(name) != stat
        if listing is None:
            listing = Listing({}, edits.asked, ListingState.PARTIAL)
            listing.expires_by = edits.asked
            listing.record(name, stat, edits.asked)
            self._put(directory, listing, edits)
        elif listing.known_at(name) <= edits.asked:
            if stat is None and name in listing.entries:
                self.expire_around(paths.join(directory, name))
            listing.record(name, stat, edits.asked)
            edits.replay(directory, listing)
            if edits.is_outdated(directory):
                listing.mark_stale(name, edits.asked)
        if self.listener and (is_news or name in listing.stale):
            self.listener.on_entry_changed(directory, name)
        if is_news:
            self._store_entry(directory, name, listing.entries.get(name))
        return listing

    def record_our_change(self, path: bytes, stat: Stat | None) -> None:
        directory, name = paths.split(path)
        now, grace = trio.current_time(), self._freshness.grace
        self._just_changed[path] = None
        self._edit(directory, name, lambda listing: listing.record(name, stat, now, grace), is_ours=True)
        self._store_entry(directory, name, stat)

    def record_seen(self, path: bytes, stat: Stat | None, asked: float) -> None:
        """The path had this stat at some time since `asked`, and a lock has kept it so."""
        directory, name = paths.split(path)
        now = trio.current_time()

        def edit(listing: Listing) -> None:
            if listing.known_at(name) <= asked or listing.entries.get(name) == stat:
                listing.record(name, stat, now)
                listing.stale.pop(name, None)
            else:  # Nothing says which of the two is the later.
                listing.mark_stale(name, now)

        self._edit(directory, name, edit)
        if listing := self._listings.get(directory):
            self._store_entry(directory, name, listing.entries.get(name))

    def advance(self, path: bytes, earlier: Version, stat: Stat) -> None:
        """The file has gone on from that version to this one, which is believed no longer than that one was."""
        directory, name = paths.split(path)
        now = trio.current_time()

        def edit(listing: Listing) -> None:
            if (held := listing.entries.get(name)) and held.version == earlier:
                listing.set_entry(name, stat)
            elif not (held and held.version == stat.version):  # Nothing says which of the two is the later.
                listing.mark_stale(name, now)

        self._edit(directory, name, edit)
        if (listing := self._listings.get(directory)) and listing.entries.get(name) is stat:
            self._store_entry(directory, name, stat)

    def record_our_directory_move(self, source: bytes, destination: bytes, *, exchange: bool) -> None:
        self._stored.move_tree(source, destination, exchange=exchange)

    def may_hold_later(self, path: bytes, stat: Stat) -> bool:
        """Whether we hold another stat of the path, which is no older than this one by its ctime."""
        directory, name = paths.split(path)
        listing = self._listings.get(directory)
        held = listing.entries.get(name) if listing else None
        if held is None or held.ctime_ns == stat.ctime_ns:
            return held is not None and held.links != stat.links
        return held.ctime_ns > stat.ctime_ns

    def record_our_new_directory(self, path: bytes) -> None:
        listing = Listing({}, trio.current_time())
        listing.expires_by = self._freshness.stale_from(grace=True)  # Events in it may have come before this reply.
        self.drop_tree(path)
        self._listings[path] = listing
        self._stored.put(path, listing.entries)

    def did_we_just_change(self, path: bytes) -> bool:
        return path in self._just_changed

    def mark_stale(self, path: bytes, *, grace: bool = False) -> None:
        directory, name = paths.split(path)
        effective = self._freshness.stale_from(grace=grace)
        self._edit(directory, name, lambda listing: listing.mark_stale(name, effective))

    def expire_around(self, gone: bytes) -> None:
        """A file was listed, and has turned out to be gone. One beside it that names it has probably changed first."""
        self.expire_directory(paths.parent(gone))

    def expire_directory(self, directory: bytes, *, grace: bool = False) -> None:
        at = self._freshness.stale_from(grace=grace)
        self._edit(directory, b"?", lambda listing: listing.expire(at))

    def expire_tree(self, top: bytes, *, grace: bool = False) -> None:
        at = self._freshness.stale_from(grace=grace)
        for _, listing in self._listings.tree(top):
            listing.expire(at)
        if not grace:
            self._outdate_fetches(top)
        if self.listener:
            self.listener.on_tree_expired(top)

    def drop_tree(self, top: bytes) -> None:
        self._listings.pop_tree(top)
        self._outdate_fetches(top)
        if self.listener:
            self.listener.on_tree_expired(top)

    def _put(self, path: bytes, listing: Listing, edits: EditsDuringScan) -> Listing:
        old = self._listings.get(path)
        if old and old.state is not ListingState.PARTIAL and old.asked > listing.asked:
            return old
        edits.replay(path, listing)
        if edits.is_outdated(path):
            if path != edits.directory:
                return listing
            listing.expire(listing.asked)
        if old:
            listing.used_at = old.used_at
        if _size_of(listing) <= _MOST_ENTRIES:
            self._listings[path] = listing
            if listing.state is ListingState.COMPLETE and not paths.is_pseudo(path):
                self._stored.put(path, listing.entries)
        if self.listener:
            self.listener.on_listing_changed(path)
        return listing

    def _store_entry(self, directory: bytes, name: bytes, stat: Stat | None) -> None:
        listing = self._listings.get(directory)
        is_whole = listing and listing.state is ListingState.COMPLETE and not paths.is_pseudo(directory)
        self._stored.put_entry(directory, name, stat, listing.entries if listing and is_whole else None)

    def _edit(self, directory: bytes, name: bytes, edit: _Edit, *, is_ours: bool = False) -> None:
        if listing := self._listings.get(directory):
            edit(listing)
        if self.listener:
            self.listener.on_entry_changed(directory, name)
        for fetch in self._fetches:
            fetch.count += 1
            # Whoever waits for this directory gets its listing even if it is outdated, and must see our changes.
            if fetch.count <= _MOST_EDITS or (is_ours and directory == fetch.directory):
                fetch.edits[directory].append(edit)

    def _outdate_fetches(self, top: bytes) -> None:
        for fetch in self._fetches:
            fetch.count += 1
            if fetch.count <= _MOST_EDITS:
                fetch.stale_trees.add(top)


def _size_of(listing: Listing) -> int:
    return len(listing.entries) + _LISTING_OVERHEAD
