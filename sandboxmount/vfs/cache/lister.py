"""Answers questions about sandbox paths from listings, fetching as few as it can."""

import errno
import math
from collections.abc import Awaitable, Callable, Container, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import trio

from sandboxmount.remote import Entries, NoAnswer, Remote, Signal, Stat, Watches, os_error, paths
from sandboxmount.vfs.cache.exclusion import Exclusion
from sandboxmount.vfs.cache.freshness import Freshness
from sandboxmount.vfs.cache.listing import Listing, ListingState
from sandboxmount.vfs.cache.listings import EditsDuringScan, Listings
from sandboxmount.vfs.cache.prefetch_listings import ListingPrefetcher, ScanPlan
from sandboxmount.vfs.cache.shared_fetch import error_of

_ENTRIES_PER_ROUND_TRIP = 500  # Listing this many costs about as much as asking about one.
_MOST_STATS_FOR_A_LISTING = 8
_STATS_BEFORE_A_NEW_SCAN = 4
_COMING_STAT_SECONDS = 0.25
_RENEWAL_BUDGET = 8_000  # In entries.
_UNLISTABLE = (errno.EACCES, errno.EOVERFLOW, errno.EILSEQ)


class CachedStat(NamedTuple):
    stat: Stat | None  # None if nothing has the name.
    at: float  # It shows everything that happened before this.
    expires: float


@dataclass(eq=False)
class _Scan:
    edits: EditsDuringScan
    plan: ScanPlan
    roots: frozenset[bytes]
    listed: dict[bytes, Listing] = field(default_factory=dict)
    error: OSError | None = None  # Set at its end, for whoever waits for a listing that it did not bring.

    def may_bring(self, path: bytes) -> bool:
        if path in self.listed or self.edits.is_outdated(path):
            return False
        # A short descent often stops above the path, so it is waited for only once its reply has begun.
        is_promising = self.plan.is_walk or (self.plan.descend and bool(self.listed))
        return path in self.roots or (is_promising and not self.roots.isdisjoint(paths.ancestors(path)))


