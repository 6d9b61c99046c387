"""SQLite's locks, known by the bytes that they cover.

They guard only a database's own files, and come many to a statement. In WAL mode, all who use the database also share
the memory of its `-shm` file. No lock makes that coherent between machines, so only one side may use it at a time.
"""

import errno
import logging
import os
from dataclasses import replace

import cachetools.func

from sandboxmount.remote import Change, Grant, Lock, LockMode, LockRequest, os_error
from sandboxmount.vfs.locks.shared import SharedLocks
from sandboxmount.vfs.locks.table import Owner, owner_of
from sandboxmount.vfs.tree import FileHandle

log = logging.getLogger(__name__)

_SHARED_MEMORY = b"-shm"
_SUFFIXES = (b"-journal", b"-wal", _SHARED_MEMORY)

_PENDING = 0x40000000  # A reader locks this byte, then the readers' range, and then unlocks the byte.
_FIRST_READER, _LAST_READER = _PENDING + 2, _PENDING + 511
_SMALLEST_PAGE = 512
_FIRST_OF_MEMORY = 120
_IN_USE = Lock(0, LockMode.EXCLUSIVE, 128, 128)  # Of the shared memory. Every connection shares this byte.


def database_of(path: bytes) -> bytes | None:
    """If SQLite would give a database's journal, log or shared memory this path."""
    return next((path.removesuffix(suffix) for suffix in _SUFFIXES if path.endswith(suffix)), None)


def files_of(database: bytes) -> list[bytes]:
    return [database, *(database + suffix for suffix in _SUFFIXES)]


def kind_of_locks(path: bytes, size: int, first: Lock) -> type[SharedLocks]:
    if _is_sqlites(first) and size % _SMALLEST_PAGE == 0:
        return DatabaseLocks
    is_in_memory = _FIRST_OF_MEMORY <= first.start <= first.end <= _IN_USE.end
    return SharedMemoryLocks if is_in_memory and path.endswith(_SHARED_MEMORY) else SharedLocks


class DatabaseLocks(SharedLocks):
    """The readers' range is taken along with the byte that precedes it, and a reader does not wait for its release."""

    _spare: frozenset[Owner] = frozenset()  # Owners for whom only the sandbox has the readers' range.
    _has_others = False  # A program has taken a lock that is not SQLite's, and that one may guard anything.

    async def set(self, handle: FileHandle, lock: Lock, wait: bool) -> None:
        self._has_others |= lock.mode is not LockMode.UNLOCKED and not _is_sqlites(lock)
        readers, is_opening = _readers_range(lock), self._is_opening(lock)
        if owner_of(lock) in self._spare:
            self._spare -= {owner_of(lock)}
            if lock == readers and not self._sandbox.is_lost:
                self._put(lock)
                return
            self._tell_sandbox(readers)
        await super().set(handle, lock, wait)
        if is_opening:
            self._spare |= {owner_of(lock)}

    @property
    def partial_ranges(self) -> list[Lock]:
        return []

    @property
    def _guarded(self) -> list[bytes] | None:
        return None if self._has_others else files_of(self.inode.path)

    @property
    def _is_release_awaited(self) -> bool:
        return self._has_others or (self._has_written and not self.table)

    def _in_sandbox(self, lock: Lock) -> list[Lock]:
        return [lock, _readers_range(lock)] if self._is_opening(lock) else [lock]

    def _still_held(self, lock: Lock) -> list[Lock]:
        asked = self._in_sandbox(lock)
        return [piece for each in asked for piece in self.table.modes_within(each)]

    async def _check(self, grant: Grant) -> None:
        """SQLite reports this refusal as "database is locked", and one of the shared memory less clearly."""
        if self.table or not grant.names[-1]:
            return
        path = self.inode.path
        if await self._sandbox.find(LockRequest(self._sandbox.fence + "-shm", [_IN_USE], path + _SHARED_MEMORY)):
            raise _refusal(path)

    def _is_opening(self, lock: Lock) -> bool:
        is_first = not (lock.is_flock or self.table.of_owner(lock))
        return is_first and (lock.mode, lock.start, lock.end) == (LockMode.SHARED, _PENDING, _PENDING)


class SharedMemoryLocks(SharedLocks):
    """While there are any, the sandbox holds the memory for this machine alone. They themselves are granted here."""

    async def find(self, wanted: Lock) -> Lock | None:
        return self.table.in_the_way(wanted)

    def amend(self, change: Change) -> Change:
        """What the sandbox's copy held is of no use to anyone, and a conflict would part the programs that share it."""
        change = super().amend(change)
        return replace(change, base_is_required=False, save=None) if change.lock else change

    @property
    def partial_ranges(self) -> list[Lock]:
        return []

    @property
    def _guarded(self) -> list[bytes]:
        return files_of(self.inode.path.removesuffix(_SHARED_MEMORY))

    def _in_sandbox(self, lock: Lock) -> list[Lock]:
        return [] if self.table else [_IN_USE]

    def _all_in_sandbox(self) -> list[Lock]:
        return [_IN_USE]

    def _still_held(self, lock: Lock) -> list[Lock]:
        return []  # `close` gives it up.

    async def _take_in_sandbox(self, handle: FileHandle, locks: list[Lock], wait: bool, asked: list[int]) -> None:
        try:
            await super()._take_in_sandbox(handle, locks, False, asked)
        except BlockingIOError:
            raise _refusal(self._guarded[0]) from None

    async def _lower(self, handle: FileHandle, lock: Lock) -> None:
        was_held = bool(self.table)
        self.table.put(lock)
        if was_held and not self.table:
            await self._release(handle, lock)


def _is_sqlites(lock: Lock) -> bool:
    return _PENDING <= lock.start <= lock.end <= _LAST_READER


def _readers_range(lock: Lock) -> Lock:
    return lock._replace(mode=LockMode.SHARED, start=_FIRST_READER, end=_LAST_READER)


def _refusal(database: bytes) -> OSError:
    _say_once(database)
    return os_error(errno.EAGAIN)


@cachetools.func.ttl_cache(ttl=60)
def _say_once(database: bytes) -> None:
    log.warning(
        "%s is in WAL mode and open in the sandbox, so it cannot be used here too: use `sandboxmount exec`",
        os.fsdecode(database),
    )
