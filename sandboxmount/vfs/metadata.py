"""Answers questions about sandbox paths from listings, fetching as few as it can."""

import errno
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import trio

from sandboxmount.remote import Entries, NoAnswer, Remote, Signal, Stat, os_error, paths
from sandboxmount.vfs.listing import Listing
from sandboxmount.vfs.listing_cache import Flight, ListingCache
from sandboxmount.vfs.walks import ScanPlan, Walks

log = logging.getLogger(__name__)

_ENTRIES_PER_ROUND_TRIP = 500  # Listing this many costs about as much as asking about one.
_RENEWAL_PERIOD = 3.0
_UNLISTABLE = (errno.EACCES, errno.EOVERFLOW, errno.EILSEQ)


class Sight(NamedTuple):
    stat: Stat | None
    at: float  # It shows everything that happened before this.
    expires: float


@dataclass(eq=False)
class _Scan:
    flight: Flight
    plan: ScanPlan
    roots: frozenset[bytes]
    listed: dict[bytes, Listing] = field(default_factory=dict)
    error: OSError | None = None
    done: bool = False

    def may_bring(self, path: bytes) -> bool:
        if path in self.listed:
            return False
        return path in self.roots or (self.plan.descend and not self.roots.isdisjoint(paths.ancestors(path)))


class Metadata:
    def __init__(
        self, remote: Remote, cache: ListingCache, walks: Walks, on_miss: Callable[[bytes], None], nursery: trio.Nursery
    ) -> None:
        self._remote = remote
        self._cache = cache
        self._walks = walks
        self._on_miss = on_miss
        self._nursery = nursery
        self._scans: set[_Scan] = set()
        self._progress = Signal()

    async def listing(self, path: bytes) -> Listing:
        """For someone who reads the whole directory."""
        listing = self._cache.fresh(path)
        if listing and listing.doubts:
            now = trio.current_time()
            due = [name for name, doubt in listing.doubts.items() if doubt.due <= now]
            if len(due) > min(len(listing.entries) // _ENTRIES_PER_ROUND_TRIP, 8):
                listing = None
            else:
                for name in due:
                    await self.ask_alone(path, name)
        listing = listing or await self._fetch(path, reading=True)
        listing.used_at = trio.current_time()
        self._walks.note_read(path)
        if listing.error:
            raise os_error(listing.error)
        return listing

    async def entry(self, directory: bytes, name: bytes, *, listable: bool = True) -> Sight:
        """An absent name is a Sight without a stat. An error is about the directory, or the link."""
        now = trio.current_time()
        listing = self._cache.get(directory)
        if listing:
            listing.used_at = now
            expiry = self._cache.expiry(directory, listing)
            sight = self.sight(listing, name, expiry)
            if sight.expires > now:
                return sight
            allowance = len(listing.entries) // _ENTRIES_PER_ROUND_TRIP + (4 if expiry > now else 0)
            if listing.singles < allowance or (listing.error and expiry > now):
                listing.singles += 1
                return await self.ask_alone(directory, name)
        if listable:
            listing = await self._fetch(directory, reading=False)
            listing.used_at = trio.current_time()
            if not listing.error:
                return self.sight(listing, name, self._cache.expiry(directory, listing))
        return await self.ask_alone(directory, name)

    def sight(self, listing: Listing, name: bytes, listing_expiry: float) -> Sight:
        at = listing.updated.get(name, listing.asked)
        return Sight(listing.entries.get(name), at, self._cache.expiry_of_name(listing, name, listing_expiry))

    async def ask_alone(self, directory: bytes, name: bytes) -> Sight:
        flight = Flight(directory)
        self._cache.flights.add(flight)
        try:
            stat: Stat | None = await self._remote.stat(paths.join(directory, name))
        except FileNotFoundError:
            stat = None
        finally:
            self._cache.flights.remove(flight)
        return self.learn(directory, name, stat, flight)

    def learn(self, directory: bytes, name: bytes, stat: Stat | None, flight: Flight) -> Sight:
        """Take in one name's stat, unless something newer is known."""
        listing = self._cache.get(directory)
        if listing is None:
            listing = Listing({}, flight.asked, errno.EAGAIN)
            listing.cap = flight.asked
            listing.record(name, stat, flight.asked)
            self._cache.put(directory, listing, flight)
        elif listing.updated.get(name, -math.inf if listing.error else listing.asked) <= flight.asked:
            listing.record(name, stat, flight.asked)
            for edit in flight.edits.get(directory, ()):
                edit(listing)
            if flight.is_outdated(directory):
                listing.doubt(name, flight.asked)
        return self.sight(listing, name, self._cache.expiry(directory, listing))

    async def renew_ahead(self, top: bytes) -> NoReturn:
        """So that work after a short pause finds its listings fresh."""
        while True:
            await trio.sleep(_RENEWAL_PERIOD)
            if self._remote.connection.is_asleep:
                continue  # It has no watches, so a search of the cache would find nothing.
            plan = self._walks.expiring(top, trio.current_time() + 2 * _RENEWAL_PERIOD)
            if plan.extras:
                self._start(plan.extras[0], plan._replace(extras=plan.extras[1:]))

    async def _fetch(self, path: bytes, reading: bool) -> Listing:
        self._on_miss(path)
        # The first may be another's scan, which is free to leave this directory out.
        scan = next((scan for scan in self._scans if scan.may_bring(path)), None)
        while True:
            scan = scan or self._start(path, self._walks.plan(path, reading))
            while not (scan.done or path in scan.listed):
                await self._progress.wait()
            if path in scan.listed:
                return scan.listed[path]
            if scan.error and (scan.flight.demanded == path or isinstance(scan.error, NoAnswer)):
                raise scan.error
            scan = next((other for other in self._scans if other.flight.demanded == path and not other.listed), None)

    def _start(self, path: bytes, plan: ScanPlan) -> _Scan:
        extras = [extra for extra in plan.extras if not any(scan.may_bring(extra) for scan in self._scans)]
        scan = _Scan(Flight(path), plan._replace(extras=extras), frozenset([path, *extras]))
        self._scans.add(scan)
        self._cache.flights.add(scan.flight)
        self._nursery.start_soon(self._run, scan)
        return scan

    async def _run(self, scan: _Scan) -> None:
        flight, plan = scan.flight, scan.plan

        def found(path: bytes, entries: Entries, error: int = 0) -> None:
            scan.listed[path] = self._cache.put(path, Listing(entries, flight.asked, error), flight)
            self._progress.notify()

        try:
            await self._remote.scan([flight.demanded, *plan.extras], plan.budget, plan.descend, found)
        except OSError as error:
            scan.error = error
            if error.errno in _UNLISTABLE and flight.demanded not in scan.listed:
                found(flight.demanded, {}, error.errno)
        except Exception:
            log.exception("listing %r failed", flight.demanded)
        finally:
            scan.error = scan.error or os_error(errno.EIO)
            scan.done = True
            self._scans.remove(scan)
            self._cache.flights.remove(flight)
            self._progress.notify()
