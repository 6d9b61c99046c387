"""How full the sandbox's disk is."""

import math
from contextlib import suppress

import trio

from sandboxmount.remote import Remote, Usage
from sandboxmount.vfs.walks import Walks

_LIFE = 10.0
_LIFE_IN_A_WALK = 300.0
_UNKNOWN = Usage(4096, 0, 0, 0, 0, 0)


class Disk:
    def __init__(self, remote: Remote, walks: Walks) -> None:
        self._remote = remote
        self._walks = walks
        self._usage, self._asked_at = _UNKNOWN, -math.inf

    async def usage(self) -> Usage:
        """Desktops ask every mount for this all day, so it is not use, and wakes nothing."""
        # grep, find and rm ask as they enter a tree, only to learn what kind of filesystem it is.
        life = _LIFE_IN_A_WALK if self._walks.has_just_stepped else _LIFE
        if self._asked_at + life < trio.current_time() and not self._remote.connection.is_asleep:
            self._asked_at = trio.current_time()
            with suppress(OSError):
                self._usage = await self._remote.usage(self._remote.profile.root)
        return self._usage
