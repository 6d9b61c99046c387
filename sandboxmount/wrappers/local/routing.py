"""Sends a request to the sandbox or the disk, by its inode or handle number."""

import errno

from sandboxmount.remote import os_error
from sandboxmount.vfs.api import (
    AddEntry,
    Attributes,
    Filesystem,
    LinkTarget,
    Lock,
    NewAttributes,
    Opened,
    OpenedDirectory,
)
from sandboxmount.wrappers.forwarding import Forwarding
from sandboxmount.wrappers.local.disk import Disk
from sandboxmount.wrappers.local.inodes import LOCAL_BIT


class Routing(Forwarding):
    """To a link or a rename, the two sides are different devices. `mv` and package managers then copy."""

    def __init__(self, inner: Filesystem, disk: Disk) -> None:
        super().__init__(inner)
        self._disk = disk

    def _side(self, number: int) -> Filesystem | Disk:
        return self._disk if number & LOCAL_BIT else self._inner

    def _side_of_both(self, ino: int, other: int) -> Filesystem | Disk:
        if (ino ^ other) & LOCAL_BIT:
            raise os_error(errno.EXDEV)
        return self._side(ino)

    def path_of(self, ino: int) -> bytes:
        return self._side(ino).path_of(ino)

    def paths_of(self, ino: int) -> list[bytes]:
        return [self._disk.path_of(ino)] if ino & LOCAL_BIT else self._inner.paths_of(ino)

    async def lookup(self, caller: int, parent: int, name: bytes) -> Attributes:
        return await self._side(parent).lookup(caller, parent, name)

    def forget(self, ino: int, count: int) -> None:
        self._side(ino).forget(ino, count)

    async def getattr(self, caller: int, ino: int) -> Attributes:
        return await self._side(ino).getattr(caller, ino)

    async def setattr(self, caller: int, ino: int, wanted: NewAttributes, handle: int | None) -> Attributes:
        return await self._side(ino).setattr(caller, ino, wanted, handle)

    async def access(self, caller: int, ino: int, mode: int) -> None:
        await self._side(ino).access(caller, ino, mode)

    async def readlink(self, caller: int, ino: int) -> LinkTarget:
        return await self._side(ino).readlink(caller, ino)

    async def mknod(self, caller: int, parent: int, name: bytes, mode: int) -> Attributes:
        return await self._side(parent).mknod(caller, parent, name, mode)

    async def mkdir(self, caller: int, parent: int, name: bytes, mode: int) -> Attributes:
        return await self._side(parent).mkdir(caller, parent, name, mode)

    async def symlink(self, caller: int, parent: int, name: bytes, target: bytes) -> Attributes:
        return await self._side(parent).symlink(caller, parent, name, target)

    async def link(self, caller: int, ino: int, parent: int, name: bytes) -> Attributes:
        return await self._side_of_both(ino, parent).link(caller, ino, parent, name)

    async def unlink(self, caller: int, parent: int, name: bytes) -> None:
        await self._side(parent).unlink(caller, parent, name)

    async def rmdir(self, caller: int, parent: int, name: bytes) -> None:
        await self._side(parent).rmdir(caller, parent, name)

    async def rename(self, caller: int, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int) -> None:
        await self._side_of_both(parent, new_parent).rename(caller, parent, name, new_parent, new_name, flags)

    async def open(self, caller: int, ino: int, flags: int) -> Opened:
        return await self._side(ino).open(caller, ino, flags)

    async def create(self, caller: int, parent: int, name: bytes, mode: int, flags: int) -> tuple[Opened, Attributes]:
        return await self._side(parent).create(caller, parent, name, mode, flags)

    async def read(self, handle: int, offset: int, length: int) -> bytes:
        return await self._side(handle).read(handle, offset, length)

    async def write(self, handle: int, offset: int, data: bytes) -> None:
        await self._side(handle).write(handle, offset, data)

    async def flush(self, handle: int) -> None:
        await self._side(handle).flush(handle)

    async def fsync(self, handle: int) -> None:
        await self._side(handle).fsync(handle)

    async def release(self, handle: int) -> None:
        await self._side(handle).release(handle)

    async def find_lock(self, handle: int, wanted: Lock) -> Lock | None:
        return await self._side(handle).find_lock(handle, wanted)

    async def set_lock(self, handle: int, lock: Lock, wait: bool) -> None:
        await self._side(handle).set_lock(handle, lock, wait)

    async def opendir(self, caller: int, ino: int) -> OpenedDirectory:
        return await self._side(ino).opendir(caller, ino)

    async def readdir(self, handle: int, offset: int, add: AddEntry) -> None:
        await self._side(handle).readdir(handle, offset, add)

    async def fsyncdir(self, handle: int) -> None:
        await self._side(handle).fsyncdir(handle)

    async def releasedir(self, handle: int) -> None:
        await self._side(handle).releasedir(handle)
