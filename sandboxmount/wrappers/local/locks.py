"""Locks on files in local directories. They are also put on the disk's files, which another mount may share."""

import errno
import fcntl
import os

import trio

from sandboxmount.remote import Lock, LockMode, os_error
from sandboxmount.remote.batched.script.locks import OpenFileLocks
from sandboxmount.vfs.locks.table import LockTable, Owner, owner_of

_RETRY_SECONDS = 0.02

_system = OpenFileLocks()


class DiskLocks:
    """For one file. Each owner has a descriptor of its own."""

    def __init__(self) -> None:
        self._table = LockTable()
        self._descriptors: dict[Owner, int] = {}

    def find(self, file: int, wanted: Lock) -> Lock | None:
        found = self._table.in_the_way(wanted)
        other = _system.in_the_way(self._descriptors.get(owner_of(wanted), file), wanted.mode, wanted.start, wanted.end)
        return found or (other and Lock(0, LockMode(other[0]), other[1], other[2]))

    async def set(self, file: int, lock: Lock, wait: bool) -> None:
        while not self._try(file, lock):
            if not wait:
                raise os_error(errno.EAGAIN)
            if self._table.in_the_way(lock):
                await self._table.require_free(lock, wait)
            else:
                await trio.sleep(_RETRY_SECONDS)

    def _try(self, file: int, lock: Lock) -> bool:
        owner = owner_of(lock)
        if owner not in self._descriptors:
            self._descriptors[owner] = _reopen(file)
        try:
            is_granted = _system.put(self._descriptors[owner], lock.is_flock, lock.mode, lock.start, lock.end)
            if is_granted or lock.is_flock:  # A `flock` that cannot be changed is lost.
                self._table.put(lock if is_granted else lock._replace(mode=LockMode.UNLOCKED))
            return is_granted
        finally:
            if not self._table.of_owner(lock):
                os.close(self._descriptors.pop(owner))


def _reopen(file: int) -> int:
    """An owner may go on to lock through a handle with other access than this one's."""
    try:
        return os.open(f"/proc/self/fd/{file}", os.O_RDWR)
    except OSError:
        return os.open(f"/proc/self/fd/{file}", fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE)
