"""The sandbox's files by path, for the guard's own use. Paths are from the mounted directory."""

import errno
import os
import posixpath
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from stat import S_ISLNK, S_ISREG

from sandboxmount.remote import os_error, paths
from sandboxmount.vfs import link_rule
from sandboxmount.vfs.api import NO_CALLER, ROOT, Attributes, Filesystem

_MOST_LINKS = 40
_READ_LENGTH = 1 << 20
_ABSENT = (FileNotFoundError, NotADirectoryError)


class StoredFiles:
    """`root` is the mounted directory's path in the sandbox."""

    def __init__(self, fs: Filesystem, root: bytes, mountpoint: bytes, local_names: frozenset[bytes]) -> None:
        self._fs = fs
        self._root = root
        self._mountpoint = mountpoint
        self._local_names = local_names

    def here(self, path: bytes) -> bytes:
        return self._mountpoint + path.rstrip(b"/")

    def there(self, path: bytes) -> bytes:
        return self._root.rstrip(b"/") + path.rstrip(b"/") or b"/"

    def to_sandbox(self, text: bytes) -> bytes | None:
        """None unless the text is an absolute path in the mount."""
        if not paths.within(text, self._mountpoint):
            return None
        return self._root.rstrip(b"/") + text.removeprefix(self._mountpoint) or b"/"

    def is_below_root(self, text: bytes) -> bool:
        return paths.within(text, self._root)

    def is_plainly_ours(self, base: bytes, text: bytes) -> bool:
        """Whether a relative path leads to this machine's own files, whatever links the sandbox makes."""
        names = text.rstrip(b"/").split(b"/")
        leaves = names.count(b"..") > base.rstrip(b"/").count(b"/")
        return posixpath.normpath(text) == text.rstrip(b"/") and (leaves or not self._local_names.isdisjoint(names))

    async def resolve(self, base: bytes, text: bytes) -> bytes | None:
        """Where a stored path leads, with no link and no "..". None if that is not among the sandbox's mounted files.

        It need not exist.
        """
        if text.startswith(b"/"):
            if not self.is_below_root(text):
                return None
            base, text = b"/", text.removeprefix(self._root)
        if len(text) > paths.PATH_MAX or min(text, default=0x20) < 0x20:
            return None
        path, left, links = b"/", (base + b"/" + text).split(b"/")[::-1], 0
        while left:
            name = left.pop()
            if name in self._local_names or name == link_rule.BLOCKED or (name, path) == (b"..", b"/"):
                return None
            if name == b"..":
                path = paths.parent(path)
            elif name not in (b"", b"."):
                if (target := await self._target(paths.join(path, name))) is None:
                    path = paths.join(path, name)
                elif (links := links + 1) > _MOST_LINKS or target.startswith(b"/"):
                    return None
                else:
                    left += target.split(b"/")[::-1]
        # Git would cut a path short at the end of a line.
        return path if min(path) >= 0x20 and not path.endswith(b" ") else None

    async def stat(self, path: bytes) -> Attributes | None:
        try:
            async with self.inode(path) as ino:
                return await self._fs.getattr(NO_CALLER, ino)
        except _ABSENT:
            return None

    async def read(self, path: bytes, most: int) -> bytes | None:
        """None unless it is a regular file."""
        if not ((found := await self.stat(path)) and S_ISREG(found.mode)):
            return None
        async with self.inode(path) as ino:
            handle = (await self._fs.open(NO_CALLER, ino, os.O_RDONLY)).handle
            try:
                return await self.read_open(handle, most)
            finally:
                await self._fs.release(handle)

    async def read_open(self, handle: int, most: int) -> bytes:
        pieces = [await self._fs.read(handle, 0, _READ_LENGTH)]
        while len(pieces[-1]) == _READ_LENGTH and len(pieces) * _READ_LENGTH <= most:
            pieces.append(await self._fs.read(handle, len(pieces) * _READ_LENGTH, _READ_LENGTH))
        if len(text := b"".join(pieces)) > most:
            raise os_error(errno.EFBIG)
        return text

    async def list(self, path: bytes) -> dict[bytes, Attributes]:
        entries: dict[bytes, Attributes] = {}

        def add(name: bytes, found: Attributes, _: int) -> bool:
            if name not in (b".", b".."):
                entries[name] = found
            return True

        async with self.inode(path) as ino:
            handle = (await self._fs.opendir(NO_CALLER, ino)).handle
            try:
                await self._fs.readdir(handle, 0, add)
            finally:
                await self._fs.releasedir(handle)
                for found in entries.values():
                    self._fs.forget(found.ino, 1)
        return entries

    @asynccontextmanager
    async def inode(self, path: bytes) -> AsyncIterator[int]:
        """This follows no link."""
        held = [ROOT]
        try:
            for name in filter(None, path.split(b"/")):
                held.append((await self._fs.lookup(NO_CALLER, held[-1], name)).ino)
            yield held[-1]
        finally:
            for ino in held[:0:-1]:
                self._fs.forget(ino, 1)

    async def _target(self, path: bytes) -> bytes | None:
        if not ((found := await self.stat(path)) and S_ISLNK(found.mode)):
            return None
        async with self.inode(path) as ino:
            return (await self._fs.readlink(NO_CALLER, ino)).shown
