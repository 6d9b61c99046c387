"""Making files, directories and links."""

import errno
import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from stat import S_IFDIR, S_IFIFO, S_IFLNK, S_IFMT, S_IFREG, S_IFSOCK, S_ISGID

from sandboxmount.remote import Change, NoAnswer, Op, os_error
from sandboxmount.vfs import link_rule
from sandboxmount.vfs.calls.kept_names import KeptNames
from sandboxmount.vfs.calls.lookup import Lookup
from sandboxmount.vfs.calls.other_links import drop_lost_names
from sandboxmount.vfs.calls.permissions import Permissions
from sandboxmount.vfs.locks import LOCK_SUFFIX, LockFiles, is_lock
from sandboxmount.vfs.pending import Pending, Subjects
from sandboxmount.vfs.staleness import Staleness
from sandboxmount.vfs.tree import FileHandle, Inode, Place, Tree, number_to_check


@dataclass(eq=False, repr=False)
class Creating:
    """The kernel locks the directory, so no other call of ours gives or takes the same name meanwhile."""

    _tree: Tree
    _pending: Pending
    _staleness: Staleness
    _lookup: Lookup
    _kept_names: KeptNames
    _permissions: Permissions
    _locks: LockFiles

    async def create(
        self, place: Place, mode: int, flags: int, open_existing: Callable[[Inode, int], Awaitable[FileHandle]]
    ) -> FileHandle:
        is_exclusive = bool(flags & os.O_EXCL)
        may_be_granted = is_exclusive and not flags & os.O_APPEND
        granted = await self._locks.git.grant(place.path) if may_be_granted else None
        if existing := await self._occupant(place):  # The sandbox made it after the kernel's lookup.
            with self._tree.holding(existing):
                if is_exclusive:
                    raise os_error(errno.EEXIST)
                return await open_existing(existing, flags)
        with self._new_inode(place.directory, S_IFREG | mode & 0o7777) as inode:
            handle = FileHandle(inode, flags, inode.remote_version)
            self._locks.git.remake_pruned(place.directory)
            self._pending.writes.create_file(
                inode, place, is_exclusive=is_exclusive, is_append=handle.is_appender, lock=granted
            )
            if is_exclusive and is_lock(place.path) and not granted:
                try:
                    await self._locks.take(inode)
                except NoAnswer:
                    # This may be the call that has found the link down.
                    if not (may_be_granted and await self._locks.git.grant(place.path)):
                        raise
                    return await self.create(place, mode, flags, open_existing)
                await self._show_guarded(inode, place)
                handle.base_version = inode.remote_version
            else:
                self._pending.files.unflushed.add(handle)
            self._tree.open(handle)
            if is_exclusive:
                self._locks.note_exclusive(handle)
        return handle

    async def mkdir(self, place: Place, mode: int) -> Inode:
        return await self._make(Op.MKDIR, place, S_IFDIR | mode & 0o1777)

    async def symlink(self, place: Place, target: bytes) -> Inode:
        if link_rule.is_placeholder(target):  # This is a copy of a blocked link, and would lose the true target.
            raise os_error(errno.EACCES)
        return await self._make(Op.SYMLINK, place, S_IFLNK | 0o777, target)

    async def mknod(self, place: Place, mode: int) -> Inode:
        if S_IFMT(mode) == S_IFREG:
            await self._require_vacant(place)
            with self._new_inode(place.directory, mode) as inode:
                self._locks.git.remake_pruned(place.directory)
                self._pending.writes.create_file(inode, place, is_exclusive=True, is_append=False)
                await self._pending.writes.flush_unopened(inode, must_be_new=True)
            return inode
        if S_IFMT(mode) not in (S_IFIFO, S_IFSOCK):
            raise os_error(errno.EPERM)
        if not self._tree.abilities.can_make_nodes:
            raise os_error(errno.ENOTSUP)
        return await self._make(Op.MKNOD, place, mode)

    async def link(self, inode: Inode, place: Place) -> Inode:
        """This always waits: programs use it as a lock, and fall back on a rename if it is refused."""
        await self._require_vacant(place)
        if inode.shown.is_directory:
            raise os_error(errno.EPERM)
        await drop_lost_names(self._tree, self._pending.names, inode)
        await self._pending.wait_for_paths(place.directory, inode)
        self._pending.drafts.submit_below(inode)
        shares_inode = inode.shown.may_have_several_names
        change = Change(
            Op.LINK,
            inode.path,
            destination=place.path,
            base=inode.remote_version,
            linked_inode=number_to_check(inode),
        )
        subjects = Subjects(inode, target=place if shares_inode else None)
        await self._locks.link(inode, self._pending.changes.submit(change, subjects, None, is_waited=True))
        if not shares_inode:
            place.directory.show_change(self._tree.times.now_ns(), modified=True)
        if linked := await self._lookup.lookup(place):
            return linked
        raise os_error(errno.ENOENT)

    async def _show_guarded(self, lock: Inode, place: Place) -> None:
        """The lock's last holder may have changed that file an instant ago. If this fails, the lock is given up."""
        guarded = Place(place.directory, place.name.removesuffix(LOCK_SUFFIX))
        if guarded == place or not guarded.name:  # Its name does not tell.
            return
        self._staleness.entry_changed(guarded.path)
        try:
            await self._kept_names.require_current(guarded)
        except BaseException:
            self._locks.release_later(lock)
            raise

    async def _make(self, op: Op, place: Place, mode: int, target: bytes | None = None) -> Inode:
        await self._require_vacant(place)
        with self._new_inode(place.directory, mode, target) as inode:
            sent_mode = {Op.MKDIR: mode & 0o7777, Op.MKNOD: mode}.get(op)
            self._locks.git.remake_pruned(place.directory)
            change = Change(op, place.path, target=target, base=inode.remote_version, mode=sent_mode)
            await self._pending.perform(change, inode, target=place)
        return inode

    def _new_inode(self, directory: Inode, mode: int, target: bytes | None = None) -> AbstractContextManager[Inode]:
        mode |= directory.shown.mode & S_ISGID if S_IFMT(mode) == S_IFDIR else 0
        return self._tree.creating(directory, mode, self._permissions.owner_of_new_entry(directory.shown), target)

    async def _occupant(self, place: Place) -> Inode | None:
        """What has the name. If nothing does, a change that gives it may be submitted at once."""
        self._permissions.require_writable_mount()
        inode = await self._pending.names.find(place)
        if inode is None:
            await self._permissions.require(place.directory, os.W_OK | os.X_OK)
            await self._pending.wait_for_paths(place.directory)
        return inode

    async def _require_vacant(self, place: Place) -> None:
        if inode := await self._occupant(place):
            self._tree.free_if_unused(inode)
            raise os_error(errno.EEXIST)
