"""How long listings, stats and bytes are believed, by trio's clock, unless `vfs/staleness.py` cuts that short."""

import errno
import math

import trio

from sandboxmount.remote import Chunk, Stat, Watches
from sandboxmount.vfs.api import SHORT_TIMEOUT
from sandboxmount.vfs.cache.listing import Listing, ListingState

ECHO_SECONDS = 0.5  # An event this soon after our own change to a path is taken to be about that change.

_WATCHED_SECONDS = 28.0  # With the kernel's second and a slow reply, within the 30 s that lost events may cost.
_TOO_LARGE_SECONDS = 60.0
_LONGEST_GRACE = 1.0
_SAME_CALL_SECONDS = 0.05
_SHORTEST_READING = 0.25
_SETTLING_SECONDS = 60.0  # By then a write has ended, and a store through a mapping has moved the file's times.


class Freshness:
    def __init__(self, ttl: float, watches: Watches, *, counts_links: bool = True) -> None:
        self._counts_links = counts_links
        self.grace = min(ttl, _LONGEST_GRACE)  # How long something that is probably still right is believed.
        self._ttl = ttl
        self._kernel_timeout = min(ttl, SHORT_TIMEOUT)
        self._watches = watches

    def stale_from(self, *, grace: bool) -> float:
        return trio.current_time() + (self.grace if grace else 0)

    def listing_expiry(self, path: bytes, listing: Listing) -> float:
        """A change through a hard link in another directory raises no event in this one."""
        expiry = self.expiry_of_names(path, listing)
        may_change_unseen = listing.has_hard_links or not self._counts_links
        return min(expiry, listing.arrived + self._ttl) if may_change_unseen and not listing.error else expiry

    def expiry_of_names(self, path: bytes, listing: Listing) -> float:
        if listing.error == errno.EOVERFLOW:
            return listing.arrived + _TOO_LARGE_SECONDS
        expiry = listing.arrived + self._ttl
        if listing.state is ListingState.COMPLETE and self._watches.covers(path, listing.matched_at):
            expiry = max(expiry, listing.renewed_at + _WATCHED_SECONDS)
        return min(listing.expires_by, expiry)

    def name_expiry(self, listing: Listing, name: bytes, listing_expiry: float) -> float:
        expiry = listing_expiry if listing.state is ListingState.COMPLETE else -math.inf
        if name in listing.updated:
            expiry = max(expiry, listing.updated[name] + self._ttl)
        return min(expiry, listing.stale[name].effective) if name in listing.stale else expiry

    def is_watched(self, directory: bytes) -> bool:
        return self._watches.reaches(directory)

    def watched_until(self, directory: bytes, seen_at: float) -> float:
        """How long a watch vouches for what was seen in the directory at that time."""
        return seen_at + _WATCHED_SECONDS if self._watches.covers(directory, seen_at) else -math.inf

    def expiry_after_delivery(self) -> float:
        return trio.current_time() + self._ttl

    def kernel_timeout(self, expires: float) -> float:
        left = expires - trio.current_time()
        return self._kernel_timeout if left >= self._kernel_timeout else max(0, left)

    def is_from_same_call(self, seen_at: float) -> bool:
        """Whether something was seen so recently that it was for the system call that is now being answered."""
        return trio.current_time() - seen_at <= _SAME_CALL_SECONDS

    def contents_expiry(self, chunk: Chunk, read_at: float, sandbox_now_ns: int | None) -> float:
        """When the bytes must be fetched again, even if the file's version is the same."""
        now, stat = trio.current_time(), chunk.stat
        age = _SETTLING_SECONDS
        if sandbox_now_ns is not None:
            age = abs((sandbox_now_ns - (stat.ctime_ns or stat.mtime_ns)) / 1e9 - (now - read_at))
        if chunk.is_settled or (chunk.is_settled is None and age > _SETTLING_SECONDS):
            return math.inf
        # The longer a file has been left alone, the less likely it is that someone is still writing it.
        return now + max(self.grace, _SHORTEST_READING, age / 4 if chunk.is_settled is None else 0)

    def written_contents_expiry(self, stat: Stat) -> float:
        """With coarse times, a rewrite just after ours leaves the version as it is."""
        return math.inf if stat.ctime_ns % 10**9 else trio.current_time() + self.grace
