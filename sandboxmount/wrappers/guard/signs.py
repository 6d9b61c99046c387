"""Tells `GitDirectories` of each name that the kernel is shown, by whichever request."""

from stat import S_ISREG

from sandboxmount.remote import paths
from sandboxmount.vfs.api import AddEntry, Attributes, Filesystem, Opened, OpenedDirectory
from sandboxmount.wrappers.forwarding import Forwarding
from sandboxmount.wrappers.guard.directories import SIGNS, GitDirectories
from sandboxmount.wrappers.guard.layout import REWRITTEN_NAMES

_NOTICED = SIGNS | REWRITTEN_NAMES


class Signs(Forwarding):
    """The kernel may not keep the stored size of a file that can be shown with another."""

    def __init__(self, inner: Filesystem, directories: GitDirectories) -> None:
        super().__init__(inner)
        self._directories = directories
        self._listed: dict[int, int] = {}  # The inode, by handle.

    async def lookup(self, caller: int, parent: int, name: bytes) -> Attributes:
        found = await self._inner.lookup(caller, parent, name)
        return self._noticed(parent, name, found) if name in _NOTICED else found

    async def mkdir(self, caller: int, parent: int, name: bytes, mode: int) -> Attributes:
        return self._noticed(parent, name, await self._inner.mkdir(caller, parent, name, mode))

    async def symlink(self, caller: int, parent: int, name: bytes, target: bytes) -> Attributes:
        return self._noticed(parent, name, await self._inner.symlink(caller, parent, name, target))

    async def link(self, caller: int, ino: int, parent: int, name: bytes) -> Attributes:
        return self._noticed(parent, name, await self._inner.link(caller, ino, parent, name))

    async def create(self, caller: int, parent: int, name: bytes, mode: int, flags: int) -> tuple[Opened, Attributes]:
        opened, found = await self._inner.create(caller, parent, name, mode, flags)
        return opened, self._noticed(parent, name, found)

    async def rename(self, caller: int, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int) -> None:
        old, new = paths.join(self._inner.path_of(parent), name), paths.join(self._inner.path_of(new_parent), new_name)
        await self._inner.rename(caller, parent, name, new_parent, new_name, flags)
        self._directories.note_rename(old, new)
        if flags:  # They may have been exchanged.
            self._directories.note_rename(new, old)
        if new_name in SIGNS:
            self._directories.note_name(paths.parent(new), new_name)

    async def opendir(self, caller: int, ino: int) -> OpenedDirectory:
        opened = await self._inner.opendir(caller, ino)
        self._listed[opened.handle] = ino
        return opened

    async def readdir(self, handle: int, offset: int, add: AddEntry) -> None:
        def add_entry(name: bytes, found: Attributes, next_offset: int) -> bool:
            return add(
                name, self._noticed(self._listed[handle], name, found) if name in _NOTICED else found, next_offset
            )

        await self._inner.readdir(handle, offset, add_entry)

    async def releasedir(self, handle: int) -> None:
        del self._listed[handle]
        await self._inner.releasedir(handle)

    def _noticed(self, parent: int, name: bytes, found: Attributes) -> Attributes:
        if name in SIGNS:
            self._directories.note_name(self._inner.path_of(parent), name)
        return found._replace(valid_for=0) if name in REWRITTEN_NAMES and S_ISREG(found.mode) else found
