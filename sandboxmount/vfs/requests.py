"""The kernel's requests, as `api` has them."""

import errno
import itertools
import os

import trio

from sandboxmount.remote import Usage, Version, os_error
from sandboxmount.vfs import calls
from sandboxmount.vfs.api import (
    NO_CALLER,
    AddEntry,
    Attributes,
    Filesystem,
    KeptMiss,
    KernelListener,
    LinkTarget,
    Lock,
    NewAttributes,
    Opened,
    OpenedDirectory,
)
from sandboxmount.vfs.cache import SMALL_FILE
from sandboxmount.vfs.parts import Parts
from sandboxmount.vfs.tree import FileHandle, Inode, Place, SystemCalls

_MOST_PREFILLED = 128 << 10


class Requests(Filesystem):
    """Turns the kernel's numbers into inodes and handles, counts its references, and hands each request to `calls`.

    A request that a program made counts as use, and keeps the sandbox awake. A release or a statfs does not.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._system_calls = SystemCalls()
        self._handle_numbers = itertools.count(1)
        self._file_handles: dict[int, FileHandle] = {}
        self._releasing: set[FileHandle] = set()
        self._directory_handles: dict[int, calls.DirectoryHandle] = {}
        self._last_failure_reported = 0
        parts.store.gone.in_use = self._versions_in_use

    def note_use(self) -> None:
        self._parts.remote.connection.note_use()

    def subscribe(self, listener: KernelListener | None) -> None:
        self._parts.tree.kernel.listener = listener

    def path_of(self, ino: int) -> bytes:
        return self._parts.tree.path_from_root(self._parts.tree.get(ino).path)

    def paths_of(self, ino: int) -> list[bytes]:
        inode = self._parts.tree.get(ino)
        others = (*(inode.other_names or ()), *(inode.lost_names or ()))
        return [self._parts.tree.path_from_root(each.path) for each in (inode, *others)]

    async def lookup(self, caller: int, parent: int, name: bytes) -> Attributes:
        began, place = trio.current_time(), self._place(parent, name)
        if (inode := await self._parts.lookup.lookup(place)) is None:
            valid_for = self._parts.leases.for_miss(place)
            raise KeptMiss(parent, name, valid_for) if valid_for else os_error(errno.ENOENT)
        if inode.shown.is_directory:
            with self._parts.tree.holding(inode):
                await self._parts.kept_names.hold_repeated_call(inode)
                return self._retained(inode)
        is_fresh = inode.shown.size > SMALL_FILE and self._system_calls.note_lookup(caller, inode, began)
        return self._retained(inode)._replace(valid_for=0) if is_fresh else self._retained(inode)

    def forget(self, ino: int, count: int) -> None:
        self._parts.tree.release(ino, count)

    async def getattr(self, caller: int, ino: int) -> Attributes:
        inode = self._inode(ino)
        if inode.handles and self._parts.reading.is_following_appends(caller, inode):
            return self._parts.attributes_of(inode)
        with self._system_calls.attempt(caller, inode, is_stat=True):
            await self._parts.lookup.refresh(inode)
        if inode.handles:
            with self._parts.tree.holding(inode):
                await self._parts.reading.renew_open_file(inode)
        return self._parts.attributes_of(inode)

    async def setattr(self, caller: int, ino: int, wanted: NewAttributes, handle: int | None) -> Attributes:
        inode = self._inode(ino)
        with self._system_calls.attempt(caller, inode):
            await self._parts.attribute_writer.set(
                caller, inode, wanted, None if handle is None else self._file(handle)
            )
        return self._parts.attributes_of(inode)

    async def access(self, caller: int, ino: int, mode: int) -> None:
        inode = self._inode(ino)
        with self._system_calls.attempt(caller, inode):
            await self._parts.lookup.require_access(inode, mode)

    async def readlink(self, caller: int, ino: int) -> LinkTarget:
        return await self._parts.symlinks.readlink(self._inode(ino))

    async def mknod(self, caller: int, parent: int, name: bytes, mode: int) -> Attributes:
        return self._retained(await self._parts.creating.mknod(self._place(parent, name), mode))

    async def mkdir(self, caller: int, parent: int, name: bytes, mode: int) -> Attributes:
        return self._retained(await self._parts.creating.mkdir(self._place(parent, name), mode))

    async def symlink(self, caller: int, parent: int, name: bytes, target: bytes) -> Attributes:
        return self._retained(await self._parts.creating.symlink(self._place(parent, name), target))

    async def link(self, caller: int, ino: int, parent: int, name: bytes) -> Attributes:
        inode, place = self._inode(ino), self._place(parent, name)
        old_path = inode.path
        linked = await self._parts.creating.link(inode, place)
        self._parts.readers.removals.note_filled(place.path)
        self._parts.readers.of(caller).note_linked(inode, old_path, place.path)
        return self._retained(linked)

    async def unlink(self, caller: int, parent: int, name: bytes) -> None:
        await self._parts.names.unlink(self._parts.readers.of(caller), self._place(parent, name))

    async def rmdir(self, caller: int, parent: int, name: bytes) -> None:
        await self._parts.names.rmdir(self._place(parent, name))

    async def rename(self, caller: int, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int) -> None:
        source, target = self._place(parent, name), self._place(new_parent, new_name)
        await self._parts.names.rename(self._parts.readers.of(caller), source, target, flags)

    async def open(self, caller: int, ino: int, flags: int) -> Opened:
        inode = self._inode(ino)
        is_just_seen = inode.shown.size > SMALL_FILE and self._system_calls.take_fresh_lookup(caller, inode)
        with self._system_calls.attempt(caller, inode):
            return self._opened(caller, await self._parts.files.open(inode, flags, is_just_seen))

    async def create(self, caller: int, parent: int, name: bytes, mode: int, flags: int) -> tuple[Opened, Attributes]:
        handle = await self._parts.creating.create(self._place(parent, name), mode, flags, self._parts.files.open)
        return self._opened(caller, handle), self._retained(handle.inode)

    async def read(self, handle: int, offset: int, length: int) -> bytes:
        data = await self._parts.reading.read(file := self._file(handle), offset, length)
        self._parts.readers.on_read(file, offset, data)
        return data

    async def write(self, handle: int, offset: int, data: bytes) -> None:
        before = (file := self._file(handle)).inode.current_revision()
        await self._parts.pending.writes.write(file, offset, data)
        self._parts.readers.on_write(file, offset, data, before)

    async def flush(self, handle: int) -> None:
        await self._parts.files.flush(self._file(handle), self._parts.readers.is_close_checked)

    async def fsync(self, handle: int) -> None:
        await self._parts.files.fsync(self._file(handle))

    async def release(self, handle: int) -> None:
        self._parts.readers.on_release(file := self._file_handles.pop(handle))
        self._releasing.add(file)
        try:
            await self._parts.pending.writes.release(file)
        finally:
            self._parts.reading.release(file)
            self._releasing.remove(file)
            if not (file.inode.handles or file.inode.has_pending):
                self._parts.store.open_files.remove(file.inode.remote_version)

    async def find_lock(self, handle: int, wanted: Lock) -> Lock | None:
        return await self._parts.locks.find(self._file(handle), wanted)

    async def set_lock(self, handle: int, lock: Lock, wait: bool) -> None:
        await self._parts.locks.set(self._file(handle), lock, wait)

    async def opendir(self, caller: int, ino: int) -> OpenedDirectory:
        opened = await self._parts.directories.open(self._inode(ino))
        number = next(self._handle_numbers)
        self._directory_handles[number] = opened
        # What a wrapper lists for itself never reaches the kernel.
        return (
            OpenedDirectory(number) if caller == NO_CALLER else self._parts.leases.open_directory(opened.inode, number)
        )

    async def readdir(self, handle: int, offset: int, add: AddEntry) -> None:
        def add_inode(name: bytes, inode: Inode, next_offset: int) -> bool:
            if not add(name, self._parts.attributes_of(inode, with_name=True), next_offset):
                self._parts.tree.free_if_unused(inode)
                return False
            if name not in (b".", b".."):
                self._parts.tree.retain(inode)
                added.append(name)
            return True

        opened, added = self._directory(handle), list[bytes]()
        if self._parts.leases.has_changed_since_open(opened.inode, handle):
            opened.stat_at_open = None  # The kernel may have answered a first pass, and then this is a rewind.
        await self._parts.directories.read(opened, offset, add_inode)
        self._parts.leases.note_listed(opened.inode, handle, added)

    async def fsyncdir(self, handle: int) -> None:
        """`sync MOUNTPOINT` asks this of the root. There it also reports failures since it was last asked."""
        directory = self._directory(handle).inode
        is_all_well = await self._parts.pending.writes.fsync_below(directory)
        if directory is self._parts.tree.root:
            latest = self._parts.outbox.summary().last_unreported_failure
            is_all_well, self._last_failure_reported = latest == self._last_failure_reported, latest
        if not is_all_well:
            raise os_error(errno.EIO)

    async def releasedir(self, handle: int) -> None:
        self._parts.leases.close_directory(self._directory_handles.pop(handle).inode, handle)

    async def statfs(self) -> Usage:
        return await self._parts.cache.disk_usage.usage()

    def _versions_in_use(self) -> list[Version]:
        opened = (handle.inode for handle in (*self._file_handles.values(), *self._releasing))
        return [inode.remote_version for inode in (*opened, *(inode for inode, _ in self._parts.pending.files.items()))]

    def _inode(self, ino: int) -> Inode:
        self.note_use()
        return self._parts.tree.get(ino)

    def _place(self, parent: int, name: bytes) -> Place:
        return Place(self._inode(parent), name)

    def _file(self, handle: int) -> FileHandle:
        self.note_use()
        return self._file_handles[handle]

    def _directory(self, handle: int) -> calls.DirectoryHandle:
        self.note_use()
        return self._directory_handles[handle]

    def _retained(self, inode: Inode) -> Attributes:
        self._parts.tree.retain(inode)
        return self._parts.attributes_of(inode, with_name=True)

    def _opened(self, caller: int, handle: FileHandle) -> Opened:
        handle.opener = caller
        is_first = not self._parts.tree.kernel.was_opened(handle.inode)
        may_keep_pages = self._parts.tree.kernel.note_open(handle)
        self._parts.pending.names.successors.note_open(handle)
        awaits_read = self._parts.readers.on_open(reader := self._parts.readers.of(caller), handle)
        number = next(self._handle_numbers)
        self._file_handles[number] = handle
        self._parts.store.open_files.add(handle.inode.remote_version)
        if handle.is_for_exec:
            reader.takes_no_record_locks = False  # It is about to be another program.
        skips_flush = reader.takes_no_record_locks and not (handle.is_writer or handle.flags & os.O_CREAT)
        size = handle.inode.shown.size  # The open has fetched all of so small a file.
        prefill_length = size if is_first and skips_flush and not awaits_read and size <= _MOST_PREFILLED else 0
        return Opened(number, handle.bypasses_pages, may_keep_pages and not awaits_read, skips_flush, prefill_length)
