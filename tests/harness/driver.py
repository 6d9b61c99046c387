"""Drives a filesystem by path, as the kernel would, but with no mount and no kernel caches.

    async with unmounted(box, tmp_path, write_back=True) as drive:
        await drive.write_file("a/f", b"bytes")
        await drive.fs.sync()

`box` is a `memory.Box`, or a sandbox from `sandboxes`. The driver uses nothing but `vfs.api`.
"""

import contextlib
import errno
import os
import stat
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from sandboxmount import remote, vfs
from sandboxmount.daemon.sandboxes import open_sandbox, open_sandbox_later
from sandboxmount.daemon.source import Source
from sandboxmount.vfs.api import NO_CALLER
from tests.harness import memory
from tests.harness.local_disks import InstantDisk

CALLER = NO_CALLER  # It belongs to no process, so nothing that it reads makes a later write a save.


def origin_of(box, directory=""):
    if isinstance(box, memory.Box):
        return vfs.Origin("memory", "box", os.fsdecode(bytes(box.files / directory)))
    return vfs.Origin(box.provider, box.id, str(Path(box.root, directory)))


def store_of(origin, state, settings):
    source = f"{origin.provider}:{origin.sandbox_id}:{origin.root}"
    return vfs.Store(vfs.CacheDirectory(state / "cache"), source, settings.cache_size)


@contextlib.asynccontextmanager
async def unmounted(box, state, directory="", disk=None, late=False, **settings):
    """`directory` is below the root of `box`. Leaving delivers nothing, so the journal is as after a crash.

    If `late`, it starts offline, from what an earlier mount has stored.
    """
    origin, settings = origin_of(box, directory), vfs.Settings(**settings)
    disk = disk or (InstantDisk() if isinstance(box, memory.Box) else None)
    with vfs.Journal.open(state / "state", origin, disk) as journal, store_of(origin, state, settings) as store:
        async with (
            _connected(box, origin.root, settings, journal, store.record if late else None) as (connected, watches),
            vfs.open_filesystem(connected, watches, settings, journal, store) as fs,
        ):
            yield Driver(fs)
            fs.check_invariants()


@contextlib.asynccontextmanager
async def _connected(box, root, settings, journal, last_mount):
    facts = last_mount and last_mount.facts
    options = {"timeout": settings.timeout, "idle": settings.idle, "start": settings.start}
    if isinstance(box, memory.Box):
        async with memory.connect(
            box,
            root,
            direct=settings.direct,
            offline=settings.offline,
            facts=facts,
            skip=settings.local_names,
            **options,
        ) as both:
            yield both
        return
    with mock.patch.dict(os.environ, box.env):
        opening = open_sandbox_later if facts else open_sandbox
        async with opening(Source(box.provider, box.id), settings.timeout) as sandbox:
            connection = (remote.OfflineConnection if settings.offline else remote.Connection)(sandbox, **options)
            arguments = sandbox, os.fsencode(root), connection
            if facts:
                connection.start_offline(remote.ConnectionState.DOWN)
                connecting = remote.connect_later(*arguments, facts, owner=journal.id)
            else:
                connecting = remote.connect(*arguments, owner=journal.id, force_direct=settings.direct)
            async with connecting as connected:
                yield connected, remote.watches_for(sandbox, connected, settings.local_names)


class File(NamedTuple):
    handle: int
    ino: int


