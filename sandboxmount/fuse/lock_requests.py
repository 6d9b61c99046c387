"""Answers flock and fcntl's lock calls. Each has a task of its own, so that any number can wait."""

import fcntl
from collections.abc import Callable

import trio

from sandboxmount import callers
from sandboxmount.fuse import shim, task_scope
from sandboxmount.fuse.errors import errno_of
from sandboxmount.fuse.interrupts import InterruptOn, Interrupts, LateRequest
from sandboxmount.fuse.lock_owners import LockOwners
from sandboxmount.vfs.api import LAST_BYTE, NO_CALLER, Lock, LockMode

Flock = tuple[int, int, int, int]  # As in `struct flock`: type, start, length and pid.

_MODES = {fcntl.F_UNLCK: LockMode.UNLOCKED, fcntl.F_RDLCK: LockMode.SHARED, fcntl.F_WRLCK: LockMode.EXCLUSIVE}
_TYPES = {mode: kind for kind, mode in _MODES.items()}


class LockRequests:
    def __init__(
        self, owners: LockOwners, interrupts: Interrupts, nursery: trio.Nursery, end_run: Callable[[], None]
    ) -> None:
        self._owners, self._interrupts, self._nursery, self._end_run = owners, interrupts, nursery, end_run

    def on_request(
        self, request: int, ino: int, handle: int, owner: int, command: int, flock: Flock, is_flock: bool
    ) -> None:
        kind, start, length, pid = flock
        if is_flock and kind != fcntl.F_UNLCK:  # libfuse passes on no pid for these.
            process = callers.process_of(shim.caller_of(request))
            pid = process.pid if process else NO_CALLER
        lock = Lock(owner, _MODES[kind], start, start + length - 1 if length else LAST_BYTE, is_flock, pid)
        if command == fcntl.F_GETLK:
            self._nursery.start_soon(task_scope.run, self._find, request, ino, handle, lock)
        else:
            wait = command == fcntl.F_SETLKW and lock.mode is not LockMode.UNLOCKED
            self._nursery.start_soon(task_scope.run, self._set, request, ino, handle, lock, wait)
        self._end_run()

    async def _find(self, request: int, ino: int, handle: int, wanted: Lock) -> None:
        try:
            with LateRequest(self._interrupts, request, InterruptOn.KILLED):
                found = await self._owners.find_lock(ino, handle, wanted)
            shim.reply_lock(request, _flock(found) if found else (fcntl.F_UNLCK, 0, 0, 0))
        except Exception as error:
            shim.reply(request, errno_of(error, "find_lock"))

    async def _set(self, request: int, ino: int, handle: int, lock: Lock, wait: bool) -> None:
        """A lock that is granted as the interrupt comes is reported as granted."""
        try:
            with LateRequest(self._interrupts, request, InterruptOn.ANY_SIGNAL if wait else InterruptOn.KILLED):
                await self._owners.set_lock(ino, handle, lock, wait)
        except Exception as error:
            shim.reply(request, errno_of(error, "set_lock"))
        else:
            shim.reply(request, 0)


def _flock(lock: Lock) -> Flock:
    return _TYPES[lock.mode], lock.start, 0 if lock.end == LAST_BYTE else lock.end - lock.start + 1, lock.pid
