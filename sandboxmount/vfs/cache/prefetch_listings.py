"""Decides which directories to list along with one that was asked for.

A walk is a program such as `find` going through a tree. A large prefetch needs evidence of one.
"""

import bisect
import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import trio

from sandboxmount.remote import paths
from sandboxmount.vfs.cache.exclusion import Exclusion
from sandboxmount.vfs.cache.freshness import Freshness
from sandboxmount.vfs.cache.listing import Listing, ListingState
from sandboxmount.vfs.cache.listings import Listings

_PAUSE = 2.0  # Steps more seconds apart than this are not one walk.
_INSTANT = 0.05
_BETWEEN_READS = 0.25  # A walk that reads directories comes to another within this time, or else has few to read.
_FIRST_BUDGET = 2_000  # In entries.
_LARGEST_BUDGET = 8_000
_DESCENT_BUDGET = 300  # Listing this many adds little to a round trip.
_MOST_DIRECTORIES = 256
_MOST_VISITS = 2_000
_MISSES_FOR_A_WALK = 3
_IN_USE_SECONDS = 60.0


class ScanPlan(NamedTuple):
    extras: list[bytes]  # Directories to list as well.
    budget: int  # How many entries those may bring.
    descend: bool  # Whether to list what is below them too.
    is_walk: bool = False  # The descent is likely to bring any directory that is asked for below them.


