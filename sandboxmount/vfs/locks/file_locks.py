"""One file's locks among the programs on this machine, and the changes that are made under them."""

from dataclasses import replace

from sandboxmount.remote import LAST_BYTE, Change, HeldLock, Lock, LockMode
from sandboxmount.vfs.locks.guarded import GuardedFiles
from sandboxmount.vfs.locks.table import LockTable
from sandboxmount.vfs.outbox import QueuedChange
from sandboxmount.vfs.tree import FileHandle, Inode


class Superseded(Exception):
    """The request is to be made again, of the file's present locks."""


class FileLocks:
    """By itself this grants locks here. The sandbox then takes the lock for each change, or refuses the change."""

    def __init__(self, inode: Inode, files: GuardedFiles, table: LockTable | None = None) -> None:
        self.inode = inode
        self.table = LockTable() if table is None else table
        self.is_superseded = False  # Another has taken the table over.
        self._files = files
        self._is_flock = any(each.is_flock for each in self.table.all())

    @property
    def is_outdated(self) -> bool:
        """Whether another must take over, since the link has gone or returned, or the holder was lost."""
        return False

    @property
    def partial_ranges(self) -> list[Lock]:
        """While there are any, the sandbox's programs may be writing the rest, under locks of their own."""
        held = (each for each in self.table.all() if each.mode is LockMode.EXCLUSIVE)
        return [each for each in held if (each.start, each.end) != (0, LAST_BYTE)]

    async def find(self, wanted: Lock) -> Lock | None:
        return self.table.in_the_way(wanted)

    async def set(self, handle: FileHandle, lock: Lock, wait: bool) -> None:
        modes = {piece.mode for piece in self.table.modes_within(lock)}
        if lock.mode <= min(modes):
            await self._lower(handle, lock)
        elif lock.is_flock and modes == {LockMode.SHARED}:
            try:
                await self._take(handle, lock, wait=False)
            except BlockingIOError:  # On Linux, a shared `flock` that cannot become exclusive at once is lost.
                await self._lower(handle, lock._replace(mode=LockMode.UNLOCKED))
                if not wait:
                    raise
                await self._take(handle, lock, wait)
        else:
            await self._take(handle, lock, wait)

    async def wait_released(self) -> None:
        """Until the sandbox has heard of all that has been given up."""

    def close(self) -> None:
        """No lock is held or asked for, and all releases have ended."""

    def amend(self, change: Change) -> Change:
        """For a change to the file, or to one that belongs with it."""
        if not self.table or (change.create and not change.size):
            return change
        return replace(change, lock=HeldLock(self.inode.path, self._is_flock, "", may_take_again=True))

    def on_ended(self, queued: QueuedChange) -> None:
        pass

    async def _take(self, handle: FileHandle, lock: Lock, wait: bool) -> None:
        await self._require_free(lock, wait)
        self._put(lock)

    async def _require_free(self, lock: Lock, wait: bool) -> None:
        await self.table.require_free(lock, wait)
        if self.is_superseded or self.is_outdated:
            raise Superseded

    async def _lower(self, handle: FileHandle, lock: Lock) -> None:
        try:
            self._files.pending.drafts.submit_below(self.inode)
        finally:
            self.table.put(lock)

    def _put(self, lock: Lock) -> None:
        self.table.put(lock)
        self._is_flock = lock.is_flock


class OfflineLocks(FileLocks):
    """For `--offline`, while there is no link."""

    @property
    def is_outdated(self) -> bool:
        return not self._files.cache.connection.is_offline
