"""The names that the kernel keeps and that no reply of ours can correct: those of open files, and misses.

Any other wrong name gets ESTALE at its next use, and is looked up again. But a getattr does not say whether it came by
name, so an open file must answer with its own stat. And a kept miss sends us no request at all.
"""

import errno
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import trio

from sandboxmount.remote import os_error
from sandboxmount.vfs.leases import UntoldNames
from sandboxmount.vfs.pending import ShownNames
from sandboxmount.vfs.tree import Inode, Place, Tree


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
        if any(kept is None or kept.handles for kept in self._untold.at(place)):
            found = await self._find(place)
            for kept in self._untold.at(place):
                if (kept.handles and place in (kept.lost_names or ())) if kept else found:
                    raise os_error(errno.ESTALE)

    def _outlast_short_names(self, nursery: trio.Nursery, paths: Collection[bytes] | None) -> None:
        """A name with no lease is never taken back, and runs out within a second."""
        for inode, runs_out in self._tree.kernel.short_names_of_open_files().items():
            if paths is None or any(place.path in paths for place in (*inode.names, *(inode.lost_names or ()))):
                nursery.start_soon(self._outlast_if_wrong, inode, runs_out)

    async def _outlast_if_wrong(self, inode: Inode, runs_out: float) -> None:
        with trio.move_on_at(runs_out):
            with suppress(OSError):
                for place in inode.latest_names():
                    await self._find(place)
                if not inode.lost_names:
                    return
            await trio.sleep_forever()

    async def _find(self, place: Place) -> Inode | None:
        if found := await self._names.find(place):
            self._tree.free_if_unused(found)
        return found
