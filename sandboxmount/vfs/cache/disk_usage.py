"""How full the sandbox's disk is."""

import math
from contextlib import suppress

import trio

from sandboxmount.remote import Remote, Usage
from sandboxmount.vfs.cache.prefetch_listings import ListingPrefetcher

_TTL = 10.0
_TTL_DURING_A_WALK = 300.0
_UNKNOWN = Usage(4096, 0, 0, 0, 0, 0)


class DiskUsage:
    def __init__(self, remote: Remote, prefetcher: ListingPrefetcher) -> None:
        self._remote = remote
        self._prefetcher = prefetcher
        self._usage, self._asked_at = _UNKNOWN, -math.inf

    async def usage(self) -> Usage:
        """Desktops ask every mount for this all day, so it is not use, and wakes nothing."""
        # grep, find and rm ask as they enter a tree, only to learn what kind of filesystem it is.
        ttl = _TTL_DURING_A_WALK if self._prefetcher.is_walk_in_progress else _TTL
        if self._asked_at + ttl < trio.current_time() and not self._remote.connection.is_asleep:
            self._asked_at = trio.current_time()
            with suppress(OSError):
                self._usage = await self._remote.usage(self._remote.profile.root)
        return self._usage
