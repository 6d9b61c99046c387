"""How long what we have seen of the sandbox is believed. Every such deadline is worked out here, by trio's clock."""

import errno
import math
import time
from collections.abc import Callable

import trio

from sandboxmount.remote import Stat
from sandboxmount.vfs.cache.listing import Listing, ListingState

ECHO_SECONDS = 0.5  # An event this soon after our own change to a path is taken to be about that change.

_WATCHED_SECONDS = 28.0  # With the kernel's second and a slow reply, within the 30 s that lost events may cost.
_TOO_LARGE_SECONDS = 60.0
_LONGEST_GRACE = 1.0
_LONGEST_KERNEL_TIMEOUT = 1.0  # Nothing can safely make the kernel forget a name sooner.
_SAME_CALL_SECONDS = 0.05
_RECENT_NS = 5 * 10**9
_SETTLED_SECONDS = 2.0  # Longer than a tick of any filesystem's clock.


class Freshness:
    def __init__(self, ttl: float, is_watched: Callable[[bytes, float], bool]) -> None:
        """`is_watched` says whether we hear of every change made in a directory after a given time."""
        self.grace = min(ttl, _LONGEST_GRACE)  # How long something that is probably still right is believed.
        self._ttl = ttl
        self._kernel_timeout = min(ttl, _LONGEST_KERNEL_TIMEOUT)
        self._is_watched = is_watched

    def stale_from(self, *, grace: bool) -> float:
        return trio.current_time() + (self.grace if grace else 0)

    def listing_expiry(self, path: bytes, listing: Listing) -> float:
        if listing.error == errno.EOVERFLOW:
            return listing.arrived + _TOO_LARGE_SECONDS
        is_watched = listing.state is ListingState.COMPLETE and self._is_watched(path, listing.asked)
        life = max(self._ttl, _WATCHED_SECONDS) if is_watched else self._ttl
        return min(listing.expires_by, listing.arrived + life)

    def name_expiry(self, listing: Listing, name: bytes, listing_expiry: float) -> float:
        expiry = listing_expiry if listing.state is ListingState.COMPLETE else -math.inf
        if name in listing.updated:
            expiry = max(expiry, listing.updated[name] + self._ttl)
        return min(expiry, listing.stale[name].effective) if name in listing.stale else expiry

    def is_watched(self, directory: bytes) -> bool:
        return self._is_watched(directory, trio.current_time())

    def watched_until(self, directory: bytes, seen_at: float) -> float:
        """How long a watch vouches for what was seen in the directory at that time."""
        return seen_at + _WATCHED_SECONDS if self._is_watched(directory, seen_at) else -math.inf

    def expiry_after_delivery(self) -> float:
        return trio.current_time() + self._ttl

    def kernel_timeout(self, expires: float) -> float:
        left = expires - trio.current_time()
        return self._kernel_timeout if left >= self._kernel_timeout else max(0, left)

    def is_from_same_call(self, seen_at: float) -> bool:
        """Whether something was seen so recently that it was for the system call that is now being answered."""
        return trio.current_time() - seen_at <= _SAME_CALL_SECONDS

    def is_settled(self, stat: Stat, read_at: float, sandbox_now_ns: int) -> bool:
        """Whether any write after the read must move the ctime, so that a later mount can go by the version."""
        age = (sandbox_now_ns - stat.ctime_ns) / 1e9 - (trio.current_time() - read_at)
        return stat.ctime_ns != 0 and age > _SETTLED_SECONDS

    def contents_expiry(self, stat: Stat, seen_at: float, *, is_our_write: bool = False) -> float:
        """With whole-second times and no ctime, a rewrite within the same second leaves the version as it is."""
        has_whole_second_mtime = not stat.ctime_ns and stat.mtime_ns % 10**9 == 0
        is_recent = is_our_write or time.time_ns() - stat.mtime_ns < _RECENT_NS
        return seen_at + self.grace if has_whole_second_mtime and is_recent else math.inf
