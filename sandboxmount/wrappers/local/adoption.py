"""Moves a small directory of the sandbox to this machine, within one rename."""

import errno
import logging
import os
import secrets
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

import trio

from sandboxmount.remote import RENAME_NOREPLACE, os_error, paths
from sandboxmount.vfs.api import Attributes, Filesystem
from sandboxmount.wrappers.local.inodes import is_local

log = logging.getLogger(__name__)

# The rename keeps its directories locked. Past these it gives EXDEV, and `mv` copies.
_MOST_ENTRIES = 200
_MOST_BYTES = 16 << 20
_CHUNK_BYTES = 1 << 20
_RELEASE_SECONDS = 1
_SIGNS_OF_GIT = (b".git", b"HEAD")  # Git here obeys all that is in a local directory.


class Entry(NamedTuple):
    parent: int
    name: bytes
    attributes: Attributes
    path: Path  # From the directory that moves.


@dataclass(eq=False)
class Adoption:
    """`_being_written` is a live view of the inodes that are open for writing. `_refresh` takes a path in the mount."""

    _fs: Filesystem
    _caller: int
    _being_written: Collection[int]
    _refresh: Callable[[bytes], None]
    entries: list[Entry] = field(default_factory=list)  # Parents first. Each holds a reference until `close`.

    async def move(self, parent: int, name: bytes, store: Path, put: Callable[[bytes], Awaitable[None]]) -> None:
        """`put` is given the copy's path in the store. The original is removed only after that.

        It is first renamed in the sandbox, so that nothing there writes to it by its path while it is copied.
        """
        await self._collect(parent, name, Path())
        await self._require_no_writer()
        aside = b".sandboxmount-moving-" + secrets.token_hex(4).encode()
        await self._fs.rename(self._caller, parent, name, parent, aside, 0)
        try:
            self._refresh(path := paths.join(self._fs.path_of(parent), aside))
            self.close()
            self.entries = []
            await self._collect(parent, aside, Path())
            await self._copy_all(store, put)
        except OSError:
            await self._fs.rename(self._caller, parent, aside, parent, name, RENAME_NOREPLACE)
            raise
        try:
            for entry in reversed(self.entries):
                remove = self._fs.rmdir if S_ISDIR(entry.attributes.mode) else self._fs.unlink
                await remove(self._caller, entry.parent, entry.name)
        except OSError as error:  # The rename has happened all the same.
            log.warning("left a part of %s in %s: %s", os.fsdecode(name), os.fsdecode(path), error.strerror)

    async def _copy_all(self, store: Path, put: Callable[[bytes], Awaitable[None]]) -> None:
        store.mkdir(0o700, parents=True, exist_ok=True)
        copy = Path(tempfile.mkdtemp(prefix=".sandboxmount-incoming-", dir=store))
        try:
            for _, _, attributes, path in self.entries:
                await self._copy(attributes, copy / path)
            for _, _, attributes, path in reversed(self.entries):
                os.chmod(copy / path, attributes.mode & 0o777)
                os.utime(copy / path, ns=(attributes.mtime_ns, attributes.mtime_ns))
            await self._require_no_writer()
            await put(b"/" + os.fsencode(copy.name))
        finally:
            shutil.rmtree(copy, ignore_errors=True)

    def close(self) -> None:
        for entry in self.entries:
            self._fs.forget(entry.attributes.ino, 1)

    async def _collect(self, parent: int, name: bytes, path: Path) -> None:
        """A link is refused, since one in a local directory may lead anywhere."""
        found = await self._fs.lookup(self._caller, parent, name)
        self.entries.append(Entry(parent, name, found, path))
        is_plain = (S_ISDIR(found.mode) or S_ISREG(found.mode)) and not (name in _SIGNS_OF_GIT or is_local(found.ino))
        size = sum(each.attributes.size for each in self.entries)
        if not is_plain or len(self.entries) > _MOST_ENTRIES or size > _MOST_BYTES:
            raise os_error(errno.EXDEV)
        await self._fs.access(self._caller, parent, os.W_OK | os.X_OK)
        for child in await self._names_in(found.ino) if S_ISDIR(found.mode) else ():
            await self._collect(found.ino, child, path / os.fsdecode(child))

    async def _names_in(self, directory: int) -> list[bytes]:
        listed: list[tuple[bytes, int]] = []

        def add(name: bytes, attributes: Attributes, _: int) -> bool:
            if name not in (b".", b".."):
                listed.append((name, attributes.ino))
            return True

        handle = (await self._fs.opendir(self._caller, directory)).handle
        try:
            await self._fs.readdir(handle, 0, add)
        finally:
            for _, ino in listed:
                self._fs.forget(ino, 1)
            await self._fs.releasedir(handle)
        return [name for name, _ in listed]

    async def _require_no_writer(self) -> None:
        """Its later writes would go to a removed file. The kernel tells of a close a little after it has returned."""
        deadline = trio.current_time() + _RELEASE_SECONDS
        while not {each.attributes.ino for each in self.entries}.isdisjoint(self._being_written):
            if trio.current_time() > deadline:
                raise os_error(errno.EXDEV)
            await trio.sleep(0.01)

    async def _copy(self, attributes: Attributes, destination: Path) -> None:
        if S_ISDIR(attributes.mode):
            destination.mkdir(exist_ok=True)
            return
        handle = (await self._fs.open(self._caller, attributes.ino, os.O_RDONLY)).handle
        try:
            with destination.open("xb") as file:
                while file.tell() <= attributes.size and (
                    data := await self._fs.read(handle, file.tell(), _CHUNK_BYTES)
                ):
                    file.write(data)
                if file.tell() != attributes.size:  # The sandbox is changing it.
                    raise os_error(errno.EXDEV)
                file.flush()
                os.fsync(file.fileno())
        finally:
            await self._fs.release(handle)
