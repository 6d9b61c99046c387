"""The stat of the mounted directory itself."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import trio

from sandboxmount.remote import Stat, paths
from sandboxmount.vfs.cache.freshness import Freshness
from sandboxmount.vfs.cache.lister import CachedStat, Lister
from sandboxmount.vfs.cache.listings import Listings
from sandboxmount.vfs.cache.shared_fetch import error_of

_LONGEST_WAIT = 0.75


@dataclass
class _Fetch:
    deadline: float
    done: trio.Event = field(default_factory=trio.Event)
    cached: CachedStat | None = None
    error: OSError | None = None


class RootStat:
    """The root's parent is outside the mount, and is never listed. A watch on the root tells of most changes."""

    def __init__(
        self, root: bytes, lister: Lister, listings: Listings, freshness: Freshness, nursery: trio.Nursery
    ) -> None:
        self._listings = listings
        self._root = root
        self._lister = lister
        self._freshness = freshness
        self._nursery = nursery
        self._fetch: _Fetch | None = None

    async def entry(self) -> CachedStat | None:
        """None if the sandbox is slow to say. A shell stats its directory before a command, and must not hang."""
        if cached := self._watched():
            return cached
        if (fetch := self._fetch) is None:
            fetch = self._fetch = _Fetch(trio.current_time() + _LONGEST_WAIT)
            self._nursery.start_soon(self._run, fetch)
        with trio.move_on_at(fetch.deadline):
            await fetch.done.wait()
        if fetch.error:
            raise fetch.error
        return fetch.cached

    async def renew(self, fetch: Callable[[], Awaitable[Stat]]) -> None:
        """Take in the stat that a watch's heartbeat brings."""
        with suppress(OSError):
            await self._lister.stat_by(self._root, fetch)

    def _watched(self) -> CachedStat | None:
        """The last stat, if a watch has vouched for it ever since."""
        directory, name = paths.split(self._root)
        listing = self._listings.get(directory)
        if listing is None or name not in listing.updated or name in listing.stale:
            return None
        at = listing.updated[name]
        expires = self._freshness.watched_until(self._root, at)
        return CachedStat(listing.entries.get(name), at, expires) if expires > trio.current_time() else None

    async def _run(self, fetch: _Fetch) -> None:
        async def ask() -> None:
            cached = await self._lister.entry(*paths.split(self._root), may_scan=False)
            watched_until = self._freshness.watched_until(self._root, cached.at)
            fetch.cached = cached._replace(expires=max(cached.expires, watched_until))

        fetch.error = await error_of(ask(), self._root)
        self._fetch = None
        fetch.done.set()
