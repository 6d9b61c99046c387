"""Compares listings with the digests that our script reports. One that matches lasts longer, at no cost per file."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import trio

from sandboxmount.remote import Stat
from sandboxmount.vfs.cache import Cache, Listing, ListingState
from sandboxmount.vfs.feed.renewals import Renewals
from sandboxmount.vfs.staleness import Staleness

_LARGEST_RENEWED = 8_000  # In entries. A larger directory that has changed is listed again only when it is used.


@dataclass(eq=False, repr=False)
class Checks:
    """`remote.watches.Checker` describes the methods."""

    _cache: Cache
    _staleness: Staleness
    _renewals: Renewals

    def needs(self, directory: bytes) -> bool:
        listing = self._complete(directory)
        return listing is not None and self._cache.freshness.expiry_of_names(directory, listing) > trio.current_time()

    def on_watched(self, directory: bytes, digest: str) -> None:
        self._renewals.on_expired(directory)
        if listing := self._complete(directory):
            if listing.digest == digest:
                listing.matched_at = trio.current_time()
            else:
                self.on_changed(directory)
                self._renew(directory, listing)

    def on_swept(self, directory: bytes, digest: str, asked: float, *, has_missed: bool) -> None:
        if not (self.needs(directory) and (listing := self._complete(directory))):
            return
        if listing.digest == digest:
            listing.renewed_at = max(listing.renewed_at, asked)
        elif listing.asked < asked:
            # Usually an event has told which name differs, so the rest is believed until the new listing comes.
            if has_missed:
                self._staleness.on_directory_changed(directory, lost_hints=True)
            if digest:
                self._renew(directory, listing)

    def on_changed(self, directory: bytes) -> None:
        self._staleness.on_directory_changed(directory)

    async def renew_root(self, fetch: Callable[[], Awaitable[Stat]]) -> None:
        await self._cache.root.renew(fetch)

    def _renew(self, directory: bytes, listing: Listing) -> None:
        if len(listing.entries) <= _LARGEST_RENEWED:
            self._renewals.renew(directory)

    def _complete(self, directory: bytes) -> Listing | None:
        listing = self._cache.listings.peek(directory)
        return listing if listing and listing.state is ListingState.COMPLETE else None
