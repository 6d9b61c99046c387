"""Tells an open file from one that has taken its name, where stats carry no inode number.

Each asking costs a call. So we ask which file it is only once it has stayed open, and again when its version changes.
"""

from contextlib import suppress
from typing import NoReturn

import trio

from sandboxmount.remote import Identity, NoAnswer, Remote, Signal, Stat, Version
from sandboxmount.vfs.tree import FileHandle, Inode

_STAYS_OPEN_SECONDS = 0.25  # Until then, `ReadGuards` keeps the file at one version.


class Successors:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._due: dict[FileHandle, float] = {}  # Soonest first.
        self._opened = Signal()
        self._identities: dict[FileHandle, Identity] = {}
        self._cleared: dict[FileHandle, Version] = {}  # The latest that is known to be of the same file.

    async def run(self) -> NoReturn:
        async with trio.open_nursery() as nursery:
            while True:
                await self._opened.until(lambda: self._due)
                handle, due = next(iter(self._due.items()))
                await trio.sleep_until(due)
                if self._due.pop(handle, None) is not None:
                    nursery.start_soon(self._identify, handle)
        raise AssertionError

    def note_open(self, handle: FileHandle) -> None:
        """A writer needs none of this: any other version is a conflict for it."""
        if not (handle.inode.shown.inode or handle.is_writer or handle.is_generated):
            self._due[handle] = trio.current_time() + _STAYS_OPEN_SECONDS
            self._opened.notify()

    def note_release(self, handle: FileHandle) -> None:
        for records in (self._due, self._identities, self._cleared):
            records.pop(handle, None)

    def is_in_doubt(self, inode: Inode, stat: Stat | None) -> bool:
        """Whether this may be the stat of a successor, which the open inode must not take in."""
        return self._doubter(inode, stat) is not None

    async def is_successor(self, inode: Inode, path: bytes, stat: Stat | None) -> bool:
        """Settles that doubt. Raises NoAnswer."""
        if not (stat and (handle := self._doubter(inode, stat))):
            return False
        identity = self._identities[handle]
        try:
            if await self._remote.identify(path) != identity:
                return True
        except NoAnswer:
            raise
        except OSError:
            return True  # The file has lost its name, at least.
        self._cleared |= {each: stat.version for each in inode.handles if each in self._identities}
        return False

    async def learn_links(self, inode: Inode) -> None:
        """Before it loses its name. If it has others, what is written from then on must not be dropped in silence."""
        is_unknown = not (inode.shown.inode or inode.is_local_only or inode.shown.links > 1)
        if is_unknown and any(each.is_writer for each in inode.handles) and not self._remote.connection.is_offline:
            with suppress(OSError):
                links = max(1, await self._remote.count_links(inode.path))
                inode.show_change(inode.shown.ctime_ns, links=links - inode.shown.links)

    def _doubter(self, inode: Inode, stat: Stat | None) -> FileHandle | None:
        if (
            not (self._identities and stat and stat.is_file)
            or inode.has_pending
            or stat.version == inode.remote_version
        ):
            return None
        known = (handle for handle in inode.handles if handle in self._identities)
        return next((handle for handle in known if self._cleared.get(handle) != stat.version), None)

    async def _identify(self, handle: FileHandle) -> None:
        inode = handle.inode
        if inode.has_pending or not inode.is_reachable or self._remote.connection.is_offline:
            return
        path = inode.path
        with suppress(OSError):
            identity = await self._remote.identify(path)
            # If it has changed already, there is no telling how. The file that is there now is taken for the same.
            if handle in inode.handles and inode.path == path:
                self._identities[handle] = identity
