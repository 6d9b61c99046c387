"""Removing and moving names."""

import errno
import os
from dataclasses import dataclass

from sandboxmount.remote import (
    RENAME_EXCHANGE,
    RENAME_NOREPLACE,
    Abilities,
    Change,
    NoAnswer,
    Op,
    new_conflict_name,
    os_error,
)
from sandboxmount.vfs.calls.permissions import Permissions
from sandboxmount.vfs.calls.reading import Reading
from sandboxmount.vfs.locks import LockFiles
from sandboxmount.vfs.pending import Pending
from sandboxmount.vfs.saves import Reader, Removals
from sandboxmount.vfs.tree import Inode, Place


@dataclass(eq=False, repr=False)
class Names:
    """The kernel locks the directories involved, so no other call of ours alters the same names meanwhile."""

    _pending: Pending
    _reading: Reading
    _permissions: Permissions
    _locks: LockFiles
    _removals: Removals
    _abilities: Abilities

    async def unlink(self, reader: Reader, place: Place) -> None:
        self._permissions.require_writable_mount()
        async with self._pending.names.holding(place) as found:
            inode, is_waited = await self._check_removal(found, place, as_directory=False)
            async with self._reading.keeping_readable(inode, is_waited=is_waited):
                await self._pending.wait_for_paths(place.directory, frees_room=True)
                if inode.shown.is_file and inode.shown.links > 1:  # Its other names must get what was written.
                    self._pending.drafts.submit_below(inode)
                save = reader.save_by_unlink(place.path, inode, is_waited)
                if (save and save.is_unseen) or not self._pending.cancel_unsent_create(inode, place):
                    change = Change(Op.UNLINK, place.path, base=inode.remote_version, save=save)
                    try:
                        await self._pending.perform(change, inode, source=place, is_waited=is_waited)
                    except NoAnswer:
                        self._locks.release_later(inode)
                        raise
                    if save and save.is_unseen:
                        self._removals.note_removal(change, inode.file_id)
                reader.note_unlinked(place.path)

    async def rmdir(self, place: Place) -> None:
        self._removals.drop_below(place.path)
        self._permissions.require_writable_mount()
        async with self._pending.names.holding(place) as found:
            inode, is_waited = await self._check_removal(found, place, as_directory=True)
            await self._pending.wait_for_paths(place.directory, frees_room=True)
            change = Change(Op.RMDIR, place.path, base=inode.remote_version)
            await self._pending.perform(change, inode, source=place, is_waited=is_waited)

    async def rename(self, reader: Reader, source: Place, target: Place, flags: int) -> None:
        if flags not in (0, RENAME_NOREPLACE) and not (flags == RENAME_EXCHANGE and self._abilities.can_exchange):
            raise os_error(errno.EINVAL)
        self._permissions.require_writable_mount()
        async with self._pending.names.holding(source) as inode:
            if inode is None:
                raise os_error(errno.ENOENT)
            async with self._pending.names.holding(target) as displaced:
                if displaced and flags == RENAME_NOREPLACE:
                    raise os_error(errno.EEXIST)
                if displaced is not inode:
                    await self._rename(reader, inode, source, displaced, target, flags)

    async def _rename(
        self, reader: Reader, inode: Inode, source: Place, displaced: Inode | None, target: Place, flags: int
    ) -> None:
        is_exchange = flags == RENAME_EXCHANGE
        self._removals.note_filled(target.path)
        if inode.shown.is_directory:
            self._removals.drop_below(source.path)
        await self._check_rename(inode, source, displaced, target, is_exchange)
        removed = None if is_exchange else displaced
        is_waited = self._pending.should_wait_for_name_change(inode, displaced)
        if removed:
            await self._require_removable(removed, as_directory=inode.shown.is_directory, is_waited=is_waited)
        async with self._reading.keeping_readable(removed, is_waited=is_waited):
            lock, expects = self._locks.git.at(source.path), None
            if lock and lock.file.path == target.path and not flags:
                expects = await self._locks.git.expected(lock)
            await self._pending.wait_for_paths(source.directory, target.directory)
            save = reader.save_by_rename(source.path, target.path, displaced, flags)
            if lock:
                source = self._locks.git.submit(inode, source)
            self._pending.drafts.submit_below(inode)
            if displaced and (is_exchange or displaced.shown.links > 1):
                self._pending.drafts.submit_below(displaced)
            may_conflict = inode.shown.is_file and not (is_exchange or is_waited)
            conflict_name = lock.conflict_name if lock and expects else new_conflict_name(target.name)
            change = Change(
                Op.RENAME,
                source.path,
                destination=target.path,
                flags=flags,
                base=inode.remote_version,
                replaces=displaced.remote_version if displaced else None,
                conflict_name=conflict_name if may_conflict else None,
                save=save,
                expects=expects,
            )
            moved = inode.current_revision()
            reader.note_own_change(inode, moved)  # The new ctime is its own doing.
            await self._pending.perform(
                change, inode, source=source, target=target, displaced=displaced, is_waited=is_waited
            )
            reader.note_renamed(source.path, target.path, moved, flags, was_vacant=displaced is None)
            if inode.shown.is_directory or (displaced and displaced.shown.is_directory):
                reader.note_directory_renamed(source.path, target.path, flags)

    async def _check_rename(
        self, inode: Inode, source: Place, displaced: Inode | None, target: Place, is_exchange: bool
    ) -> None:
        if is_exchange and displaced is None:
            raise os_error(errno.ENOENT)
        if inode in target.directory.self_and_ancestors():
            raise os_error(errno.EINVAL)
        if displaced and displaced in source.directory.self_and_ancestors():
            raise os_error(errno.EINVAL if is_exchange else errno.ENOTEMPTY)
        if source.directory.shown.device != target.directory.shown.device:
            raise os_error(errno.EXDEV)
        await self._permissions.require_removal(source.directory, inode)
        await self._permissions.require(target.directory, os.W_OK | os.X_OK)
        if displaced:
            await self._permissions.require_removal(target.directory, displaced)
        for moved in (inode, displaced if is_exchange else None):
            if moved and moved.shown.is_directory and source.directory is not target.directory:
                await self._permissions.require(moved, os.W_OK)  # Its ".." changes.

    async def _check_removal(self, inode: Inode | None, place: Place, *, as_directory: bool) -> tuple[Inode, bool]:
        """The inode, and whether the call is to wait for the sandbox."""
        if inode is None:
            raise os_error(errno.ENOENT)
        await self._permissions.require_removal(place.directory, inode)
        is_waited = self._pending.should_wait_for_name_change(None, inode)
        await self._require_removable(inode, as_directory=as_directory, is_waited=is_waited)
        return inode, is_waited

    async def _require_removable(self, inode: Inode, *, as_directory: bool, is_waited: bool) -> None:
        if inode.shown.is_directory != as_directory:
            raise os_error(errno.ENOTDIR if as_directory else errno.EISDIR)
        await self._pending.names.successors.learn_links(inode)
        if _has_pending_children(inode):
            await self._pending.names.wait_for_unshown_in(inode)
        if _has_pending_children(inode):
            raise os_error(errno.ENOTEMPTY)
        # A call that waits hears this from the sandbox.
        if as_directory and not is_waited and (await self._pending.names.list_directory(inode)).names:
            raise os_error(errno.ENOTEMPTY)


def _has_pending_children(directory: Inode) -> bool:
    return any(child.has_pending and directory.decides_name(name) for name, child in (directory.children or {}).items())
