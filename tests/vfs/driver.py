"""Drives the filesystem by path, as the kernel would, but with no mount and no kernel caches.

async with unmounted(box, tmp_path, write_back=True) as drive:
    await drive.write_file("a/f", b"bytes")
    await drive.fs.sync()
"""

import contextlib
import errno
import os
from pathlib import Path
from unittest import mock

from sandboxmount import kit, vfs

# The stand-ins use no TLS, and loading the usual certificates would be most of a Daytona test's time.
NO_CERTIFICATES = {"SSL_CERT_FILE": "", "SSL_CERT_DIR": "/nonexistent"}


def origin_of(box, directory=""):
    return vfs.Origin(box.provider, box.id, str(Path(box.root, directory)))


@contextlib.asynccontextmanager
async def unmounted(box, state, directory="", **settings):
    """`directory` is below the root of `box`. Leaving delivers nothing, so the journal is as after a crash."""
    origin = origin_of(box, directory)
    with mock.patch.dict(os.environ, box.env | NO_CERTIFICATES), vfs.Journal.open(state / "state", origin) as journal:
        async with kit.Client(box.provider) as client:
            sandbox, root = await client.get(box.id), os.fsencode(origin.root)
            async with vfs.open_filesystem(sandbox, root, vfs.Settings(**settings), journal, state / "cache") as fs:
                yield Driver(fs)


class Driver:
    """Paths are relative to the root, and no symlink is followed. A node is forgotten as soon as it is not open."""

    def __init__(self, fs):
        self.fs = fs

    @contextlib.asynccontextmanager
    async def node(self, path):
        self.fs.touch()
        chain = [self.fs.nodes.root]
        try:
            for name in filter(None, os.fsencode(path).split(b"/")):
                _require_directory(chain[-1])
                chain.append(await self.fs.view.lookup(chain[-1], name))
            yield chain[-1]
        finally:
            for node in reversed(chain):
                self.fs.nodes.forget(node)

    @contextlib.asynccontextmanager
    async def place(self, path):
        parent, name = os.path.split(os.fsencode(path))
        async with self.node(parent) as directory:
            _require_directory(directory)
            yield vfs.Place(directory, name)

    async def stat(self, path):
        async with self.node(path) as node:
            await self.fs.view.refresh(node)
            return self.fs.view.attributes(node)

    async def fstat(self, handle):
        await self.fs.view.refresh(handle.node)
        return self.fs.view.attributes(handle.node)

    async def listdir(self, path=""):
        entries = {}

        def take(name, attributes, _):
            entries[os.fsdecode(name)] = attributes
            return True

        async with self.node(path) as node:
            _require_directory(node)
            await self.fs.view.read_directory(await self.fs.view.open_directory(node), 2, take)
            for attributes in entries.values():
                self.fs.nodes.forget(self.fs.nodes.by_number[attributes.number])
        return list(entries)

    async def readlink(self, path):
        async with self.node(path) as node:
            return os.fsdecode(await self.fs.view.readlink(node))

    async def open(self, path, flags=os.O_RDONLY, mode=0o644):
        if flags & os.O_CREAT:
            async with self.place(path) as place:
                handle = await self.fs.files.create(*place, mode, flags)
                self.fs.nodes.forget(handle.node)
                return handle
        async with self.node(path) as node:
            return await self.fs.files.open(node, flags)

    async def close(self, handle):
        try:
            await self.fs.files.flush(handle)
        finally:
            await self.fs.files.release(handle)

    @contextlib.asynccontextmanager
    async def opened(self, path, flags=os.O_RDONLY, mode=0o644):
        handle = await self.open(path, flags, mode)
        try:
            yield handle
        finally:
            await self.close(handle)

    async def read_file(self, path):
        data = b""
        async with self.opened(path) as handle:
            while more := await self.fs.files.read(handle, len(data), 1 << 20):
                data += more
        return data

    async def write_file(self, path, data, flags=os.O_CREAT | os.O_TRUNC, offset=0):
        async with self.opened(path, os.O_WRONLY | flags) as handle:
            await self.fs.files.write(handle, offset, data)

    async def append(self, path, data):
        await self.write_file(path, data, os.O_CREAT | os.O_APPEND)

    async def truncate(self, path, size):
        async with self.node(path) as node:
            await self.fs.attributes.truncate(node, None, size)

    async def set(self, path, **attributes):
        async with self.node(path) as node:
            await self.fs.attributes.set(node, vfs.NewAttributes(**attributes))

    async def mkdir(self, path, mode=0o755):
        async with self.place(path) as place:
            self.fs.nodes.forget(await self.fs.namespace.mkdir(*place, mode))

    async def mknod(self, path, mode):
        async with self.place(path) as place:
            self.fs.nodes.forget(await self.fs.namespace.mknod(*place, mode))

    async def symlink(self, target, path):
        async with self.place(path) as place:
            self.fs.nodes.forget(await self.fs.namespace.symlink(*place, os.fsencode(target)))

    async def link(self, old, new):
        async with self.node(old) as node, self.place(new) as place:
            self.fs.nodes.forget(await self.fs.namespace.link(node, *place))

    async def unlink(self, path):
        async with self.place(path) as place:
            await self.fs.namespace.unlink(*place)

    async def rmdir(self, path):
        async with self.place(path) as place:
            await self.fs.namespace.rmdir(*place)

    async def rename(self, old, new, flags=0):
        async with self.place(old) as source, self.place(new) as target:
            await self.fs.namespace.rename(source, target, flags)


def _require_directory(node):
    if not node.stat.is_directory:
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