class ListingPrefetcher:
    def __init__(self, listings: Listings, freshness: Freshness, exclusion: Exclusion) -> None:
        self._listings = listings
        self._freshness = freshness
        self._exclusion = exclusion
        self._read: dict[bytes, float] = {}  # Directories lately read, oldest first.
        self._misses: deque[tuple[float, bytes]] = deque(maxlen=16)
        self._started = self._stepped = -math.inf
        self._budget = _FIRST_BUDGET

    @property
    def is_walk_in_progress(self) -> bool:
        return trio.current_time() - self._stepped < _INSTANT

    def note_read(self, path: bytes) -> None:
        now = trio.current_time()
        if now - self._stepped > _PAUSE:
            self._read.clear()
        self._step(now)
        self._read.pop(path, None)
        self._read[path] = now
        if len(self._read) > _MOST_VISITS:
            # A deep walk comes back to its ancestors, however long ago it read them.
            oldest = next(other for other in self._read if not paths.within(path, other) or other == path)
            del self._read[oldest]

    def top_of_walk(self, path: bytes) -> bytes:
        """The highest directory that a walk in progress has come down from to reach `path`."""
        if trio.current_time() - self._stepped <= _PAUSE:
            for parent in paths.ancestors(path):
                if parent == b"/" or parent not in self._read:
                    break
                path = parent
        return path

    def plan(self, path: bytes, *, is_read_whole: bool) -> ScanPlan:
        """`path` is about to be listed, for a program that reads it whole or else for a lookup."""
        if paths.is_pseudo(path):
            return ScanPlan([], 0, descend=False)
        top = self.top_of_walk(path) if is_read_whole else path
        if top == path and (top := self._top_of_scattered_misses(path)) != path:
            self._note_second_pass()
        if top == path:
            return self._plan_outside_walk(path)
        self._step(trio.current_time())
        budget, self._budget = self._budget, min(2 * self._budget, _LARGEST_BUDGET)
        visits = islice(self._unlisted_around(path, top), _MOST_VISITS)
        return ScanPlan(list(islice(filter(None, visits), _MOST_DIRECTORIES)), budget, descend=True, is_walk=True)

    def expiring_in_use(self, top: bytes, before: float) -> list[bytes]:
        """Only watched ones. Nothing is known to have changed in them, but a watch can die in silence."""
        now = trio.current_time()
        due = (
            (path, listing)
            for path, listing in self._used_lately(top)
            if self._freshness.watched_until(path, listing.matched_at) > now
            and now < self._freshness.listing_expiry(path, listing) < before
        )
        return list(_within_budget(due, _LARGEST_BUDGET))

    def _plan_outside_walk(self, path: bytes) -> ScanPlan:
        """The expired directories that are in use, or else a few levels more for a program that follows a path down."""
        expired, since = self._expired_in_use(path), trio.current_time() - _PAUSE
        is_going_down = any(at >= since and other != path and paths.within(path, other) for at, other in self._misses)
        if is_going_down and not expired:
            return ScanPlan([], _DESCENT_BUDGET, descend=True)
        return ScanPlan(expired, _FIRST_BUDGET, descend=False)

    def _step(self, now: float) -> None:
        if now - self._stepped > _PAUSE:
            self._started, self._budget = now, _FIRST_BUDGET
        self._stepped = now

    def _note_second_pass(self) -> None:
        """In `find | xargs`, one program lists a tree and the next goes through it again, so that is another walk."""
        last_read, now = next(reversed(self._read.values()), -math.inf), trio.current_time()
        if self._started <= last_read < now - _BETWEEN_READS:
            self._started, self._budget = now, _FIRST_BUDGET

    def _top_of_scattered_misses(self, path: bytes) -> bytes:
        """Programs like git stat their way through a tree without reading it. Following one path is no walk."""
        now = trio.current_time()
        self._misses.append((now, path))
        recent = {other for at, other in self._misses if now - at <= _PAUSE}
        near = [other for other in recent if paths.common_ancestor(path, other) != b"/"]
        leaves = [one for one in near if not any(other != one and paths.within(other, one) for other in near)]
        if len(leaves) < _MISSES_FOR_A_WALK:
            return path
        return min((paths.common_ancestor(path, leaf) for leaf in leaves), key=len)

    def _expired_in_use(self, top: bytes) -> list[bytes]:
        """A path that was followed lately is likely to be followed again, and its directories expire together."""
        used = self._used_lately(top)
        stale = ((path, listing) for path, listing in used if path != top and not self._listings.get_fresh(path))
        return list(islice(_within_budget(stale, _FIRST_BUDGET), _MOST_DIRECTORIES))

    def _used_lately(self, top: bytes) -> list[tuple[bytes, Listing]]:
        """The most recently used come first."""
        since = trio.current_time() - _IN_USE_SECONDS
        tree = islice(self._listings.tree(top), _MOST_VISITS)
        used = [(path, each) for path, each in tree if each.used_at > since and each.state is ListingState.COMPLETE]
        return sorted(used, key=lambda item: item[1].used_at, reverse=True)

    def _unlisted_around(self, path: bytes, top: bytes) -> Iterator[bytes | None]:
        """Directories that the walk has yet to reach, nearest first.

        None stands for each one that needs no listing, so that the caller can bound the search.
        """
        while path != top:
            path, name = paths.split(path)
            if listing := self._listings.get(path):
                names = listing.subdirectories
                for sibling in names[bisect.bisect_right(names, name) :] + names[: bisect.bisect_left(names, name)]:
                    yield from self._unlisted_in(paths.join(path, sibling))

    def _unlisted_in(self, top: bytes) -> Iterator[bytes | None]:
        stack = [top]
        while stack:
            path = stack.pop()
            listing = self._listings.get(path)
            if (listing and listing.used_at >= self._started) or self._exclusion.covers(path):
                yield None
            elif listing and self._listings.get_fresh(path):
                yield None
                stack += (paths.join(path, name) for name in reversed(listing.subdirectories))
            elif len(path) <= paths.PATH_MAX:
                yield path


def _within_budget(listings: Iterable[tuple[bytes, Listing]], budget: int) -> Iterator[bytes]:
    """Goes by the sizes that were last seen, since a provider's listing cannot be cut short once it is asked for."""
    for path, listing in listings:
        if len(listing.entries) <= budget:
            budget -= len(listing.entries)
            yield path
