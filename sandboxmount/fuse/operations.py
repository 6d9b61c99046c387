"""One handler for each kernel request. Each only converts arguments and results."""

import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import pyfuse3
import trio
from pyfuse3 import EntryAttributes, FileInfo, FUSEError, RequestContext

from sandboxmount.fuse import shim
from sandboxmount.fuse.errors import errno_of
from sandboxmount.fuse.interrupts import InterruptOn, Interrupts, LateRequest, Request
from sandboxmount.fuse.lock_owners import LockOwners
from sandboxmount.fuse.notifier import Notifier
from sandboxmount.remote import paths
from sandboxmount.vfs.api import Attributes, Filesystem, KeptMiss, NewAttributes, Opened

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)

_BLOCK_SIZE = 1 << 20  # Programs size their writes by it.
_UNINTERRUPTED = contextlib.nullcontext()


def _request(
    until: InterruptOn | None,
) -> Callable[
    [Callable[Concatenate["Operations", P], Awaitable[T]]],
    Callable[Concatenate["Operations", P], Coroutine[Any, Any, T]],
]:
    """Guards a handler, since any exception but FUSEError would end the mount. `until` says what interrupts it."""

    def guard(handler: Callable[..., Awaitable[T]]) -> Callable[..., Coroutine[Any, Any, T]]:
        @functools.wraps(handler)
        async def guarded(self: "Operations", *arguments: object) -> T:
            try:
                with Request(self._interrupts, shim.current_request(), until) if until else _UNINTERRUPTED:
                    return await handler(self, *arguments)
            except Exception as error:
                raise FUSEError(errno_of(error, handler.__name__)) from None

        return guarded

    return guard


