"""One handler for each kernel request."""

import errno
import functools
import itertools
import logging
import os
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import pyfuse3
from pyfuse3 import EntryAttributes, FileInfo, FUSEError, RequestContext

from sandboxmount import vfs
from sandboxmount.remote import paths

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)

_BLOCK_SIZE = 1 << 20  # Programs size their writes by it.


def _request(
    handler: Callable[Concatenate["Operations", P], Awaitable[T]], *, is_use: bool = True
) -> Callable[Concatenate["Operations", P], Coroutine[Any, Any, T]]:
    """Any exception but FUSEError would end the mount."""

    @functools.wraps(handler)
    async def guarded(self: "Operations", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        if is_use:
            self.fs.touch()
        try:
            return await handler(self, *arguments, **keywords)
        except OSError as error:
            # ENOSYS would make the kernel stop sending this kind of request.
            raise FUSEError(errno.EIO if error.errno in (None, errno.ENOSYS) else error.errno or 0) from None
        except Exception:
            log.exception("%s failed", handler.__name__)
            raise FUSEError(errno.EIO) from None

    return guarded


def _housekeeping(
    handler: Callable[Concatenate["Operations", P], Awaitable[T]],
) -> Callable[Concatenate["Operations", P], Coroutine[Any, Any, T]]:
    """A request that comes without anyone using the mount, and so must not keep the sandbox awake."""
    return _request(handler, is_use=False)


class Operations(pyfuse3.Operations):
    """Extended attributes are left to the base class, whose ENOSYS stops the kernel asking before each write."""

    def __init__(self, fs: vfs.Filesystem) -> None:
        super().__init__()
        self.fs = fs
        self._numbers = itertools.count(1)
        self._files: dict[int, vfs.Handle] = {}
        self._directories: dict[int, vfs.DirectoryHandle] = {}

    @_request
    async def lookup(self, parent: int, name: bytes, context: RequestContext) -> EntryAttributes:
        return self._entry(await self.fs.view.lookup(self._node(parent), name))

    async def forget(self, references: Sequence[tuple[int, int]]) -> None:
        for number, count in references:
            try:
                if node := self.fs.nodes.by_number.get(number):
                    self.fs.nodes.forget(node, count)
            except Exception:  # The kernel takes no reply to this request, so even FUSEError would end the mount.
                log.exception("forget failed")

    @_request
    async def getattr(self, number: int, context: RequestContext) -> EntryAttributes:
        node = self._node(number)
        with self.fs.retries.attempt(context.pid, node, is_stat=True):
            await self.fs.view.refresh(node)
        return self._entry(node)

    @_request
    async def setattr(
        self, number: int, new: EntryAttributes, fields: pyfuse3.SetattrFields, fh: int | None, context: RequestContext
    ) -> EntryAttributes:
        node = self._node(number)
        wanted = vfs.NewAttributes(
            mode=new.st_mode if fields.update_mode else None,
            uid=new.st_uid if fields.update_uid else None,
            gid=new.st_gid if fields.update_gid else None,
            atime_ns=new.st_atime_ns if fields.update_atime else None,
            mtime_ns=new.st_mtime_ns if fields.update_mtime and not fields.update_size else None,
        )
        with self.fs.retries.attempt(context.pid, node):
            if fields.update_size:
                await self.fs.attributes.truncate(node, None if fh is None else self._files[fh], new.st_size)
            if wanted != vfs.NewAttributes():
                await self.fs.attributes.set(node, wanted)
        return self._entry(node)

    @_request
    async def access(self, number: int, mode: int, context: RequestContext) -> bool:
        node = self._node(number)
        with self.fs.retries.attempt(context.pid, node):
            await self.fs.view.check_access(node, mode)
        return True

    @_request
    async def readlink(self, number: int, context: RequestContext) -> bytes:
        return await self.fs.view.readlink(self._node(number))

    @_request
    async def mknod(self, parent: int, name: bytes, mode: int, device: int, context: RequestContext) -> EntryAttributes:
        return self._entry(await self.fs.namespace.mknod(self._node(parent), name, mode))

    @_request
    async def mkdir(self, parent: int, name: bytes, mode: int, context: RequestContext) -> EntryAttributes:
        return self._entry(await self.fs.namespace.mkdir(self._node(parent), name, mode))

    @_request
    async def symlink(self, parent: int, name: bytes, target: bytes, context: RequestContext) -> EntryAttributes:
        return self._entry(await self.fs.namespace.symlink(self._node(parent), name, target))

    @_request
    async def link(self, number: int, parent: int, name: bytes, context: RequestContext) -> EntryAttributes:
        return self._entry(await self.fs.namespace.link(self._node(number), self._node(parent), name))

    @_request
    async def unlink(self, parent: int, name: bytes, context: RequestContext) -> None:
        await self.fs.namespace.unlink(self._node(parent), name)

    @_request
    async def rmdir(self, parent: int, name: bytes, context: RequestContext) -> None:
        await self.fs.namespace.rmdir(self._node(parent), name)

    @_request
    async def rename(
        self, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int, context: RequestContext
    ) -> None:
        source, target = vfs.Place(self._node(parent), name), vfs.Place(self._node(new_parent), new_name)
        await self.fs.namespace.rename(source, target, flags)

    @_request
    async def open(self, number: int, flags: int, context: RequestContext) -> FileInfo:
        node = self._node(number)
        with self.fs.retries.attempt(context.pid, node):
            return self._opened(await self.fs.files.open(node, flags))

    @_request
    async def create(
        self, parent: int, name: bytes, mode: int, flags: int, context: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        handle = await self.fs.files.create(self._node(parent), name, mode, flags)
        return self._opened(handle), self._entry(handle.node)

    @_request
    async def read(self, fh: int, offset: int, length: int) -> bytes:
        return await self.fs.files.read(self._files[fh], offset, length)

    @_request
    async def write(self, fh: int, offset: int, data: bytes) -> int:
        await self.fs.files.write(self._files[fh], offset, data)
        return len(data)

    @_request
    async def flush(self, fh: int) -> None:
        await self.fs.files.flush(self._files[fh])

    @_request
    async def fsync(self, fh: int, only_data: bool) -> None:
        await self.fs.files.fsync(self._files[fh])

    @_housekeeping
    async def release(self, fh: int) -> None:
        await self.fs.files.release(self._files.pop(fh))

    @_request
    async def opendir(self, number: int, context: RequestContext) -> int:
        handle = await self.fs.view.open_directory(self._node(number))
        fh = next(self._numbers)
        self._directories[fh] = handle
        return fh

    @_request
    async def readdir(self, fh: int, offset: int, token: pyfuse3.ReaddirToken) -> None:
        def reply(name: bytes, attributes: vfs.Attributes, next_offset: int) -> bool:
            return pyfuse3.readdir_reply(token, name, _for_kernel(attributes), next_offset)

        await self.fs.view.read_directory(self._directories[fh], offset, reply)

    @_request
    async def fsyncdir(self, fh: int, only_data: bool) -> None:
        await self.fs.sync_directory(self._directories[fh].node)

    @_housekeeping
    async def releasedir(self, fh: int) -> None:
        del self._directories[fh]

    @_housekeeping
    async def statfs(self, context: RequestContext) -> pyfuse3.StatvfsData:
        usage, data = await self.fs.disk.usage(), pyfuse3.StatvfsData()
        data.f_bsize = data.f_frsize = usage.block_size
        data.f_blocks, data.f_bfree, data.f_bavail = usage.blocks, usage.free_blocks, usage.available_blocks
        data.f_files, data.f_ffree, data.f_favail = usage.files, usage.free_files, usage.free_files
        data.f_namemax = paths.NAME_MAX
        return data

    def _node(self, number: int) -> vfs.Node:
        if node := self.fs.nodes.by_number.get(number):
            return node
        raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))

    def _entry(self, node: vfs.Node) -> EntryAttributes:
        return _for_kernel(self.fs.view.attributes(node))

    def _opened(self, handle: vfs.Handle) -> FileInfo:
        fh = next(self._numbers)
        self._files[fh] = handle
        return FileInfo(fh=fh, direct_io=handle.bypasses_pages, keep_cache=handle.keeps_pages)


def _for_kernel(attributes: vfs.Attributes) -> EntryAttributes:
    entry = EntryAttributes()
    (
        entry.st_ino,
        entry.st_mode,
        entry.st_nlink,
        entry.st_uid,
        entry.st_gid,
        entry.st_size,
        entry.st_blocks,
        entry.st_mtime_ns,
        entry.st_ctime_ns,
        entry.attr_timeout,
    ) = attributes
    entry.st_atime_ns = attributes.mtime_ns
    entry.entry_timeout = attributes.valid_for
    entry.st_blksize = _BLOCK_SIZE
    return entry
