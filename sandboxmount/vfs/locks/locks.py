"""The interface to `flock` and `fcntl` locks."""

import errno
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn, TypeVar

import cachetools.func
import trio

from sandboxmount.remote import Change, Lock, LockMode, NoAnswer, Op, Remote, Signal, os_error
from sandboxmount.vfs.locks import sqlite
from sandboxmount.vfs.locks.file_locks import FileLocks, OfflineLocks, Superseded
from sandboxmount.vfs.locks.guarded import GuardedFiles
from sandboxmount.vfs.locks.lock_files import LockFiles
from sandboxmount.vfs.outbox import QueuedChange
from sandboxmount.vfs.pending import LockRules
from sandboxmount.vfs.tree import FileHandle, Inode

T = TypeVar("T")
log = logging.getLogger(__name__)

_OFFLINE_PAUSE = 0.25


class Locks(LockRules):
    """A file's locks are granted here if nobody in the sandbox can reach it, or with `--offline` and no link."""

    def __init__(self, remote: Remote, files: GuardedFiles, lock_files: LockFiles) -> None:
        files.pending.changes.locks = self
        self._lock_files = lock_files
        self._remote = remote
        self._files = files
        self._nursery: trio.Nursery
        self._by_file: dict[Inode, FileLocks] = {}
        self._uses = Counter[FileLocks]()  # Calls and releases that are under way.
        self._granted_offline = Signal()

    async def run(self) -> None:
        async with trio.open_nursery() as self._nursery:
            self._nursery.start_soon(self._lock_files.run)
            await self._share_when_link_returns()

    async def find(self, handle: FileHandle, wanted: Lock) -> Lock | None:
        return await self._with_locks(handle.inode, wanted, lambda locks: locks.find(wanted))

    async def set(self, handle: FileHandle, lock: Lock, wait: bool) -> None:
        if lock.mode is not LockMode.UNLOCKED:
            await self._with_locks(handle.inode, lock, lambda locks: locks.set(handle, lock, wait))
        elif locks := self._by_file.get(handle.inode):
            self._uses[locks] += 1
            await self._use(locks, partial(locks.set, handle, lock, False))

    async def wait_released(self) -> None:
        for locks in list(self._uses):
            await locks.wait_released()

    # For `pending`.

    def amend(self, change: Change, inode: Inode) -> tuple[Change, Inode | None]:
        if not self._by_file or change.op not in (Op.WRITE, Op.UNLINK, Op.RENAME):
            return change, None
        if isinstance(memory := self._by_file.get(inode), sqlite.SharedMemoryLocks) and change.op is Op.WRITE:
            return memory.amend(change), None
        database = (path := sqlite.database_of(change.path)) and self._files.tree.find(path)
        if database and (locks := self._by_file.get(database)) and change.op is not Op.RENAME:
            change = locks.amend(change)
            if change.lock:
                version = database.remote_version if change.op is Op.WRITE else None
                return replace(change, replaces=version, save=None), database
        change = locks.amend(change) if (locks := self._by_file.get(inode)) else change
        # A program that locks ranges reads only what it needs, so what it has not read says nothing.
        return replace(change, save=None) if change.lock and not change.lock.is_flock else change, None

    def is_partly_locked(self, inode: Inode) -> bool:
        return inode in self._by_file and bool(self._by_file[inode].partial_ranges)

    def on_ended(self, queued: QueuedChange) -> None:
        self._lock_files.on_ended(queued)
        if queued.change.lock:
            for locks in self._by_file.values():
                locks.on_ended(queued)

    async def _with_locks(self, inode: Inode, first: Lock, act: Callable[[FileLocks], Awaitable[T]]) -> T:
        while True:
            locks = self._by_file.get(inode)
            if locks is None or locks.is_outdated:
                locks = self._begin(inode, first)
            self._uses[locks] += 1
            try:
                return await self._use(locks, partial(act, locks))
            except Superseded:
                continue
            except NoAnswer as error:
                if not self._remote.connection.is_offline:
                    _refuse(error.strerror)
                if self._by_file.get(inode) is locks:  # It is used at once, with no await in between.
                    self._begin(inode, first)

    def _begin(self, inode: Inode, first: Lock) -> FileLocks:
        """They take over from the file's earlier ones."""
        earlier, files = self._by_file.get(inode), self._files
        table = earlier.table if earlier and earlier.table else None
        if not inode.has_name and (inode.is_local_only or not inode.shown.links):
            locks = FileLocks(inode, files, table)
        elif self._remote.profile.abilities.can_lock and self._remote.connection.is_offline:
            locks = OfflineLocks(inode, files, table)
            self._granted_offline.notify()
        elif sandbox := self._remote.locked_file():
            kind = sqlite.kind_of_locks(inode.path, inode.shown.size, table.all()[0] if table else first)
            locks = kind(inode, files, table, sandbox, self._start_task)
        else:
            _refuse("the sandbox has no python3 to hold it")
        self._by_file[inode] = locks
        if earlier:
            earlier.is_superseded = True
            self._close_if_unused(earlier)
        return locks

    async def _share_when_link_returns(self) -> NoReturn:
        def granted_offline() -> list[FileLocks]:
            return [each for each in self._by_file.values() if isinstance(each, OfflineLocks)]

        while True:
            await self._granted_offline.until(granted_offline)
            await self._remote.connection.wait_up()
            for each in granted_offline():
                if each.table:
                    with suppress(OSError):
                        self._begin(each.inode, each.table.all()[0])
            await trio.sleep(_OFFLINE_PAUSE)

    def _start_task(self, locks: FileLocks, work: Callable[[], Awaitable[None]]) -> None:
        self._uses[locks] += 1
        self._nursery.start_soon(self._use, locks, work)

    async def _use(self, locks: FileLocks, work: Callable[[], Awaitable[T]]) -> T:
        """The caller has counted this use."""
        try:
            return await work()
        finally:
            self._uses -= Counter([locks])
            self._close_if_unused(locks)

    def _close_if_unused(self, locks: FileLocks) -> None:
        if not self._uses[locks] and (locks.is_superseded or not locks.table):
            locks.close()
            if not locks.is_superseded:
                del self._by_file[locks.inode]


def _refuse(reason: str | None) -> NoReturn:
    _say_once(reason)
    raise os_error(errno.ENOLCK)


@cachetools.func.ttl_cache(ttl=60)
def _say_once(reason: str | None) -> None:
    log.warning("a lock was refused: %s. To keep locks on this machine alone, mount with `--locks local`", reason)
