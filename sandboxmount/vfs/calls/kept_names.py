"""The names that the kernel keeps and that no reply of ours can correct.

Most wrong names get ESTALE at their next use, and are looked up again. But a request does not say how the kernel
reached its inode, so a file that is open or has another name must answer as itself. And a kept miss sends no request.
"""

import errno
from collections.abc import Collection
from dataclasses import dataclass

import trio

from sandboxmount.remote import os_error
from sandboxmount.vfs.leases import UntoldNames
from sandboxmount.vfs.pending import ShownNames
from sandboxmount.vfs.tree import Inode, Place, Tree

_MOST_CHECKED = 64  # For more names than this, it is cheaper to wait out their second.


@dataclass(eq=False, repr=False)
class KeptNames:
    """Call these once the cache has stopped believing the paths."""

    _tree: Tree
    _names: ShownNames
    _untold: UntoldNames

    async def wait_until_current(self, paths: Collection[bytes] | None = None) -> None:
        """For all paths, unless some are given. A request that has a directory locked must not call this."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._tree.kernel.wait_until_told)
            self._outlast_short_names(nursery, paths)

    async def require_current(self, place: Place) -> None:
        """For a request that has the directory locked, so that no notice gets through. Raises OSError.

        If a lease has left the kernel a wrong name, that is ESTALE. The kernel then unlocks the directory, which lets
        the notice in, and repeats the call once.
        """
        async with trio.open_nursery() as nursery:
            self._outlast_short_names(nursery, [place.path])
        if self._kept_under_lease(place):
            found = await self._find(place)
            if any(place in (kept.lost_names or ()) if kept else found for kept in self._kept_under_lease(place)):
                raise os_error(errno.ESTALE)

    def _kept_under_lease(self, place: Place) -> list[Inode | None]:
        """None is a miss."""
        return [kept for kept in self._untold.at(place) if not kept or kept.handles or {*kept.latest_names()} - {place}]

    def _outlast_short_names(self, nursery: trio.Nursery, paths: Collection[bytes] | None) -> None:
        """A name with no lease is never taken back, and runs out within a second."""
        names = [
            (place, inode)
            for inode in self._tree.kernel.ambiguous_inodes()
            for place in (*inode.names, *(inode.lost_names or ()))
            if paths is None or place.path in paths
        ]
        if len(names) > _MOST_CHECKED:
            nursery.start_soon(trio.sleep_until, max(inode.short_name_ends for _, inode in names))
            return
        for place, inode in names:
            nursery.start_soon(self._outlast_if_wrong, place, inode)

    async def _outlast_if_wrong(self, place: Place, inode: Inode) -> None:
        with trio.move_on_at(inode.short_name_ends):
            try:
                if place.directory.child(place.name) is inode:
                    await self._find(place)
            except OSError:
                await trio.sleep_forever()
            if inode.lost_names and place in inode.lost_names:
                await trio.sleep_until(inode.lost_names[place])

    async def _find(self, place: Place) -> Inode | None:
        if found := await self._names.find(place):
            self._tree.free_if_unused(found)
        return found
