"""Lets a git that only looks save what it has learnt, in a copy of the index that stays in memory.

Such a git must not take `index.lock`, since the agent's commit would fail meanwhile. But if it cannot write an index,
it reads the same files every time. So it gets a lock that only its own process sees, and renaming that makes the copy.
"""

import errno
import itertools
import os
import weakref
from contextlib import suppress
from dataclasses import dataclass
from stat import S_ISREG
from typing import NamedTuple

import cachetools

from sandboxmount import callers
from sandboxmount.remote import os_error, paths
from sandboxmount.vfs.api import AddEntry, Attributes, Filesystem, NewAttributes, Opened
from sandboxmount.wrappers.forwarding import Forwarding
from sandboxmount.wrappers.git import commands
from sandboxmount.wrappers.git.digests import digest_of
from sandboxmount.wrappers.git.index_dates import Dates, IndexClock

_PRIVATE_BIT = 1 << 57  # It is set in our inode and handle numbers, and in none of the inner filesystem's.
_INDEX, _LOCK = b"index", b"index.lock"
_LARGEST = 64 << 20
_MOST_BYTES = 128 << 20  # Of all copies together.
_MOST_COPIES = 2048
_MOST_READINGS = 1024
_MOST_ABOUT_TO_OPEN = 4

_Use = tuple[callers.Process | None, bytes]  # A process, and the path of an index.


class _Source(NamedTuple):
    """The sandbox's index that a copy stands for. Where times are coarse, only the digest tells two apart."""

    attributes: Attributes
    digest: bytes


class _Reading(NamedTuple):
    source: _Source | None  # None if it is too large, or the process has read more than one.
    dates: Dates


@dataclass(eq=False)
class _File:
    """A copy, whose bytes never change, or a lock. Each has its own inode, so the kernel shares no pages."""

    ino: int
    path: bytes
    source: _Source
    dates: Dates
    data: bytes | bytearray


