"""The rules for where the sandbox's directories meet local ones.

In a directory of the sandbox, a local name shows the top directory if there is one. Failing that it shows the
sandbox's file or symlink, but never the sandbox's directory.
"""

import errno
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISDIR

import trio

from sandboxmount.remote import RENAME_EXCHANGE, os_error, outliving_caller, paths
from sandboxmount.vfs.api import (
    NO_CALLER,
    AddEntry,
    Attributes,
    Filesystem,
    KeptMiss,
    LinkTarget,
    NewAttributes,
    OpenedDirectory,
)
from sandboxmount.vfs.link_rule import placeholder
from sandboxmount.wrappers.local.disk import Disk
from sandboxmount.wrappers.local.inodes import LOCAL_BIT, Inodes
from sandboxmount.wrappers.local.mirrors import Mirrors
from sandboxmount.wrappers.local.routing import Routing
from sandboxmount.wrappers.local.sandbox_paths import SandboxPaths

_FIRST_TOP_OFFSET = 1 << 30  # It is past the sandbox's entries, and fits the 31 bits of an old program's `telldir`.


class BecomesLocal(Exception):
    """From `rename`, which has done nothing: one of the sandbox's directories is to get a local name."""


@dataclass(eq=False, slots=True)
class _OpenDirectory:
    """One of the sandbox's."""

    ino: int
    tops: list[bytes] | None = None  # The top directories that it held when reading began.


