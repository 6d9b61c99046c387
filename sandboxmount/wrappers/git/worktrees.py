"""The two files in which a worktree and its repository point at each other.

    WORKTREE/.git                     gitdir: /ROOT/REPO/.git/worktrees/NAME
    REPO/.git/worktrees/NAME/gitdir   /ROOT/WORKTREE/.git

The sandbox stores those paths as it sees them. Every program on this machine sees the mountpoint in place of ROOT.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from stat import S_ISREG

import cachetools

from sandboxmount.remote import paths
from sandboxmount.vfs.api import NO_CALLER, AddEntry, Attributes, Filesystem, NewAttributes, Opened
from sandboxmount.wrappers.forwarding import Forwarding

_NAMES = (b".git", b"gitdir")
_POINTER_PATH = re.compile(rb".*/(\.git|worktrees/[^/]+/gitdir)", re.DOTALL)
_POINTER = re.compile(rb"(gitdir: |)(/[^\r\n]*)(\r?\n?)")
_LONGEST = len(b"gitdir: \r\n") + paths.PATH_MAX
_MOST_TEMPORARY = 1000


def as_shown(stored: bytes, root: bytes, mountpoint: bytes) -> bytes:
    """Anything but one absolute path stays as it is."""
    if (found := _POINTER.fullmatch(stored)) is None:
        return stored
    path = found[2][1:] if found[2].startswith(b"//") else _moved(found[2], root, mountpoint)
    return found[1] + path + found[3]


def as_stored(shown: bytes, root: bytes, mountpoint: bytes) -> bytes:
    """A path of this machine that would be taken for one below the root gets a second slash, which git ignores."""
    if (found := _POINTER.fullmatch(shown)) is None:
        return shown
    path = found[2]
    is_ambiguous = not paths.within(path, mountpoint) and (paths.within(path, root) or path.startswith(b"//"))
    return found[1] + (b"/" + path if is_ambiguous else _moved(path, mountpoint, root)) + found[3]


def _moved(path: bytes, old_top: bytes, new_top: bytes) -> bytes:
    if not paths.within(path, old_top):
        return path
    return new_top.rstrip(b"/") + path.removeprefix(old_top.rstrip(b"/")) or b"/"


@dataclass
class _OpenPointer:
    ino: int
    is_appender: bool
    shown: bytes


class WorktreePaths(Forwarding):
    """An open pointer is held whole, and each write stores it anew.

    Only `getattr` reads a pointer to learn its shown size. So the kernel may keep neither its attributes nor its pages.
    """

    def __init__(self, inner: Filesystem, *, root: bytes, mountpoint: bytes) -> None:
        super().__init__(inner)
        self._root = root
        self._mountpoint = mountpoint
        self._pointers: dict[int, _OpenPointer] = {}  # By handle.
        self._made_here = cachetools.FIFOCache[int, bool](_MOST_TEMPORARY)  # By inode. The latest other files.

    async def lookup(self, caller: int, parent: int, name: bytes) -> Attributes:
        found = await self._inner.lookup(caller, parent, name)
        return self._uncached_if_pointer(found) if name in _NAMES else found

    async def readdir(self, handle: int, offset: int, add: AddEntry) -> None:
        def add_entry(name: bytes, found: Attributes, next_offset: int) -> bool:
            return add(name, self._uncached_if_pointer(found) if name in _NAMES else found, next_offset)

        await self._inner.readdir(handle, offset, add_entry)

    async def getattr(self, caller: int, ino: int) -> Attributes:
        found = await self._inner.getattr(caller, ino)
        if not self._is_pointer(found):
            return found
        with suppress(OSError):  # A file that cannot be read still has attributes.
            handle = (await self.open(NO_CALLER, ino, os.O_RDONLY)).handle
            if pointer := self._pointers.get(handle):
                found = found._replace(size=len(pointer.shown))
            await self.release(handle)
        return found._replace(valid_for=0)

    async def setattr(self, caller: int, ino: int, wanted: NewAttributes, handle: int | None) -> Attributes:
        if handle in self._pointers and wanted.size is not None:
            shown = self._pointers[handle].shown
            if wanted.size > _LONGEST:
                await self._stop_translating(handle)
            else:
                await self._store(handle, shown[: wanted.size].ljust(wanted.size, b"\0"))
                wanted = replace(wanted, size=None)
        return self._uncached_if_pointer(await self._inner.setattr(caller, ino, wanted, handle))

    async def open(self, caller: int, ino: int, flags: int) -> Opened:
        if not _is_pointer_path(self._inner.path_of(ino)):
            return await self._inner.open(caller, ino, flags)
        return await self._hold(await self._inner.open(caller, ino, _for_rewriting(flags)), ino, flags)

    async def create(self, caller: int, parent: int, name: bytes, mode: int, flags: int) -> tuple[Opened, Attributes]:
        if not self._names_pointer(parent, name):
            opened, found = await self._inner.create(caller, parent, name, mode, flags)
            self._made_here[found.ino] = True
            return opened, found
        opened, found = await self._inner.create(caller, parent, name, mode, _for_rewriting(flags))
        try:
            return await self._hold(opened, found.ino, flags), found._replace(valid_for=0)
        except BaseException:
            self._inner.forget(found.ino, 1)
            raise

    async def rename(self, caller: int, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int) -> None:
        if self._names_pointer(new_parent, new_name) and not self._names_pointer(parent, name):
            with suppress(PermissionError):  # A read-only file can still be renamed.
                await self._translate_temporary(parent, name)
        await self._inner.rename(caller, parent, name, new_parent, new_name, flags)

    async def read(self, handle: int, offset: int, length: int) -> bytes:
        if pointer := self._pointers.get(handle):
            return pointer.shown[offset : offset + length]
        return await self._inner.read(handle, offset, length)

    async def write(self, handle: int, offset: int, data: bytes) -> None:
        if pointer := self._pointers.get(handle):
            offset = len(pointer.shown) if pointer.is_appender else offset
            if offset + len(data) <= _LONGEST:
                before, after = pointer.shown[:offset].ljust(offset, b"\0"), pointer.shown[offset + len(data) :]
                await self._store(handle, before + data + after)
                return
            await self._stop_translating(handle)
        await self._inner.write(handle, offset, data)

    async def release(self, handle: int) -> None:
        self._pointers.pop(handle, None)
        await self._inner.release(handle)

    async def _hold(self, opened: Opened, ino: int, flags: int) -> Opened:
        try:
            stored = await self._inner.read(opened.handle, 0, _LONGEST + 1)
        except BaseException:
            await self._inner.release(opened.handle)
            raise
        if len(stored) > _LONGEST:
            return opened
        shown = as_shown(stored, self._root, self._mountpoint)
        self._pointers[opened.handle] = _OpenPointer(ino, bool(flags & os.O_APPEND), shown)
        return opened._replace(bypasses_pages=True)

    async def _translate_temporary(self, parent: int, name: bytes) -> None:
        """The file is about to become a pointer, and may have been written under another name, as by `sed -i`.

        Or it was a pointer before, and was only moved aside. It then names no path in the mount, and stays as it is.
        """
        found = await self._inner.lookup(NO_CALLER, parent, name)
        try:
            if S_ISREG(found.mode) and found.size <= _LONGEST:
                handle = (await self._inner.open(NO_CALLER, found.ino, os.O_RDWR)).handle
                try:
                    self._pointers[handle] = _OpenPointer(found.ino, False, b"")
                    text = await self._inner.read(handle, 0, _LONGEST)
                    if self._made_here.pop(found.ino, False) or _points_within(text, self._mountpoint):
                        await self._store(handle, text)
                        await self._inner.flush(handle)
                finally:
                    await self.release(handle)
        finally:
            self._inner.forget(found.ino, 1)

    async def _store(self, handle: int, shown: bytes) -> None:
        self._pointers[handle].shown = shown
        await self._rewrite(handle, as_stored(shown, self._root, self._mountpoint))

    async def _stop_translating(self, handle: int) -> None:
        """The file is about to be too long for a pointer, so from now on it is stored as it is written."""
        await self._rewrite(handle, self._pointers[handle].shown)
        del self._pointers[handle]

    async def _rewrite(self, handle: int, stored: bytes) -> None:
        await self._inner.setattr(NO_CALLER, self._pointers[handle].ino, NewAttributes(size=0), handle)
        await self._inner.write(handle, 0, stored)

    def _names_pointer(self, parent: int, name: bytes) -> bool:
        return name in _NAMES and _is_pointer_path(paths.join(self._inner.path_of(parent), name))

    def _is_pointer(self, found: Attributes) -> bool:
        return S_ISREG(found.mode) and found.size <= _LONGEST and _is_pointer_path(self._inner.path_of(found.ino))

    def _uncached_if_pointer(self, found: Attributes) -> Attributes:
        return found._replace(valid_for=0) if self._is_pointer(found) else found


def _points_within(text: bytes, top: bytes) -> bool:
    return (found := _POINTER.fullmatch(text)) is not None and paths.within(found[2], top)


def _is_pointer_path(path: bytes) -> bool:
    return path.endswith(_NAMES) and _POINTER_PATH.fullmatch(path) is not None


def _for_rewriting(flags: int) -> int:
    """A writer must be able to read the pointer, and to write at its start."""
    return flags if flags & os.O_ACCMODE == os.O_RDONLY else flags & ~(os.O_ACCMODE | os.O_APPEND) | os.O_RDWR