@dataclass(eq=False, repr=False)
class Lister:
    """Callers who need the same directory share one scan."""

    _remote: Remote
    _listings: Listings
    _freshness: Freshness
    _exclusion: Exclusion
    _prefetcher: ListingPrefetcher
    _watches: Watches
    _nursery: trio.Nursery
    _scans: set[_Scan] = field(default_factory=set)
    _stats_coming: set[bytes] = field(default_factory=set)
    _progress: Signal = field(default_factory=Signal)

    async def listing(self, path: bytes) -> Listing:
        listing = await self._without_scan(path) or await self._fetch(path, is_read_whole=True)
        listing.note_use()
        self._prefetcher.note_read(path)
        if listing.state is ListingState.UNLISTABLE:
            raise os_error(listing.error)
        return listing

    async def entry(self, directory: bytes, name: bytes, *, may_scan: bool = True) -> CachedStat:
        """A missing name is no error. An error is about the directory, or the connection."""
        if self._stats_coming:
            await self._wait_for_coming_stat(paths.join(directory, name))
        now = trio.current_time()
        if listing := self._listings.get(directory):
            listing.note_use()
            expiry = self._freshness.listing_expiry(directory, listing)
            cached = self.entry_in(listing, expiry, name)
            if cached.expires > now:
                return cached
            is_fresh = expiry > now
            allowance = len(listing.entries) // _ENTRIES_PER_ROUND_TRIP + (_STATS_BEFORE_A_NEW_SCAN if is_fresh else 0)
            if listing.single_stats < allowance or (is_fresh and listing.state is ListingState.UNLISTABLE):
                listing.single_stats += 1
                return await self.stat_alone(directory, name)
        if may_scan and not self._exclusion.covers(directory):
            listing = await self._fetch(directory, is_read_whole=False)
            listing.note_use()
            if listing.state is ListingState.COMPLETE:
                return self.entry_in(listing, self._freshness.listing_expiry(directory, listing), name)
        return await self.stat_alone(directory, name)

    async def exists(self, path: bytes) -> bool:
        try:
            return (await self.entry(*paths.split(path), may_scan=False)).stat is not None
        except NotADirectoryError:
            return False

    def entries_of(self, path: bytes, since: float) -> Callable[[bytes], CachedStat] | None:
        """Answers for names in the directory from a complete listing, fresh or not, that is no older than `since`."""
        listing = self._listings.get(path)
        if listing is None or listing.state is not ListingState.COMPLETE or listing.asked < since:
            return None
        return partial(self.entry_in, listing, self._freshness.listing_expiry(path, listing))

    def entries_of_dropped(self, listing: Listing) -> Callable[[bytes], CachedStat]:
        """Likewise from a listing that the caller has kept, and that nothing keeps up to date."""
        return partial(self.entry_in, listing, -math.inf)

    def last_seen_entry(self, directory: bytes, name: bytes) -> CachedStat | None:
        """None if it is not known whether anything has the name."""
        listing = self._listings.last_seen(directory)
        if listing is None or not (listing.state is ListingState.COMPLETE or name in listing.updated):
            return None
        cached = self.entry_in(listing, -math.inf, name)
        return cached._replace(expires=self._freshness.stale_from(grace=True))

    def entry_in(self, listing: Listing, listing_expiry: float, name: bytes) -> CachedStat:
        at = listing.updated.get(name, listing.asked)
        return CachedStat(listing.entries.get(name), at, self._freshness.name_expiry(listing, name, listing_expiry))

    async def stat_alone(self, directory: bytes, name: bytes) -> CachedStat:
        """As `entry`, but it always asks. A symlink's stat then has its target."""
        edits = self._listings.begin_fetch(directory)
        try:
            stat: Stat | None = await self._remote.stat(paths.join(directory, name))
        except FileNotFoundError:
            stat = None
        finally:
            self._listings.end_fetch(edits)
        listing = self._listings.put_single(directory, name, stat, edits)
        entry = self.entry_in(listing, self._freshness.listing_expiry(directory, listing), name)
        if stat and entry.stat and entry.stat.is_symlink and entry.stat.target is None:
            # A later listing came in first, and some providers leave targets out of those.
            return entry._replace(stat=entry.stat._replace(target=stat.target))
        return entry

    async def stat_by(self, path: bytes, fetch: Callable[[], Awaitable[Stat]]) -> None:
        """Take in the stat that another call brings. Whoever asks for it meanwhile waits for that."""
        directory, name = paths.split(path)
        edits = self._listings.begin_fetch(directory)
        self._stats_coming.add(path)
        try:
            self._listings.put_single(directory, name, await fetch(), edits)
        finally:
            self._listings.end_fetch(edits)
            self._stats_coming.discard(path)
            self._progress.notify()

    async def renew(self, directories: Iterable[bytes], force: Container[bytes]) -> dict[bytes, OSError | None]:
        """For `feed/refresher.py` alone. Returns those that one request has brought up to date, or has failed for."""
        listed: dict[bytes, Listing | None] = {}
        for path in directories:
            try:
                listed[path] = None if path in force else await self._without_scan(path)
            except NoAnswer:
                raise
            except OSError:
                listed[path] = None
        failed: dict[bytes, OSError | None] = {}
        if stale := [path for path, listing in listed.items() if listing is None]:
            for path in stale:
                self._watches.want(path)
            scan = self._start(stale[0], ScanPlan(stale[1:], _RENEWAL_BUDGET, descend=False))
            await self._progress.until(lambda: scan.error)
            if isinstance(scan.error, NoAnswer):
                raise scan.error
            listed |= scan.listed
            failed[stale[0]] = scan.error
        return failed | {path: os_error(each.error) if each.error else None for path, each in listed.items() if each}

    def is_cheap_to_list(self, path: bytes) -> bool:
        listing = self._listings.get(path)
        is_complete = listing is not None and listing.state is ListingState.COMPLETE
        return listing is not None and is_complete and len(listing.entries) < _ENTRIES_PER_ROUND_TRIP

    async def _wait_for_coming_stat(self, path: bytes) -> None:
        """Only briefly, since it may be behind a file's bytes, and the caller's own request must have its full time."""
        with trio.move_on_after(_COMING_STAT_SECONDS):
            await self._progress.until(lambda: path not in self._stats_coming)

    async def _without_scan(self, path: bytes) -> Listing | None:
        """The listing, if it is fresh or asking about a few names makes it so."""
        listing = self._listings.get_fresh(path)
        if listing and listing.stale:
            now = trio.current_time()
            stale = [name for name, mark in listing.stale.items() if mark.effective <= now]
            if len(stale) > min(len(listing.entries) // _ENTRIES_PER_ROUND_TRIP, _MOST_STATS_FOR_A_LISTING):
                return None
            for name in stale:
                await self.stat_alone(path, name)
        return listing

    async def _fetch(self, path: bytes, *, is_read_whole: bool) -> Listing:
        self._watches.want(path)
        # The first may be another caller's scan, which is free to leave this directory out.
        scan = next((scan for scan in self._scans if scan.may_bring(path)), None)
        while True:
            scan = scan or self._start(path, self._prefetcher.plan(path, is_read_whole=is_read_whole))
            while not (scan.error or path in scan.listed):
                await self._progress.wait()
            if path in scan.listed:
                return scan.listed[path]
            if scan.error and (scan.edits.directory == path or isinstance(scan.error, NoAnswer)):
                raise scan.error
            scan = next(
                (other for other in self._scans if other.edits.directory == path and other.may_bring(path)), None
            )

    def _start(self, path: bytes, plan: ScanPlan) -> _Scan:
        extras = [extra for extra in plan.extras if not any(scan.may_bring(extra) for scan in self._scans)]
        scan = _Scan(self._listings.begin_fetch(path), plan._replace(extras=extras), frozenset([path, *extras]))
        self._scans.add(scan)
        self._nursery.start_soon(self._run, scan)
        return scan

    async def _run(self, scan: _Scan) -> None:
        directory, plan = scan.edits.directory, scan.plan

        def found(path: bytes, entries: Entries, error: int = 0) -> None:
            scan.listed[path] = self._listings.put_scanned(path, entries, scan.edits, error)
            if not error:
                self._watches.on_listed(path, scan.edits.asked)
            self._progress.notify()

        fetch = self._remote.scan([directory, *plan.extras], plan.budget, plan.descend, found, self._exclusion.names)
        scan.error = await error_of(fetch, directory) or os_error(errno.EIO)
        if scan.error.errno in _UNLISTABLE and directory not in scan.listed:
            found(directory, {}, scan.error.errno)
        self._scans.remove(scan)
        self._listings.end_fetch(scan.edits)
        self._progress.notify()