class Driver:
    """Paths are relative to the root, and no symlink is followed. An inode is forgotten as soon as it is not open."""

    def __init__(self, fs, caller=CALLER):
        self.fs = fs
        self.caller = caller

    @contextlib.asynccontextmanager
    async def inode(self, path, is_directory=False):
        """Yield the inode number, which the kernel holds until the end of the block."""
        chain, mode = [vfs.ROOT], stat.S_IFDIR
        try:
            for name in filter(None, os.fsencode(path).split(b"/")):
                _require_directory(mode)
                ino, mode, *_ = await self.fs.lookup(self.caller, chain[-1], name)
                chain.append(ino)
            if is_directory:
                _require_directory(mode)
            yield chain[-1]
        finally:
            for ino in reversed(chain[1:]):
                self.fs.forget(ino, 1)

    @contextlib.asynccontextmanager
    async def place(self, path):
        """Yield the parent's inode number, and the name."""
        parent, name = os.path.split(os.fsencode(path))
        async with self.inode(parent, is_directory=True) as directory:
            yield directory, name

    @contextlib.asynccontextmanager
    async def directory(self, path):
        """Yield the handle of an open directory."""
        async with self.inode(path, is_directory=True) as ino:
            handle = (await self.fs.opendir(self.caller, ino)).handle
            try:
                yield handle
            finally:
                await self.fs.releasedir(handle)

    async def stat(self, path):
        async with self.inode(path) as ino:
            return await self.fs.getattr(self.caller, ino)

    async def fstat(self, file):
        return await self.fs.getattr(self.caller, file.ino)

    async def entries(self, handle):
        """The attributes of each name in an open directory."""
        entries = {}

        def add(name, attributes, _):
            entries[os.fsdecode(name)] = attributes
            return True

        await self.fs.readdir(handle, 2, add)
        for attributes in entries.values():
            self.fs.forget(attributes.ino, 1)
        return entries

    async def listdir(self, path=""):
        async with self.directory(path) as handle:
            return list(await self.entries(handle))

    async def fsync_directory(self, path=""):
        async with self.directory(path) as handle:
            await self.fs.fsyncdir(handle)

    async def readlink(self, path):
        async with self.inode(path) as ino:
            return os.fsdecode((await self.fs.readlink(self.caller, ino)).shown)

    async def open(self, path, flags=os.O_RDONLY, mode=0o644):
        if flags & os.O_CREAT:
            async with self.place(path) as place:
                opened, attributes = await self.fs.create(self.caller, *place, mode, flags)
                self._forget(attributes)
                return File(opened.handle, attributes.ino)
        async with self.inode(path) as ino:
            return await self.open_inode(ino, flags)

    async def open_inode(self, ino, flags=os.O_RDONLY):
        return File((await self.fs.open(self.caller, ino, flags)).handle, ino)

    async def read(self, file, offset, length):
        return await self.fs.read(file.handle, offset, length)

    async def write(self, file, offset, data):
        await self.fs.write(file.handle, offset, data)

    async def flush(self, file):
        await self.fs.flush(file.handle)

    async def fsync(self, file):
        await self.fs.fsync(file.handle)

    async def fset(self, file, **attributes):
        await self.fs.setattr(self.caller, file.ino, vfs.NewAttributes(**attributes), file.handle)

    async def close(self, file):
        try:
            await self.fs.flush(file.handle)
        finally:
            await self.fs.release(file.handle)

    @contextlib.asynccontextmanager
    async def opened(self, path, flags=os.O_RDONLY, mode=0o644):
        file = await self.open(path, flags, mode)
        try:
            yield file
        finally:
            await self.close(file)

    async def read_file(self, path):
        data = b""
        async with self.opened(path) as file:
            while more := await self.read(file, len(data), 1 << 20):
                data += more
        return data

    async def write_file(self, path, data, flags=os.O_CREAT | os.O_TRUNC, offset=0):
        async with self.opened(path, os.O_WRONLY | flags) as file:
            await self.write(file, offset, data)

    async def append(self, path, data):
        await self.write_file(path, data, os.O_CREAT | os.O_APPEND)

    async def truncate(self, path, size):
        await self.set(path, size=size)

    async def set(self, path, **attributes):
        async with self.inode(path) as ino:
            await self.fs.setattr(self.caller, ino, vfs.NewAttributes(**attributes), None)

    async def mkdir(self, path, mode=0o755):
        async with self.place(path) as place:
            self._forget(await self.fs.mkdir(self.caller, *place, mode))

    async def mknod(self, path, mode):
        async with self.place(path) as place:
            self._forget(await self.fs.mknod(self.caller, *place, mode))

    async def symlink(self, target, path):
        async with self.place(path) as place:
            self._forget(await self.fs.symlink(self.caller, *place, os.fsencode(target)))

    async def link(self, old, new):
        async with self.inode(old) as ino, self.place(new) as place:
            self._forget(await self.fs.link(self.caller, ino, *place))

    async def unlink(self, path):
        async with self.place(path) as place:
            await self.fs.unlink(self.caller, *place)

    async def rmdir(self, path):
        async with self.place(path) as place:
            await self.fs.rmdir(self.caller, *place)

    async def rename(self, old, new, flags=0):
        async with self.place(old) as source, self.place(new) as target:
            await self.fs.rename(self.caller, *source, *target, flags)

    def _forget(self, attributes):
        self.fs.forget(attributes.ino, 1)


def _require_directory(mode):
    if not stat.S_ISDIR(mode):
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
