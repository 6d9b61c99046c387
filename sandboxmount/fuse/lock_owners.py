"""Who may hold locks on which files. The kernel sends no unlock when a file is closed, so this sends them."""

from dataclasses import dataclass, field

import trio

from sandboxmount.fuse.errors import errno_of
from sandboxmount.remote import os_error
from sandboxmount.vfs.api import Filesystem, Lock, LockMode


@dataclass
class _Ending:
    """The unlocks of one close, while they are under way."""

    unlocks: list[Lock]
    done: trio.Event = field(default_factory=trio.Event)
    errno: int = 0


class LockOwners:
    def __init__(self, fs: Filesystem, nursery: trio.Nursery) -> None:
        self._fs, self._nursery = fs, nursery
        # By inode: the unlock that ends an owner's locks of one kind, and the handles through which it asked for them.
        self._asked: dict[int, dict[Lock, set[int]]] = {}
        self._endings: dict[int, list[_Ending]] = {}  # By inode.

    def knows(self, ino: int) -> bool:
        """If not, closing that file has nothing to end or to wait for."""
        return ino in self._asked or ino in self._endings

    async def find_lock(self, ino: int, handle: int, wanted: Lock) -> Lock | None:
        await self._wait_for_closes(ino)
        return await self._fs.find_lock(handle, wanted)

    async def set_lock(self, ino: int, handle: int, lock: Lock, wait: bool) -> None:
        await self._wait_for_closes(ino)
        self._note(ino, handle, lock)
        try:
            await self._fs.set_lock(handle, lock, wait)
        finally:
            # Another thread may have closed the file meanwhile. And a call that failed may yet have had its effect.
            self._note(ino, handle, lock)

    async def end_at_flush(self, ino: int, handle: int, owner: int) -> None:
        """Any close ends all of a process's fcntl locks on the file. That goes on even if this call is cancelled."""
        if (unlock := Lock(owner, LockMode.UNLOCKED)) not in self._asked.get(ino, ()):
            return
        self._nursery.start_soon(self._unlock, ino, handle, ending := self._begin_ending(ino, [unlock]))
        await ending.done.wait()
        if ending.errno:
            raise os_error(ending.errno)

    async def end_at_release(self, ino: int, handle: int) -> None:
        """End the locks that belong to the open file. Afterwards no call here uses the handle."""
        unlocks = []
        for unlock, handles in self._asked.get(ino, {}).items():
            # An owner's number is made from an address, so a newer open file may have it before this release comes.
            if handles == {handle}:
                unlocks.append(unlock)
            handles.discard(handle)
        if unlocks:
            await self._unlock(ino, handle, self._begin_ending(ino, unlocks))
        await self._wait_for_closes(ino)

    async def wait_for_all_closes(self) -> None:
        for ending in [ending for endings in self._endings.values() for ending in endings]:
            await ending.done.wait()

    def _note(self, ino: int, handle: int, lock: Lock) -> None:
        if lock.mode is not LockMode.UNLOCKED:
            unlock = Lock(lock.owner, LockMode.UNLOCKED, is_flock=lock.is_flock)
            self._asked.setdefault(ino, {}).setdefault(unlock, set()).add(handle)

    def _begin_ending(self, ino: int, unlocks: list[Lock]) -> _Ending:
        for unlock in unlocks:
            del self._asked[ino][unlock]
        if not self._asked[ino]:
            del self._asked[ino]
        self._endings.setdefault(ino, []).append(ending := _Ending(unlocks))
        return ending

    async def _unlock(self, ino: int, handle: int, ending: _Ending) -> None:
        for unlock in ending.unlocks:
            try:
                await self._fs.set_lock(handle, unlock, wait=False)
            except Exception as error:
                ending.errno = errno_of(error, "unlock")
        self._endings[ino].remove(ending)
        if not self._endings[ino]:
            del self._endings[ino]
        ending.done.set()

    async def _wait_for_closes(self, ino: int) -> None:
        """A program may know that a close has returned, so it must find those locks gone, and keep its own new one."""
        for ending in list(self._endings.get(ino, ())):
            await ending.done.wait()
