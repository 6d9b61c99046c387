"""A directory of the sandbox that is renamed to a local name becomes local. Cargo makes `target` like that.

For a while the kernel goes on using the old inode numbers under the new name. ESTALE has it look a file up again, but
it does not repeat a `mkdir` whose lookup failed. So each old directory stands for its copy until it is forgotten.
"""

import errno
import os
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from stat import S_ISDIR
from typing import Any

import trio

from sandboxmount.remote import os_error, outliving_caller
from sandboxmount.vfs.api import Attributes, Filesystem, Opened
from sandboxmount.wrappers.forwarding import Forwarding
from sandboxmount.wrappers.local.adoption import Adoption
from sandboxmount.wrappers.local.boundary import BecomesLocal, Boundary


class LocalDirectories(Forwarding):
    """With `raw_symlinks`, the sandbox's links may lead into local directories.

    `refresh` has `inner` ask the sandbox again about all that is below a path in the mount.
    """

    def __init__(
        self,
        inner: Filesystem,
        names: Iterable[bytes],
        store: Path,
        nursery: trio.Nursery,
        *,
        raw_symlinks: bool,
        refresh: Callable[[bytes], None],
    ) -> None:
        self._boundary = Boundary(inner, names, store, nursery, raw_symlinks=raw_symlinks)
        super().__init__(self._boundary)
        self._store = store
        self._nursery = nursery
        self._refresh = refresh
        self._moved: dict[int, int | None] = {}  # A directory has its copy, of which it holds a reference.
        self._writing: dict[int, int] = {}  # The inode of each handle that may write.

    async def rename(self, caller: int, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int) -> None:
        async def adopt() -> None:
            with closing(Adoption(self._inner, caller, self._writing.values(), self._refresh)) as adoption:
                await adoption.move(parent, name, self._store, put)
                copies = {parent: new_parent}
                for directory, old_name, old, path in adoption.entries:
                    if S_ISDIR(old.mode):
                        found = await self._inner.lookup(caller, copies[directory], old_name if path.name else new_name)
                        copies[old.ino] = found.ino
                    self._moved[old.ino] = copies.get(old.ino)
            for entry in adoption.entries:
                try:
                    self._inner.path_of(entry.attributes.ino)
                except OSError:  # The kernel does not have it.
                    self._drop(entry.attributes.ino)

        async def put(stored: bytes) -> None:
            await self._boundary.add_top(caller, stored, new_parent, new_name, flags)

        parent, new_parent = self._current(parent), self._current(new_parent)
        try:
            await self._inner.rename(caller, parent, name, new_parent, new_name, flags)
        except BecomesLocal:
            await outliving_caller(adopt, self._nursery)

    def forget(self, ino: int, count: int) -> None:
        if self._moved:
            self._drop(ino)
        self._inner.forget(ino, count)

    def path_of(self, ino: int) -> bytes:
        return self._inner.path_of(self._moved.get(ino) or ino)

    async def open(self, caller: int, ino: int, flags: int) -> Opened:
        opened = await self._inner.open(caller, self._current(ino), flags)
        if flags & os.O_ACCMODE:
            self._writing[opened.handle] = ino
        return opened

    async def create(self, caller: int, parent: int, name: bytes, mode: int, flags: int) -> tuple[Opened, Attributes]:
        opened, attributes = await self._inner.create(caller, self._current(parent), name, mode, flags)
        self._writing[opened.handle] = attributes.ino
        return opened, attributes

    async def link(self, caller: int, ino: int, parent: int, name: bytes) -> Attributes:
        return await self._inner.link(caller, self._current(ino), self._current(parent), name)

    async def release(self, handle: int) -> None:
        try:
            await self._inner.release(handle)
        finally:
            self._writing.pop(handle, None)

    def _current(self, ino: int) -> int:
        if (current := self._moved.get(ino, ino)) is None:
            raise os_error(errno.ESTALE)
        return current

    def _drop(self, ino: int) -> None:
        if copy := self._moved.pop(ino, None):
            self._inner.forget(copy, 1)


def _redirected(name: str) -> Callable[..., Any]:
    return lambda self, caller, ino, *rest: getattr(self._inner, name)(caller, self._current(ino), *rest)


for _name in ("lookup", "getattr", "setattr", "access", "mknod", "mkdir", "symlink", "unlink", "rmdir", "opendir"):
    setattr(LocalDirectories, _name, _redirected(_name))
