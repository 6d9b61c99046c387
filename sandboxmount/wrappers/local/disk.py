"""The filesystem inside local directories, which passes each request on to this machine's disk.

The system calls are made on the loop, because a thread would cost more than they do. Only `fsync` takes one.
The disk checks permissions, against the daemon's user. The kernel enforces `--read-only` and `noexec`.
"""

import errno
import os
from collections import defaultdict
from dataclasses import dataclass
from stat import S_IFIFO, S_IFMT, S_IFREG, S_IFSOCK, S_IMODE

import trio

from sandboxmount.remote import os_error
from sandboxmount.vfs.api import AddEntry, Attributes, LinkTarget, Lock, NewAttributes, Opened, OpenedDirectory
from sandboxmount.vfs.link_rule import is_placeholder
from sandboxmount.wrappers.local.inodes import LOCAL_BIT, Inode, Inodes, Place
from sandboxmount.wrappers.local.locks import DiskLocks

_VALID_SECONDS = 1.0  # Another mount of the same source shares the store.
# The kernel sees to the others. With O_APPEND, the disk would ignore the offset of a page written through mmap.
_PASSED_FLAGS = os.O_ACCMODE | os.O_TRUNC
_DOT_NAMES = (b".", b"..")


@dataclass(eq=False, slots=True)
class _Handle:
    inode: Inode
    descriptor: int
    names: list[bytes] | None = None  # A directory's. Offsets index them, so they stay good however it changes.