class Boundary(Routing):
    """With `raw_symlinks`, the sandbox's links may lead into local directories."""

    def __init__(
        self, inner: Filesystem, names: Iterable[bytes], store: Path, nursery: trio.Nursery, *, raw_symlinks: bool
    ) -> None:
        inodes = Inodes(store)
        super().__init__(inner, Disk(inodes))
        self._mirrors = Mirrors(inodes)
        self._paths = SandboxPaths(inner.path_of)
        self._names = frozenset(names)
        self._names_in_order = sorted(self._names)
        self._nursery = nursery
        self._raw_symlinks = raw_symlinks
        self._open_directories: dict[int, _OpenDirectory] = {}

    # Names.

    async def lookup(self, caller: int, parent: int, name: bytes) -> Attributes:
        if parent & LOCAL_BIT:
            return await self._disk.lookup(caller, parent, name)
        if not self._is_local_name(parent, name):
            return self._contained(await self._inner.lookup(caller, parent, name))
        if top := await self._lookup_top(caller, parent, name):
            return top
        try:
            attributes = await self._inner.lookup(caller, parent, name)
        except KeptMiss as miss:  # Another mount of the same source may make the top directory.
            raise os_error(errno.ENOENT) from miss
        if S_ISDIR(attributes.mode):
            self._inner.forget(attributes.ino, 1)
            raise os_error(errno.ENOENT)
        return self._contained(attributes)

    async def mkdir(self, caller: int, parent: int, name: bytes, mode: int) -> Attributes:
        if parent & LOCAL_BIT or not self._is_local_name(parent, name):
            return await super().mkdir(caller, parent, name, mode)
        if await self._peek(caller, parent, name):
            raise os_error(errno.EEXIST)
        await self._require_writable(caller, parent)
        [path] = await self._paths.of(parent)
        with self._mirrors.changing(path) as mirror:
            return await self._disk.mkdir(caller, mirror.ino, name, mode)

    async def rmdir(self, caller: int, parent: int, name: bytes) -> None:
        if parent & LOCAL_BIT:
            await self._disk.rmdir(caller, parent, name)
        elif self._is_local_name(parent, name):
            await self._remove_top(caller, parent, name)
        else:
            [path] = await self._paths.of(parent)
            await self._require_no_tops(caller, parent, name, paths.join(path, name))
            await self._inner.rmdir(caller, parent, name)

    async def rename(self, caller: int, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int) -> None:
        if (parent | new_parent) & LOCAL_BIT:
            await super().rename(caller, parent, name, new_parent, new_name, flags)
        elif not (self._is_local_name(parent, name) or self._is_local_name(new_parent, new_name)):
            await self._rename_in_sandbox(caller, parent, name, new_parent, new_name, flags)
        else:
            await self._rename_with_local_name(caller, parent, name, new_parent, new_name, flags)

    def _is_local_name(self, parent: int, name: bytes) -> bool:
        """Never in `.git`, where a directory can be a branch, and git would prune the commits of one that is hidden."""
        return name in self._names and b".git" not in self._inner.path_of(parent).split(b"/")

    async def _lookup_top(self, caller: int, parent: int, name: bytes) -> Attributes | None:
        [path] = await self._paths.of(parent)
        if not self._mirrors.directories_in(path, [name]):
            return None
        mirror = self._mirrors.get(path)  # Its number is good only while something holds it.
        return await self._disk.lookup(caller, mirror.ino, name)

    async def _remove_top(self, caller: int, parent: int, name: bytes) -> None:
        found = await self._peek(caller, parent, name)
        if not (found and found.ino & LOCAL_BIT):
            raise os_error(errno.ENOTDIR if found else errno.ENOENT)
        await self._require_writable(caller, parent)
        [path] = await self._paths.of(parent)
        with self._mirrors.changing(path) as mirror:
            await self._disk.rmdir(caller, mirror.ino, name)

    async def _rename_in_sandbox(
        self, caller: int, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int
    ) -> None:
        """The top directories below a renamed directory go with it."""

        async def rename() -> None:
            async with self._paths.renaming(parent, name, new_parent, new_name) as (old, new):
                if not flags and old != new:
                    await self._require_no_tops(caller, new_parent, new_name, new)
                await self._inner.rename(caller, parent, name, new_parent, new_name, flags)
                if old != new:
                    self._mirrors.follow_rename(old, new, is_exchange=flags == RENAME_EXCHANGE)

        both = map(paths.join, await self._paths.of(parent, new_parent), (name, new_name))
        # The sandbox may finish a rename whose caller was killed, and the store must still follow it.
        await (outliving_caller(rename, self._nursery) if any(map(self._mirrors.exists, both)) else rename())

    async def _rename_with_local_name(
        self, caller: int, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int
    ) -> None:
        """Whatever moves must stay on its side, and can take the place only of something on that side."""
        moved, displaced = await self._peek(caller, parent, name), await self._peek(caller, new_parent, new_name)
        if moved is None:
            raise os_error(errno.ENOENT)
        is_sandbox_directory = S_ISDIR(moved.mode) and not moved.ino & LOCAL_BIT
        if is_sandbox_directory and flags != RENAME_EXCHANGE and (not displaced or displaced.ino & LOCAL_BIT):
            raise BecomesLocal
        if displaced and (moved.ino ^ displaced.ino) & LOCAL_BIT:
            raise os_error(errno.EXDEV)
        swapped = displaced if flags == RENAME_EXCHANGE else None
        for each, directory, to in ((moved, new_parent, new_name), (swapped, parent, name)):
            if each and S_ISDIR(each.mode) and bool(each.ino & LOCAL_BIT) != self._is_local_name(directory, to):
                raise os_error(errno.EXDEV)
        if not moved.ino & LOCAL_BIT:
            if flags == RENAME_EXCHANGE and displaced is None:  # The sandbox may have a hidden directory there.
                raise os_error(errno.ENOENT)
            await self._inner.rename(caller, parent, name, new_parent, new_name, flags)
            return
        await self._require_writable(caller, parent)
        await self._require_writable(caller, new_parent)
        old, new = await self._paths.of(parent, new_parent)
        with self._mirrors.changing(old) as source, self._mirrors.changing(new) as target:
            await self._disk.rename(caller, source.ino, name, target.ino, new_name, flags)

    async def add_top(self, caller: int, stored: bytes, parent: int, name: bytes, flags: int) -> None:
        """Rename a directory that has this path in the store, to make it a top directory."""
        await self._require_writable(caller, parent)
        [path] = await self._paths.of(parent)
        self._mirrors.rename(stored, paths.join(path, name), flags)

    async def _peek(self, caller: int, parent: int, name: bytes) -> Attributes | None:
        """What the name shows, with no reference kept."""
        try:
            attributes = await self.lookup(caller, parent, name)
        except FileNotFoundError:
            return None
        self.forget(attributes.ino, 1)
        return attributes

    async def _require_writable(self, caller: int, parent: int) -> None:
        await self._inner.access(caller, parent, os.W_OK | os.X_OK)

    async def _require_no_tops(self, caller: int, parent: int, name: bytes, path: bytes) -> None:
        """Top directories that have outlived their parent do not count."""
        if self._mirrors.directories_in(path, self._names_in_order):
            found = await self._peek(caller, parent, name)
            if found and S_ISDIR(found.mode):
                raise os_error(errno.ENOTEMPTY)

    # Reading the sandbox's directories.

    async def opendir(self, caller: int, ino: int) -> OpenedDirectory:
        if ino & LOCAL_BIT:
            return await self._disk.opendir(caller, ino)
        [path] = await self._paths.of(ino)
        has_tops = bool(self._mirrors.directories_in(path, self._names_in_order))
        opened = await self._inner.opendir(caller, ino)
        self._open_directories[opened.handle] = _OpenDirectory(ino)
        return opened._replace(caches_listing=False) if has_tops else opened

    async def readdir(self, handle: int, offset: int, add: AddEntry) -> None:
        if handle & LOCAL_BIT:
            await self._disk.readdir(handle, offset, add)
            return
        directory = self._open_directories[handle]
        if offset == 0 or directory.tops is None:
            [path] = await self._paths.of(directory.ino)
            directory.tops = self._mirrors.directories_in(path, self._names_in_order)
        if offset < _FIRST_TOP_OFFSET and not await self._add_sandbox_entries(handle, offset, add, directory):
            return
        for index in range(max(offset - _FIRST_TOP_OFFSET, 0), len(directory.tops)):
            name = directory.tops[index]
            top = await self._lookup_top(NO_CALLER, directory.ino, name)
            if top and not add(name, top, _FIRST_TOP_OFFSET + index + 1):
                self._disk.forget(top.ino, 1)
                return

    async def releasedir(self, handle: int) -> None:
        self._open_directories.pop(handle, None)
        await super().releasedir(handle)

    async def _add_sandbox_entries(self, handle: int, offset: int, add: AddEntry, directory: _OpenDirectory) -> bool:
        """False if there was no room for them all."""
        names, hidden, has_room = self._names, list[int](), True

        def add_unless_hidden(name: bytes, attributes: Attributes, next_offset: int) -> bool:
            nonlocal has_room
            is_local = name in names and self._is_local_name(directory.ino, name)
            if is_local and (name in (directory.tops or ()) or S_ISDIR(attributes.mode)):
                hidden.append(attributes.ino)
            else:
                has_room = add(name, self._contained(attributes) if attributes.target else attributes, next_offset)
            return has_room

        try:
            await self._inner.readdir(handle, offset, add_unless_hidden)
        finally:
            for ino in hidden:
                self._inner.forget(ino, 1)
        return has_room

    # Links. Those in local directories may lead anywhere, so none of the sandbox's may lead to them.

    async def readlink(self, caller: int, ino: int) -> LinkTarget:
        target = await super().readlink(caller, ino)
        return target if ino & LOCAL_BIT else self._contained_target(target)

    async def getattr(self, caller: int, ino: int) -> Attributes:
        return self._contained(await super().getattr(caller, ino))

    async def setattr(self, caller: int, ino: int, wanted: NewAttributes, handle: int | None) -> Attributes:
        return self._contained(await super().setattr(caller, ino, wanted, handle))

    async def symlink(self, caller: int, parent: int, name: bytes, target: bytes) -> Attributes:
        return self._contained(await super().symlink(caller, parent, name, target))

    async def link(self, caller: int, ino: int, parent: int, name: bytes) -> Attributes:
        return self._contained(await super().link(caller, ino, parent, name))

    def _contained(self, attributes: Attributes) -> Attributes:
        if attributes.target is None or attributes.ino & LOCAL_BIT:
            return attributes
        target = self._contained_target(attributes.target)
        return attributes._replace(target=target, size=len(target.shown))

    def _contained_target(self, target: LinkTarget) -> LinkTarget:
        """It goes by the names alone, because a top directory may be made at any time."""
        if self._raw_symlinks or self._names.isdisjoint(target.shown.split(b"/")):
            return target
        return LinkTarget(target.stored, placeholder(target.stored))
