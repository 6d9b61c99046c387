"""Giving a file's attributes to the kernel, and setting its size, mode, owner and times."""

import errno
import math
import os
import time

from sandboxmount.remote import Stat, os_error
from sandboxmount.vfs.api import Attributes, NewAttributes
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.calls.lookup import Lookup
from sandboxmount.vfs.calls.permissions import Permissions
from sandboxmount.vfs.calls.symlinks import Symlinks
from sandboxmount.vfs.leases import Leases
from sandboxmount.vfs.pending import Pending
from sandboxmount.vfs.saves import Readers
from sandboxmount.vfs.tree import FileHandle, Inode, Kernel, NameState, ShownTimes

_NOW_NS = 10**9  # How long a request may take to reach us.
_TICK_NS = 10**7  # How far the kernel's clock for files may lag.


class AttributeReader:
    def __init__(
        self, kernel: Kernel, cache: Cache, leases: Leases, symlinks: Symlinks, permissions: Permissions
    ) -> None:
        self._kernel = kernel
        self._leases = leases
        self._freshness = cache.freshness
        self._symlinks = symlinks
        self._permissions = permissions

    def for_kernel(self, inode: Inode, *, with_name: bool = False) -> Attributes:
        """This also notes that the kernel may keep them, so that it is told when they change."""
        stat = inode.shown
        target = None if stat.target is None else self._symlinks.likely_target(inode, stat.target)
        size = len(target.shown) if target else stat.size
        links = max(stat.links, 1) if inode.name_state is NameState.LINKED else 0 if stat.is_directory else stat.links
        blocks = -(-size // 512) if stat.blocks is None or inode.has_pending else stat.blocks
        uid, gid = self._permissions.shown_uid(stat), self._permissions.shown_gid(stat)
        expires = math.inf if inode.has_pending else inode.expires
        valid_for = self._leases.for_inode(inode) or self._freshness.kernel_timeout(expires)
        self._kernel.note_attributes(inode, size, valid_for, with_name=with_name)
        times = stat.mtime_ns, stat.ctime_ns or stat.mtime_ns
        return Attributes(inode.ino, stat.mode, links, uid, gid, size, blocks, *times, valid_for, target)


class AttributeWriter:
    def __init__(
        self, pending: Pending, lookup: Lookup, readers: Readers, permissions: Permissions, *, times: ShownTimes
    ) -> None:
        self._times = times
        self._pending = pending
        self._readers = readers
        self._lookup = lookup
        self._permissions = permissions

    async def set(self, caller: int, inode: Inode, wanted: NewAttributes, handle: FileHandle | None) -> None:
        self._permissions.require_writable_mount()
        is_touch = self._is_now(wanted.mtime_ns, inode.shown)
        if wanted.size is not None:
            await self._truncate(caller, inode, wanted.size, handle)
        if wanted != NewAttributes(size=wanted.size):
            await self._lookup.refresh_for_change(inode)
            if is_touch and wanted.atime_ns == wanted.mtime_ns and not self._permissions.owns(inode.shown):
                await self._permissions.require(inode, os.W_OK)
            await self._pending.wait_to_submit(inode)
            if values := self._checked_values(inode.shown, wanted, is_touch):
                self._readers.of(caller).note_own_change(inode, inode.current_revision())
                await self._pending.set_attributes(inode, values)

    async def _truncate(self, caller: int, inode: Inode, size: int, handle: FileHandle | None) -> None:
        if handle:
            await self._pending.wait_to_submit(inode)
            before = inode.current_revision()
            self._pending.drafts.truncate(inode, handle.base_version, size)
            self._readers.on_truncate(handle, before)
            if size > 0:
                self._pending.files.unflushed.add(handle)
            return
        await self._lookup.require_regular_file(inode, os.W_OK, if_special=errno.EINVAL)
        await self._pending.wait_to_submit(inode)
        reader, before = self._readers.of(caller), inode.current_revision()
        save = reader.save_over(inode.path, inode)
        self._pending.drafts.truncate(inode, inode.remote_version, size)
        reader.note_own_change(inode, before)
        if save:
            self._pending.drafts.mark_save(inode, save)
            reader.note_written(inode)
        await self._pending.writes.flush_unopened(inode)

    def _is_now(self, time_ns: int | None, stat: Stat) -> bool:
        """The kernel's "now" reaches us as a time like any other. One that `cp -p` copies is older than the copy."""
        if time_ns is None or abs(time_ns - time.time_ns()) >= _NOW_NS:
            return False
        return not 0 < stat.ctime_ns - _TICK_NS - self._times.translate_ns(time_ns) < _NOW_NS

    def _checked_values(self, stat: Stat, wanted: NewAttributes, is_touch: bool) -> dict[str, int]:
        """What is to change, with the sandbox's ids. Raises OSError if the sandbox's user may not change it."""
        permissions = self._permissions
        uid, gid = permissions.new_owner(stat, wanted.uid, wanted.gid)
        if uid is not None or gid is not None:
            permissions.require_chown(stat, uid, gid)
        if wanted.mode is not None:
            permissions.require_owner(stat)
            if stat.is_symlink:
                raise os_error(errno.ENOTSUP)
        atime_ns, mtime_ns = wanted.atime_ns, wanted.mtime_ns
        if is_touch and atime_ns == mtime_ns:
            atime_ns = None
        elif (atime_ns, mtime_ns) != (None, None):
            permissions.require_owner(stat)
        mode = None if wanted.mode is None else wanted.mode & 0o7777
        values = {"mode": mode, "uid": uid, "gid": gid, "atime_ns": atime_ns}
        if mtime_ns is not None:
            values["mtime_ns"] = self._times.translate_ns(mtime_ns) if is_touch else mtime_ns
            values["is_dated_on_arrival"] = is_touch
        return {name: value for name, value in values.items() if value is not None}