class Disk:
    """Each method is the one of `Filesystem`, for numbers that have `LOCAL_BIT`."""

    def __init__(self, inodes: Inodes) -> None:
        self._inodes = inodes
        self._handles: dict[int, _Handle] = {}
        self._locks = defaultdict[Inode, DiskLocks](DiskLocks)

    def path_of(self, ino: int) -> bytes:
        return self._inodes[ino].path

    def paths_of(self, ino: int) -> list[bytes]:
        return [self.path_of(ino)]

    async def lookup(self, caller: int, parent: int, name: bytes) -> Attributes:
        place = self._place(parent, name)
        with self._inodes.descriptor(place.directory) as directory:
            return self._entry(place, os.lstat(name, dir_fd=directory))

    def forget(self, ino: int, count: int) -> None:
        self._inodes.release(self._inodes[ino], count)

    async def getattr(self, caller: int, ino: int) -> Attributes:
        with self._inodes.descriptor(self._inodes[ino]) as file:
            return _attributes(ino, os.fstat(file))

    async def setattr(self, caller: int, ino: int, wanted: NewAttributes, handle: int | None) -> Attributes:
        with self._inodes.descriptor(self._inodes[ino]) as file:
            path = _path_to(file)
            if wanted.size is not None:
                os.truncate(path if handle is None else self._handles[handle].descriptor, wanted.size)
            if (wanted.uid, wanted.gid) != (None, None):
                os.chown(path, _given_or(wanted.uid, -1), _given_or(wanted.gid, -1))
            if wanted.mode is not None:
                os.chmod(path, S_IMODE(wanted.mode))
            if (wanted.atime_ns, wanted.mtime_ns) != (None, None):
                old = os.fstat(file)
                times = _given_or(wanted.atime_ns, old.st_atime_ns), _given_or(wanted.mtime_ns, old.st_mtime_ns)
                os.utime(path, ns=times)
            return _attributes(ino, os.fstat(file))

    async def access(self, caller: int, ino: int, mode: int) -> None:
        with self._inodes.descriptor(self._inodes[ino]) as file:
            if not os.access(_path_to(file), mode):
                raise os_error(errno.EACCES)

    async def readlink(self, caller: int, ino: int) -> LinkTarget:
        with self._inodes.descriptor(self._inodes[ino]) as link:
            target = os.readlink(b"", dir_fd=link)
        return LinkTarget(target, target)

    async def mknod(self, caller: int, parent: int, name: bytes, mode: int) -> Attributes:
        if S_IFMT(mode) not in (S_IFREG, S_IFIFO, S_IFSOCK):
            raise os_error(errno.EPERM)
        place = self._place(parent, name)
        with self._inodes.descriptor(place.directory) as directory:
            os.mknod(name, mode, dir_fd=directory)
            return self._entry(place, _undo_umask(directory, name, mode))

    async def mkdir(self, caller: int, parent: int, name: bytes, mode: int) -> Attributes:
        place = self._place(parent, name)
        with self._inodes.descriptor(place.directory) as directory:
            return self._entry(place, make_directory(directory, name, mode))

    async def symlink(self, caller: int, parent: int, name: bytes, target: bytes) -> Attributes:
        if is_placeholder(target):  # This is a copy of a blocked link, and would lose the true target.
            raise os_error(errno.EACCES)
        place = self._place(parent, name)
        with self._inodes.descriptor(place.directory) as directory:
            os.symlink(target, name, dir_fd=directory)
            return self._entry(place, os.lstat(name, dir_fd=directory))

    async def link(self, caller: int, ino: int, parent: int, name: bytes) -> Attributes:
        place = self._place(parent, name)
        with self._inodes.descriptor(self._inodes[ino]) as file, self._inodes.descriptor(place.directory) as directory:
            os.link(_path_to(file), name, dst_dir_fd=directory, follow_symlinks=True)
            return self._entry(place, os.fstat(file))

    async def unlink(self, caller: int, parent: int, name: bytes) -> None:
        self._inodes.remove(self._place(parent, name), is_directory=False)

    async def rmdir(self, caller: int, parent: int, name: bytes) -> None:
        self._inodes.remove(self._place(parent, name), is_directory=True)

    async def rename(self, caller: int, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int) -> None:
        self._inodes.rename(self._place(parent, name), self._place(new_parent, new_name), flags)

    async def open(self, caller: int, ino: int, flags: int) -> Opened:
        return Opened(self._open(self._inodes[ino], flags & _PASSED_FLAGS), bypasses_pages=False, keeps_pages=True)

    async def create(self, caller: int, parent: int, name: bytes, mode: int, flags: int) -> tuple[Opened, Attributes]:
        place = self._place(parent, name)
        with self._inodes.descriptor(place.directory) as directory:
            try:
                file = os.open(name, flags & _PASSED_FLAGS | os.O_CREAT | os.O_EXCL, mode, dir_fd=directory)
            except FileExistsError:
                if flags & os.O_EXCL:
                    raise
                # Something else made it after the kernel's lookup. ESTALE has the kernel look again, and open that.
                raise os_error(errno.ESTALE) from None
            try:
                attributes = self._entry(place, _undo_umask(directory, name, mode))
            except OSError:
                os.close(file)
                raise
        handle = self._new_handle(self._inodes[attributes.ino], file)
        return Opened(handle, bypasses_pages=False, keeps_pages=False), attributes

    async def read(self, handle: int, offset: int, length: int) -> bytes:
        return os.pread(self._handles[handle].descriptor, length, offset)

    async def write(self, handle: int, offset: int, data: bytes) -> None:
        written = 0
        while written < len(data):
            written += os.pwrite(self._handles[handle].descriptor, data[written:], offset + written)

    async def flush(self, handle: int) -> None:
        """Every write has reached the disk's cache already."""

    async def fsync(self, handle: int) -> None:
        await trio.to_thread.run_sync(os.fsync, self._handles[handle].descriptor)

    async def release(self, handle: int) -> None:
        closed = self._handles.pop(handle)
        closed.inode.open_descriptors.remove(closed.descriptor)
        if not closed.inode.open_descriptors:
            self._locks.pop(closed.inode, None)
        self._inodes.release(closed.inode)
        os.close(closed.descriptor)

    async def find_lock(self, handle: int, wanted: Lock) -> Lock | None:
        opened = self._handles[handle]
        return self._locks[opened.inode].find(opened.descriptor, wanted)

    async def set_lock(self, handle: int, lock: Lock, wait: bool) -> None:
        opened = self._handles[handle]
        await self._locks[opened.inode].set(opened.descriptor, lock, wait)

    async def opendir(self, caller: int, ino: int) -> OpenedDirectory:
        return OpenedDirectory(self._open(self._inodes[ino], os.O_RDONLY | os.O_DIRECTORY))

    async def readdir(self, handle: int, offset: int, add: AddEntry) -> None:
        opened = self._handles[handle]
        if offset == 0 or opened.names is None:
            opened.names = [*_DOT_NAMES, *map(os.fsencode, os.listdir(opened.descriptor))]
        for index in range(offset, len(opened.names)):
            name = opened.names[index]
            if name in _DOT_NAMES:
                inode = opened.inode.places[0].directory if name == b".." and opened.inode.places else opened.inode
                # Of these two, the kernel uses only the number and the type.
                if not add(name, _attributes(inode.ino, os.fstat(opened.descriptor)), index + 1):
                    return
                continue
            try:
                attributes = self._entry(Place(opened.inode, name), os.lstat(name, dir_fd=opened.descriptor))
            except FileNotFoundError:
                continue
            if not add(name, attributes, index + 1):
                self.forget(attributes.ino, 1)
                return

    fsyncdir = fsync
    releasedir = release

    def _place(self, parent: int, name: bytes) -> Place:
        if name in _DOT_NAMES:  # Only an export over NFS asks for these, and ".." could lead out of the store.
            raise os_error(errno.ESTALE)
        return Place(self._inodes[parent], name)

    def _entry(self, place: Place, stat: os.stat_result) -> Attributes:
        """This counts a reference for the kernel."""
        inode = self._inodes.observe(place, stat)
        self._inodes.retain(inode)
        return _attributes(inode.ino, stat)

    def _open(self, inode: Inode, flags: int) -> int:
        with self._inodes.descriptor(inode) as file:
            return self._new_handle(inode, os.open(_path_to(file), flags))

    def _new_handle(self, inode: Inode, descriptor: int) -> int:
        self._inodes.retain(inode)
        inode.open_descriptors.append(descriptor)
        self._handles[LOCAL_BIT | descriptor] = _Handle(inode, descriptor)
        return LOCAL_BIT | descriptor


def make_directory(directory: int, name: bytes, mode: int) -> os.stat_result:
    os.mkdir(name, mode, dir_fd=directory)
    return _undo_umask(directory, name, mode)


def _undo_umask(directory: int, name: bytes, mode: int) -> os.stat_result:
    """The stat of a new file. `mode` has had its maker's umask applied, and the daemon's must not count as well."""
    stat = os.lstat(name, dir_fd=directory)
    if not (masked := mode & 0o777 & ~stat.st_mode):
        return stat
    file = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=directory)
    try:
        os.chmod(_path_to(file), S_IMODE(stat.st_mode) | masked)
        return os.fstat(file)
    finally:
        os.close(file)


def _path_to(descriptor: int) -> str:
    """For calls that refuse an O_PATH descriptor. It leads to the file itself, even a symlink or a removed one."""
    return f"/proc/self/fd/{descriptor}"


def _given_or(value: int | None, default: int) -> int:
    return default if value is None else value


def _attributes(ino: int, stat: os.stat_result) -> Attributes:
    owner, times = (stat.st_uid, stat.st_gid), (stat.st_mtime_ns, stat.st_ctime_ns)
    return Attributes(ino, stat.st_mode, stat.st_nlink, *owner, stat.st_size, stat.st_blocks, *times, _VALID_SECONDS)
