"""The stat of the mounted directory itself."""

from dataclasses import dataclass, field

import trio

from sandboxmount.remote import paths
from sandboxmount.vfs.cache.freshness import Freshness
from sandboxmount.vfs.cache.lister import CachedStat, Lister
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

    def __init__(self, root: bytes, lister: Lister, freshness: Freshness, nursery: trio.Nursery) -> None:
        self._root = root
        self._lister = lister
        self._freshness = freshness
        self._nursery = nursery
        self._fetch: _Fetch | None = None

    async def entry(self) -> CachedStat | None:
        """None if the sandbox is slow to say. A shell stats its directory before a command, and must not hang."""
        if (fetch := self._fetch) is None:
            fetch = self._fetch = _Fetch(trio.current_time() + _LONGEST_WAIT)
            self._nursery.start_soon(self._run, fetch)
        with trio.move_on_at(fetch.deadline):
            await fetch.done.wait()
        if fetch.error:
            raise fetch.error
        return fetch.cached

    async def _run(self, fetch: _Fetch) -> None:
        async def ask() -> None:
            cached = await self._lister.entry(*paths.split(self._root), may_scan=False)
            watched_until = self._freshness.watched_until(self._root, cached.at)
            fetch.cached = cached._replace(expires=max(cached.expires, watched_until))

        fetch.error = await error_of(ask(), self._root)
        self._fetch = None
        fetch.done.set()