class Operations(pyfuse3.Operations):
    """Extended attributes are left to the base class, whose ENOSYS stops the kernel asking before each write."""

    def __init__(self, fs: Filesystem, interrupts: Interrupts, lock_owners: LockOwners, notifier: Notifier) -> None:
        super().__init__()
        self._fs, self._interrupts, self._lock_owners, self._notifier = fs, interrupts, lock_owners, notifier
        self._opens = 0  # How many have been answered.

    @_request(InterruptOn.CTRL_C)
    async def lookup(self, parent: int, name: bytes, context: RequestContext) -> EntryAttributes:
        try:
            return _entry(await self._fs.lookup(context.pid, parent, name))
        except KeptMiss as miss:
            if miss.place != (parent, name):  # A wrapper was looking for another name.
                raise
            entry = EntryAttributes()
            entry.entry_timeout = miss.valid_for
            return entry

    async def forget(self, references: Sequence[tuple[int, int]]) -> None:
        for ino, count in references:
            try:
                self._fs.forget(ino, count)
            except Exception:  # The kernel takes no reply to this request, so even FUSEError would end the mount.
                log.exception("forget failed")

    @_request(InterruptOn.CTRL_C)
    async def getattr(self, ino: int, context: RequestContext) -> EntryAttributes:
        return _entry(await self._fs.getattr(context.pid, ino))

    @_request(InterruptOn.KILLED)
    async def setattr(
        self, ino: int, new: EntryAttributes, fields: pyfuse3.SetattrFields, fh: int | None, context: RequestContext
    ) -> EntryAttributes:
        wanted = NewAttributes(
            size=new.st_size if fields.update_size else None,
            mode=new.st_mode if fields.update_mode else None,
            uid=new.st_uid if fields.update_uid else None,
            gid=new.st_gid if fields.update_gid else None,
            atime_ns=new.st_atime_ns if fields.update_atime else None,
            mtime_ns=new.st_mtime_ns if fields.update_mtime and not fields.update_size else None,
        )
        return _entry(await self._fs.setattr(context.pid, ino, wanted, fh))

    @_request(InterruptOn.CTRL_C)
    async def access(self, ino: int, mode: int, context: RequestContext) -> bool:
        await self._fs.access(context.pid, ino, mode)
        return True

    @_request(InterruptOn.CTRL_C)
    async def readlink(self, ino: int, context: RequestContext) -> bytes:
        return (await self._fs.readlink(context.pid, ino)).shown

    @_request(InterruptOn.KILLED)
    async def mknod(self, parent: int, name: bytes, mode: int, device: int, context: RequestContext) -> EntryAttributes:
        return _entry(await self._fs.mknod(context.pid, parent, name, mode))

    @_request(InterruptOn.KILLED)
    async def mkdir(self, parent: int, name: bytes, mode: int, context: RequestContext) -> EntryAttributes:
        return _entry(await self._fs.mkdir(context.pid, parent, name, mode))

    @_request(InterruptOn.KILLED)
    async def symlink(self, parent: int, name: bytes, target: bytes, context: RequestContext) -> EntryAttributes:
        return _entry(await self._fs.symlink(context.pid, parent, name, target))

    @_request(InterruptOn.KILLED)
    async def link(self, ino: int, parent: int, name: bytes, context: RequestContext) -> EntryAttributes:
        return _entry(await self._fs.link(context.pid, ino, parent, name))

    @_request(InterruptOn.KILLED)
    async def unlink(self, parent: int, name: bytes, context: RequestContext) -> None:
        await self._fs.unlink(context.pid, parent, name)

    @_request(InterruptOn.KILLED)
    async def rmdir(self, parent: int, name: bytes, context: RequestContext) -> None:
        await self._fs.rmdir(context.pid, parent, name)

    @_request(InterruptOn.KILLED)
    async def rename(
        self, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int, context: RequestContext
    ) -> None:
        await self._fs.rename(context.pid, parent, name, new_parent, new_name, flags)

    @_request(InterruptOn.CTRL_C)
    async def open(self, ino: int, flags: int, context: RequestContext) -> FileInfo:
        opened = await self._fs.open(context.pid, ino, flags)
        self._opens += 1
        if opened.prefill_length and not opened.bypasses_pages:
            opened = await self._prefilled(ino, opened)
        return _file_info(opened)

    async def _prefilled(self, ino: int, opened: Opened) -> Opened:
        """A page that another opener is reading stays locked until we answer, so storing it would wait for ever."""
        opens = self._opens
        try:
            with contextlib.suppress(OSError):  # The program's own read will meet the error.
                data = await self._fs.read(opened.handle, 0, opened.prefill_length)
                if self._opens == opens:
                    pyfuse3.notify_store(ino, 0, data)
                    return opened._replace(keeps_pages=True)
        except BaseException:
            await self._fs.release(opened.handle)
            raise
        return opened

    @_request(InterruptOn.CTRL_C)
    async def create(
        self, parent: int, name: bytes, mode: int, flags: int, context: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        opened, attributes = await self._fs.create(context.pid, parent, name, mode, flags)
        self._opens += 1
        entry = _entry(attributes)
        return _file_info(opened), entry

    @_request(InterruptOn.KILLED)
    async def read(self, fh: int, offset: int, length: int) -> bytes:
        return await self._fs.read(fh, offset, length)

    @_request(InterruptOn.KILLED)
    async def write(self, fh: int, offset: int, data: bytes) -> int:
        await self._fs.write(fh, offset, data)
        return len(data)

    @_request(None)
    async def flush(self, fh: int) -> None:
        request, (ino, owner) = shim.current_request(), shim.current_close()
        try:
            with Request(self._interrupts, request, InterruptOn.CTRL_C):
                await self._fs.flush(fh)
        except Exception:
            with contextlib.suppress(OSError):
                await self._end_locks(request, fh, ino, owner)
            raise
        if self._lock_owners.knows(ino):
            await self._end_locks(request, fh, ino, owner)

    async def _end_locks(self, request: int, fh: int, ino: int, owner: int) -> None:
        with LateRequest(self._interrupts, request, InterruptOn.KILLED):
            await self._lock_owners.end_at_flush(ino, fh, owner)

    @_request(InterruptOn.CTRL_C)
    async def fsync(self, fh: int, only_data: bool) -> None:
        await self._fs.fsync(fh)

    @_request(None)
    async def release(self, fh: int) -> None:
        ino, _ = shim.current_close()
        if self._lock_owners.knows(ino):
            await self._lock_owners.end_at_release(ino, fh)
        await self._fs.release(fh)

    @_request(InterruptOn.CTRL_C)
    async def opendir(self, ino: int, context: RequestContext) -> int:
        opened = await self._fs.opendir(context.pid, ino)
        if not (opened.keeps_listing or self._notifier.drops_listing_at_open):
            with trio.CancelScope(shield=True):  # An interrupt would leave the handle open.
                await self._notifier.pages_changed(ino)
        shim.set_open_flags(False, opened.caches_listing, opened.keeps_listing)
        return opened.handle

    @_request(None)
    async def readdir(self, fh: int, offset: int, token: pyfuse3.ReaddirToken) -> None:
        def add(name: bytes, attributes: Attributes, next_offset: int) -> bool:
            return pyfuse3.readdir_reply(token, name, _entry(attributes), next_offset)

        with _UNINTERRUPTED if offset else Request(self._interrupts, shim.current_request(), InterruptOn.CTRL_C):
            await self._fs.readdir(fh, offset, add)

    @_request(InterruptOn.CTRL_C)
    async def fsyncdir(self, fh: int, only_data: bool) -> None:
        await self._fs.fsyncdir(fh)

    @_request(None)
    async def releasedir(self, fh: int) -> None:
        await self._fs.releasedir(fh)

    @_request(InterruptOn.CTRL_C)
    async def statfs(self, context: RequestContext) -> pyfuse3.StatvfsData:
        usage, data = await self._fs.statfs(), pyfuse3.StatvfsData()
        data.f_bsize = data.f_frsize = usage.block_size
        data.f_blocks, data.f_bfree, data.f_bavail = usage.blocks, usage.free_blocks, usage.available_blocks
        data.f_files, data.f_ffree, data.f_favail = usage.files, usage.free_files, usage.free_files
        data.f_namemax = paths.NAME_MAX
        return data


def _file_info(opened: Opened) -> FileInfo:
    """This must be its handler's last step, since the shim's flags go to whichever open is answered next."""
    if opened.skips_flush:
        shim.set_open_flags(True, False, False)
    return FileInfo(fh=opened.handle, direct_io=opened.bypasses_pages, keep_cache=opened.keeps_pages)


def _entry(attributes: Attributes) -> EntryAttributes:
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
        _,
    ) = attributes
    entry.st_atime_ns = attributes.mtime_ns
    entry.entry_timeout = attributes.valid_for
    entry.st_blksize = _BLOCK_SIZE
    return entry
