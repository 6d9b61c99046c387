"""A tree of inodes, with Linux's rules and errnos. Paths are absolute bytes, and no final symlink is followed."""

import contextlib
import errno
import itertools
from dataclasses import dataclass, field
from stat import S_IFDIR, S_IFLNK, S_IFREG, S_IMODE, S_ISDIR, S_ISLNK, S_ISREG, S_ISVTX

import trio

from sandboxmount.kit import EventKind
from sandboxmount.remote import Stat, os_error, paths

READ, WRITE, SEARCH = 4, 2, 1

_TICK_NS = 10**6
_MOST_SYMLINKS = 40


@dataclass(eq=False)
class Inode:
    number: int
    device: int
    mode: int
    uid: int
    gid: int
    atime_ns: int
    mtime_ns: int
    ctime_ns: int
    birth_ns: int
    names: int = 0
    is_mapped: bool = False  # A program can change `data` without moving the times.
    data: bytes = b""  # A file's contents, or a symlink's target.
    entries: dict[bytes, "Inode"] = field(default_factory=dict)

    @property
    def is_directory(self):
        return S_ISDIR(self.mode)

    def stat(self):
        size, links = len(self.data), self.names
        if self.is_directory:
            size, links = 4096, 2 + sum(child.is_directory for child in self.entries.values())
        target = self.data if S_ISLNK(self.mode) else None
        identity = (self.uid, self.gid, links, self.device, self.number)
        return Stat(
            self.mode, size, self.mtime_ns, self.ctime_ns, *identity, -(-size // 4096) * 8, self.birth_ns, target
        )


class Disk:
    """`announce` gets the kind and path of each change. New files belong to `user`."""

    def __init__(self, user, announce, reuse_inodes, epoch_ns):
        self.user = user
        self._announce = announce
        self._reuse_inodes = reuse_inodes
        self._checks_rights = False
        self._numbers, self._free_numbers = itertools.count(2), set()
        self._epoch_ns = self._time_ns = epoch_ns
        self._root = self._new_inode(S_IFDIR | 0o755, device=1)

    @contextlib.contextmanager
    def as_user(self):
        """Within the block, calls have only `user`'s rights. Outside it they have root's."""
        before, self._checks_rights = self._checks_rights, self.user.uid != 0
        try:
            yield
        finally:
            self._checks_rights = before

    def resolve(self, path):
        """The path with every symlink followed. Only its last name may be missing."""
        resolved, names, hops = b"/", path.split(b"/"), 0
        while names:
            name = names.pop(0)
            if name == b"..":
                resolved = paths.parent(resolved) or b"/"
            elif name not in (b"", b"."):
                inode = self._child(self._at(resolved), name)
                if inode is None or not S_ISLNK(inode.mode):
                    resolved = paths.join(resolved, name)
                elif (hops := hops + 1) > _MOST_SYMLINKS:
                    raise os_error(errno.ELOOP)
                else:
                    names[:0] = inode.data.split(b"/")
                    resolved = b"/" if inode.data.startswith(b"/") else resolved
        return resolved

    def find(self, path):
        """The inode, or None if it or a directory above it is missing."""
        try:
            return self.get(path)
        except FileNotFoundError:
            return None

    def get(self, path):
        if path == b"/":
            return self._root
        return self._child(*self._place(path)) or _fail(errno.ENOENT)

    def regular(self, path):
        inode = self.get(path)
        if not S_ISREG(inode.mode):
            _fail(errno.EISDIR if inode.is_directory else errno.ELOOP if S_ISLNK(inode.mode) else errno.EINVAL)
        return inode

    def read(self, path):
        return self._require(self.regular(path), READ).data

    def listdir(self, path):
        inode = self.get(path)
        return list(self._require(inode, READ).entries) if inode.is_directory else _fail(errno.ENOTDIR)

    def make(self, path, mode, data=b"", device=None):
        """Make any kind of file. A directory with a `device` of its own is a mount point."""
        directory, name = self._free_place(path)
        self._attach(directory, name, self._new_inode(mode, device or directory.device, data))
        self._tell(EventKind.CREATED, path)

    def symlink(self, target, path):
        self.make(path, S_IFLNK | 0o777, target)

    def create(self, path, data, mode=0o644):
        self.make(path, S_IFREG | mode, data)
        if data:
            self._tell(EventKind.MODIFIED, path)

    def write(self, path, data):
        """Replace the contents in place. As in a real sandbox, a file's owner needs no write permission."""
        inode = self.regular(path)
        if inode.uid != self.user.uid:
            self._require(inode, WRITE)
        inode.data = bytes(data)
        inode.mtime_ns = inode.ctime_ns = self.now()
        self._tell(EventKind.MODIFIED, path)

    def link(self, source, destination):
        inode = self.get(source)
        directory, name = self._free_place(destination)
        if inode.is_directory or inode.device != directory.device:
            _fail(errno.EPERM if inode.is_directory else errno.EXDEV)
        self._attach(directory, name, inode)
        self._tell(EventKind.CREATED, destination)

    def remove(self, path, is_directory):
        inode, (directory, name) = self.get(path), self._place(path)
        self._require_removable(directory, inode)
        _require_replaceable(inode, is_directory)
        self._release(self._detach(directory, name))
        self._tell(EventKind.REMOVED, path)

    def rename(self, source, destination, exchange=False):
        (old_directory, old_name), (new_directory, new_name) = self._place(source), self._place(destination)
        if old_directory.device != new_directory.device:
            _fail(errno.EXDEV)
        moved, replaced = self.get(source), self.get(destination) if exchange else self.find(destination)
        if moved is replaced:
            return
        source, destination = self._real_name(source), self._real_name(destination)
        if paths.within(destination, source) or (exchange and paths.within(source, destination)):
            _fail(errno.EINVAL)
        self._require_removable(old_directory, moved)
        self._require(new_directory, WRITE)
        if replaced:
            self._require_removable(new_directory, replaced)
            if not exchange:
                _require_replaceable(replaced, moved.is_directory)
            self._detach(new_directory, new_name)
        self._attach(new_directory, new_name, self._detach(old_directory, old_name))
        if exchange:
            self._attach(old_directory, old_name, replaced)
        elif replaced:
            self._release(replaced)
        self._announce(EventKind.RENAMED, source)
        self._announce(EventKind.CREATED, destination)

    def set(self, path, **attributes):
        """Set those of mode, uid, gid, atime_ns and mtime_ns that are given and not None."""
        inode = self.get(path)
        given = {name: value for name, value in attributes.items() if value is not None}
        if not given:
            return
        if "mode" in given:
            if S_ISLNK(inode.mode):
                _fail(errno.ENOTSUP)
            given["mode"] = inode.mode - S_IMODE(inode.mode) + S_IMODE(given["mode"])
        is_ours = inode.uid == self.user.uid == given.get("uid", inode.uid)
        keeps_our_group = given.get("gid", inode.gid) in (inode.gid, self.user.gid, *self.user.groups)
        if self._checks_rights and not (is_ours and keeps_our_group):
            _fail(errno.EPERM)
        vars(inode).update(given, ctime_ns=self.now())
        self._tell(EventKind.MODIFIED, path)

    def now(self):
        """Follows trio's clock, but never gives the same time twice."""
        elapsed = trio.current_time() if trio.lowlevel.in_trio_run() else 0
        self._time_ns = max(self._time_ns + _TICK_NS, self._epoch_ns + int(elapsed * 1000) * _TICK_NS)
        return self._time_ns

    def _new_inode(self, mode, device, data=b""):
        number = min(self._free_numbers) if self._free_numbers else next(self._numbers)
        self._free_numbers.discard(number)
        return Inode(number, device, mode, self.user.uid, self.user.gid, *[self.now()] * 4, data=bytes(data))

    def _release(self, inode):
        if self._reuse_inodes and not inode.names:
            self._free_numbers.add(inode.number)

    def _attach(self, directory, name, inode):
        directory.entries[name] = inode
        inode.names += 1
        inode.ctime_ns = directory.mtime_ns = directory.ctime_ns = self.now()

    def _detach(self, directory, name):
        inode = directory.entries.pop(name)
        inode.names -= 1
        inode.ctime_ns = directory.mtime_ns = directory.ctime_ns = self.now()
        return inode

    def _at(self, resolved):
        inode = self._root
        for name in filter(None, resolved.split(b"/")):
            inode = inode.entries.get(name) or _fail(errno.ENOENT)
        return inode

    def _child(self, directory, name):
        if not directory.is_directory:
            _fail(errno.ENOTDIR)
        if len(name) > paths.NAME_MAX:
            _fail(errno.ENAMETOOLONG)
        return self._require(directory, SEARCH).entries.get(name)

    def _place(self, path):
        parent, name = paths.split(path)
        return self._at(self.resolve(parent)), name

    def _free_place(self, path):
        directory, name = self._place(path)
        if not name or self._child(directory, name):
            _fail(errno.EEXIST)
        return self._require(directory, WRITE), name

    def _real_name(self, path):
        parent, name = paths.split(path)
        return paths.join(self.resolve(parent), name)

    def _tell(self, kind, path):
        self._announce(kind, self._real_name(path))

    def _require(self, inode, right):
        shift = 6 if inode.uid == self.user.uid else 3 if inode.gid in (self.user.gid, *self.user.groups) else 0
        if self._checks_rights and not inode.mode >> shift & right:
            _fail(errno.EACCES)
        return inode

    def _require_removable(self, directory, inode):
        self._require(directory, WRITE)
        if self._checks_rights and directory.mode & S_ISVTX and self.user.uid not in (directory.uid, inode.uid):
            _fail(errno.EPERM)


def _require_replaceable(inode, by_directory):
    if inode.is_directory != by_directory:
        _fail(errno.ENOTDIR if by_directory else errno.EISDIR)
    if inode.entries:
        _fail(errno.ENOTEMPTY)


def _fail(code):
    raise os_error(code)