class PrivateIndex(Forwarding):
    """Any git is shown the copy in place of `index`, for as long as the sandbox has its source. Other programs are not.

    So what these two names lead to depends on the caller, and the kernel may keep neither.
    """

    def __init__(self, inner: Filesystem, clock: IndexClock) -> None:
        super().__init__(inner)
        self._clock = clock
        self._numbers = itertools.count(_PRIVATE_BIT + 1)
        self._readings = cachetools.LRUCache[_Use, _Reading](_MOST_READINGS)
        self._locks: dict[_Use, _File] = {}
        self._copies = cachetools.LRUCache[bytes, _File](_MOST_BYTES, _room_for)  # By path.
        self._handles: dict[int, _File] = {}
        # Another git may replace a copy between its lookup and its open.
        self._about_to_open = cachetools.LRUCache[int, _File](_MOST_ABOUT_TO_OPEN)
        # The kernel's references keep no bytes in memory, since nothing bounds how long it holds them.
        self._by_ino = weakref.WeakValueDictionary[int, _File]()

    def path_of(self, ino: int) -> bytes:
        return self._file(ino).path if ino & _PRIVATE_BIT else self._inner.path_of(ino)

    async def lookup(self, caller: int, parent: int, name: bytes) -> Attributes:
        if name == _LOCK and self._locks and (lock := self._locks.get(self._use(caller, parent))):
            return _attributes(lock)
        found = await self._inner.lookup(caller, parent, name)
        if name == _INDEX and self._copies and commands.is_git_or_helper(caller):
            try:
                copy = await self._current_copy(caller, parent, found)
            except BaseException:
                self._inner.forget(found.ino, 1)
                raise
            if copy:
                self._inner.forget(found.ino, 1)
                self._about_to_open[copy.ino] = copy
                return _attributes(copy)
        return _uncached_if_index(name, found)

    async def readdir(self, handle: int, offset: int, add: AddEntry) -> None:
        def add_entry(name: bytes, found: Attributes, next_offset: int) -> bool:
            return add(name, _uncached_if_index(name, found), next_offset)

        await self._inner.readdir(handle, offset, add_entry)

    def forget(self, ino: int, count: int) -> None:
        if not ino & _PRIVATE_BIT:
            self._inner.forget(ino, count)

    async def getattr(self, caller: int, ino: int) -> Attributes:
        if not ino & _PRIVATE_BIT:
            return await self._inner.getattr(caller, ino)
        file = self._file(ino)
        if await commands.is_only_looking(caller):  # What any other git takes on trust could reach the sandbox's index.
            return _attributes(file)._replace(mtime_ns=self._clock.mtime_for_looking(file.dates))
        return _attributes(file)

    async def setattr(self, caller: int, ino: int, wanted: NewAttributes, handle: int | None) -> Attributes:
        if not ino & _PRIVATE_BIT:
            return await self._inner.setattr(caller, ino, wanted, handle)
        if (file := self._file(ino)) not in self._locks.values():
            raise self._withdraw(file)
        return _attributes(file)  # In a shared repository, git sets its lock's mode.

    async def access(self, caller: int, ino: int, mode: int) -> None:
        if not ino & _PRIVATE_BIT:
            await self._inner.access(caller, ino, mode)

    async def link(self, caller: int, ino: int, parent: int, name: bytes) -> Attributes:
        if ino & _PRIVATE_BIT:
            raise self._withdraw(self._file(ino))
        return _uncached_if_index(name, await self._inner.link(caller, ino, parent, name))

    async def open(self, caller: int, ino: int, flags: int) -> Opened:
        is_reader = not flags & (os.O_ACCMODE | os.O_TRUNC)
        if ino & _PRIVATE_BIT:
            copy = self._file(ino)
            if not is_reader:
                raise self._withdraw(copy)
            self._note_reading(caller, copy.path, copy.source, self._clock.for_refresh_of(copy.dates))
            return self._opened(copy)
        path = self._inner.path_of(ino)
        if not (is_reader and path.endswith(b"/" + _INDEX) and await commands.is_only_looking(caller)):
            return await self._inner.open(caller, ino, flags)
        opened = await self._inner.open(caller, ino, flags)
        try:
            found = await self._inner.getattr(caller, ino)
            dates = self._clock.for_refresh_of(Dates(found.mtime_ns, found.mtime_ns, recheck_ns=0))
            digest = await self._digest(opened.handle, found.size)
        except BaseException:
            await self._inner.release(opened.handle)
            raise
        self._note_reading(caller, path, _Source(found, digest) if digest else None, dates)
        return opened

    async def create(self, caller: int, parent: int, name: bytes, mode: int, flags: int) -> tuple[Opened, Attributes]:
        is_for_index = name == _LOCK or name.startswith(b"sharedindex_")
        if not (is_for_index and await commands.is_only_looking(caller)):
            opened, found = await self._inner.create(caller, parent, name, mode, flags)
            return opened, _uncached_if_index(name, found)
        reading = self._readings.get(use := self._use(caller, parent))
        if name != _LOCK or reading is None or reading.source is None:
            raise os_error(errno.EACCES)  # Git goes on in silence: without the lock, or without splitting its index.
        self._locks = {each: lock for each, lock in self._locks.items() if each[0] and not each[0].has_ended}
        lock = self._locks[use] = self._new_file(use[1] + b".lock", reading.source, reading.dates, bytearray())
        return self._opened(lock), _attributes(lock)

    async def unlink(self, caller: int, parent: int, name: bytes) -> None:
        if name != _LOCK or self._locks.pop(self._use(caller, parent), None) is None:
            await self._inner.unlink(caller, parent, name)

    async def rename(self, caller: int, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int) -> None:
        if name != _LOCK or (use := self._use(caller, parent)) not in self._locks:
            await self._inner.rename(caller, parent, name, new_parent, new_name, flags)
            return
        if (new_parent, new_name, flags) != (parent, _INDEX, 0):
            raise os_error(errno.EACCES)
        lock, reading, path = self._locks.pop(use), self._readings.pop(use, None), use[1]
        if reading and reading.source and len(lock.data) <= _LARGEST:
            self._copies[path] = self._new_file(path, lock.source, lock.dates, bytes(lock.data))

    async def read(self, handle: int, offset: int, length: int) -> bytes:
        if file := self._handles.get(handle):
            return bytes(file.data[offset : offset + length])
        return await self._inner.read(handle, offset, length)

    async def write(self, handle: int, offset: int, data: bytes) -> None:
        if (lock := self._handles.get(handle)) is None:
            await self._inner.write(handle, offset, data)
        elif not isinstance(lock.data, bytearray) or offset > len(lock.data) <= _LARGEST:
            raise os_error(errno.EINVAL)
        elif len(lock.data) <= _LARGEST:  # An error would end git, so a longer index is only left out at the rename.
            lock.data[offset : offset + len(data)] = data

    async def flush(self, handle: int) -> None:
        if handle not in self._handles:
            await self._inner.flush(handle)

    async def fsync(self, handle: int) -> None:
        if handle not in self._handles:
            await self._inner.fsync(handle)

    async def release(self, handle: int) -> None:
        if not self._handles.pop(handle, None):
            await self._inner.release(handle)

    async def _current_copy(self, caller: int, parent: int, found: Attributes) -> _File | None:
        """`found` is the sandbox's index. If that cannot be read, git is left to find out why."""
        path = paths.join(self._inner.path_of(parent), _INDEX)
        if (copy := self._copies.get(path)) and _identity(found) == _identity(copy.source.attributes):
            with suppress(OSError):
                handle = (await self._inner.open(caller, found.ino, os.O_RDONLY)).handle
                try:
                    if await self._digest(handle, found.size) == copy.source.digest:
                        return copy
                finally:
                    await self._inner.release(handle)
        self._copies.pop(path, None)
        return None

    async def _digest(self, handle: int, size: int) -> bytes | None:
        """None if the file is too large to have a copy."""
        return digest_of(await self._inner.read(handle, 0, size + 1)) if size <= _LARGEST else None

    def _note_reading(self, caller: int, path: bytes, source: _Source | None, dates: Dates) -> None:
        """Git opens the index again before it writes one. What it writes may come from either reading."""
        if process := callers.process_of(caller):
            first = self._readings.setdefault((process, path), _Reading(source, dates))
            if not (source and first.source and source.digest == first.source.digest):
                self._readings[process, path] = first._replace(source=None)

    def _use(self, caller: int, parent: int) -> _Use:
        """It goes by process, since any of git's threads may handle a signal, and remove the lock."""
        return callers.process_of(caller), paths.join(self._inner.path_of(parent), _INDEX)

    def _new_file(self, path: bytes, source: _Source, dates: Dates, data: bytes | bytearray) -> _File:
        file = _File(next(self._numbers), path, source, dates, data)
        self._by_ino[file.ino] = file
        return file

    def _file(self, ino: int) -> _File:
        if file := self._by_ino.get(ino):
            return file
        raise os_error(errno.ESTALE)

    def _withdraw(self, copy: _File) -> OSError:
        """The call is meant for the sandbox's index. After this error the kernel repeats it, and finds that one."""
        self._copies.pop(copy.path, None)
        return os_error(errno.ESTALE)

    def _opened(self, file: _File) -> Opened:
        self._handles[handle := next(self._numbers)] = file
        return Opened(handle, bypasses_pages=isinstance(file.data, bytearray), keeps_pages=True)


def _attributes(file: _File) -> Attributes:
    size = len(file.data)
    return file.source.attributes._replace(
        ino=file.ino, links=1, size=size, blocks=-(-size // 512), mtime_ns=file.dates.sure_ns, valid_for=0
    )


def _identity(found: Attributes) -> tuple[int, int, int, int]:
    return found.ino, found.size, found.mtime_ns, found.ctime_ns


def _room_for(copy: _File) -> int:
    return max(len(copy.data), _MOST_BYTES // _MOST_COPIES)


def _uncached_if_index(name: bytes, found: Attributes) -> Attributes:
    return found._replace(valid_for=0) if name in (_INDEX, _LOCK) and S_ISREG(found.mode) else found
