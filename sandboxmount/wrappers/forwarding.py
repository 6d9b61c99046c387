"""The base class of a wrapper."""

from sandboxmount.remote import Usage
from sandboxmount.vfs.api import (
    AddEntry,
    Attributes,
    Filesystem,
    KernelListener,
    LinkTarget,
    Lock,
    NewAttributes,
    Opened,
    OpenedDirectory,
)


class Forwarding(Filesystem):
    """Passes every request to another filesystem. A subclass overrides those that it has a use for."""

    def __init__(self, inner: Filesystem) -> None:
        self._inner = inner
        # A method that is not overridden goes straight to the inner one, which saves a call on every request.
        for name, method in vars(Forwarding).items():
            if not name.startswith("_") and getattr(type(self), name) is method:
                setattr(self, name, getattr(inner, name))

    def subscribe(self, listener: KernelListener | None) -> None:
        self._inner.subscribe(listener)

    def path_of(self, ino: int) -> bytes:
        return self._inner.path_of(ino)

    def paths_of(self, ino: int) -> list[bytes]:
        return self._inner.paths_of(ino)

    async def lookup(self, caller: int, parent: int, name: bytes) -> Attributes:
        return await self._inner.lookup(caller, parent, name)

    def forget(self, ino: int, count: int) -> None:
        self._inner.forget(ino, count)

    async def getattr(self, caller: int, ino: int) -> Attributes:
        return await self._inner.getattr(caller, ino)

    async def setattr(self, caller: int, ino: int, wanted: NewAttributes, handle: int | None) -> Attributes:
        return await self._inner.setattr(caller, ino, wanted, handle)

    async def access(self, caller: int, ino: int, mode: int) -> None:
        await self._inner.access(caller, ino, mode)

    async def readlink(self, caller: int, ino: int) -> LinkTarget:
        return await self._inner.readlink(caller, ino)

    async def mknod(self, caller: int, parent: int, name: bytes, mode: int) -> Attributes:
        return await self._inner.mknod(caller, parent, name, mode)

    async def mkdir(self, caller: int, parent: int, name: bytes, mode: int) -> Attributes:
        return await self._inner.mkdir(caller, parent, name, mode)

    async def symlink(self, caller: int, parent: int, name: bytes, target: bytes) -> Attributes:
        return await self._inner.symlink(caller, parent, name, target)

    async def link(self, caller: int, ino: int, parent: int, name: bytes) -> Attributes:
        return await self._inner.link(caller, ino, parent, name)

    async def unlink(self, caller: int, parent: int, name: bytes) -> None:
        await self._inner.unlink(caller, parent, name)

    async def rmdir(self, caller: int, parent: int, name: bytes) -> None:
        await self._inner.rmdir(caller, parent, name)

    async def rename(self, caller: int, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int) -> None:
        await self._inner.rename(caller, parent, name, new_parent, new_name, flags)

    async def open(self, caller: int, ino: int, flags: int) -> Opened:
        return await self._inner.open(caller, ino, flags)

    async def create(self, caller: int, parent: int, name: bytes, mode: int, flags: int) -> tuple[Opened, Attributes]:
        return await self._inner.create(caller, parent, name, mode, flags)

    async def read(self, handle: int, offset: int, length: int) -> bytes:
        return await self._inner.read(handle, offset, length)

    async def write(self, handle: int, offset: int, data: bytes) -> None:
        await self._inner.write(handle, offset, data)

    async def flush(self, handle: int) -> None:
        await self._inner.flush(handle)

    async def fsync(self, handle: int) -> None:
        await self._inner.fsync(handle)

    async def release(self, handle: int) -> None:
        await self._inner.release(handle)

    async def find_lock(self, handle: int, wanted: Lock) -> Lock | None:
        return await self._inner.find_lock(handle, wanted)

    async def set_lock(self, handle: int, lock: Lock, wait: bool) -> None:
        await self._inner.set_lock(handle, lock, wait)

    async def opendir(self, caller: int, ino: int) -> OpenedDirectory:
        return await self._inner.opendir(caller, ino)

    async def readdir(self, handle: int, offset: int, add: AddEntry) -> None:
        await self._inner.readdir(handle, offset, add)

    async def fsyncdir(self, handle: int) -> None:
        await self._inner.fsyncdir(handle)

    async def releasedir(self, handle: int) -> None:
        await self._inner.releasedir(handle)

    async def statfs(self) -> Usage:
        return await self._inner.statfs()
