"""The names that the kernel keeps and that no reply of ours can correct.

Most wrong names get ESTALE at their next use, and are looked up again. But a request does not say how the kernel
reached its inode, so a file that is open or has another name must answer as itself. And a kept miss sends no request.
"""

import errno
from collections.abc import Collection, Iterator, MutableMapping
from contextlib import suppress
from dataclasses import dataclass, field

import cachetools
import trio

from sandboxmount.remote import os_error
from sandboxmount.vfs.leases import KeptName, UntoldNames
from sandboxmount.vfs.pending import ShownNames
from sandboxmount.vfs.tree import Inode, Place, Tree

_MOST_CHECKED = 64  # For more names than this, it is cheaper to wait them all out.
_MOST_REFUSED = 100  # Directories. Not every refused call is repeated.
_LONGEST_HOLD = 0.5  # A notice may be waiting for the very lookup that is held.


@dataclass(eq=False, repr=False)
class KeptNames:
    """Call these once the cache has stopped believing the paths."""

    _tree: Tree
    _names: ShownNames
    _untold: UntoldNames
    _opening: Collection[Inode]
    _refused: MutableMapping[Inode, Place] = field(default_factory=lambda: cachetools.LRUCache(_MOST_REFUSED))

    async def wait_until_current(self, paths: Collection[bytes] | None = None) -> None:
        """For all paths, unless some are given. A request that has a directory locked must not call this."""
        await self._outlast_wrong_names(paths)
        await self._tree.kernel.wait_until_told()

    async def require_current(self, place: Place) -> None:
        """For a request that has the directory locked, so that no notice gets through. Raises OSError.

        If a lease has left the kernel a wrong name, that is ESTALE. The kernel then unlocks the directory, which lets
        the notice in, and repeats the call once.
        """
        await self._outlast_wrong_names([place.path])
        for kept in self._untold.awaiting_notice(place):
            is_wrong = self._is_beyond_replies(place, kept) and await self._is_wrong(place, kept)
            if is_wrong and kept in self._untold.awaiting_notice(place):  # The confirmation may have come meanwhile.
                self._refused[place.directory] = place
                raise os_error(errno.ESTALE)

    async def hold_repeated_call(self, directory: Inode) -> None:
        """The repeat of a refused call looks up its directory before locking it, and must not beat the notice."""
        if self._refused and (place := self._refused.get(directory)):
            with trio.move_on_after(_LONGEST_HOLD):
                await self._untold.wait_until_told(place)
            self._refused.pop(directory, None)

    async def _outlast_wrong_names(self, paths: Collection[bytes] | None) -> None:
        """Afterwards, each wrong name has run out, or has been sent a notice that is too late to overtake a reply."""
        names = [name for name in self._beyond_notices() if paths is None or name.place.path in paths]
        if len(names) > _MOST_CHECKED:
            await trio.sleep_until(max(name.until for name in names))
        elif names:
            async with trio.open_nursery() as nursery:
                for name in names:
                    nursery.start_soon(self._outlast_if_wrong, name)
        self._untold.repeat_due()

    def _beyond_notices(self) -> Iterator[KeptName]:
        """Those whose notice may have been lost, and those with no lease, which are never taken back."""
        yield from (name for name in self._untold.awaiting_repeat() if self._is_beyond_replies(name.place, name.inode))
        for inode in {*self._tree.kernel.ambiguous_inodes(), *self._opening}:
            yield from (KeptName(place, inode, inode.short_name_ends) for place in inode.names)
            yield from (KeptName(place, inode, until) for place, until in (inode.lost_names or {}).items())

    async def _outlast_if_wrong(self, name: KeptName) -> None:
        with trio.move_on_at(name.until):
            with suppress(OSError):
                if not await self._is_wrong(name.place, name.inode):
                    return
            await trio.sleep_forever()

    async def _is_wrong(self, place: Place, kept: Inode | None) -> bool:
        if kept is None:
            return await self._names.exists(place)
        if place.directory.child(place.name) is kept:
            await self._names.exists(place)
        return place in (kept.lost_names or ())

    def _is_beyond_replies(self, place: Place, kept: Inode | None) -> bool:
        """None is a miss."""
        return not kept or bool(kept.handles or kept in self._opening or {*kept.latest_names()} - {place})
