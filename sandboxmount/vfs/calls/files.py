"""Opening and flushing files."""

import errno
import os
from collections.abc import Callable

from sandboxmount.remote import paths
from sandboxmount.vfs.calls.lookup import Lookup
from sandboxmount.vfs.calls.other_links import drop_lost_names, require_name
from sandboxmount.vfs.calls.reading import Reading
from sandboxmount.vfs.pending import Pending
from sandboxmount.vfs.tree import FileHandle, Inode, Tree, note_opening


class Files:
    def __init__(self, tree: Tree, pending: Pending, lookup: Lookup, reading: Reading) -> None:
        self._tree = tree
        self._pending = pending
        self._lookup = lookup
        self._reading = reading
        self.opening: list[Inode] = []  # These may have passed the check of their names, and have no handle yet.

    async def open(self, inode: Inode, flags: int, is_just_seen: bool = False) -> FileHandle:
        handle = FileHandle(inode, flags, inode.remote_version)
        note_opening(inode)
        is_reader, truncates = handle.is_reader, handle.truncates
        wanted = (os.R_OK if is_reader else 0) | (os.X_OK if handle.is_for_exec else 0)
        if handle.is_writer or truncates:
            wanted |= os.W_OK
            await self._pending.wait_for_room(frees_room=truncates and inode.has_pending)
        await self._lookup.require_regular_file(inode, wanted, if_special=errno.ENXIO)
        path = inode.path
        handle.is_generated = paths.has_generated_contents(path)
        if not (truncates or handle.is_generated) and (is_reader or not handle.is_appender):
            self.opening.append(inode)
            try:
                await self._reading.prepare(inode, path, is_just_seen=is_just_seen)
            except OSError as error:
                if is_reader or error.errno == errno.ESTALE:  # A writer can do without the old bytes.
                    raise
            finally:
                self.opening.remove(inode)
        handle.base_version, handle.base_revision = inode.remote_version, inode.current_revision()
        if truncates:
            self._pending.drafts.truncate(inode, handle.base_version, 0)
        self._tree.open(handle)
        return handle

    async def flush(self, handle: FileHandle, is_close_checked: Callable[[FileHandle], bool]) -> None:
        if handle in self._pending.files.unflushed:
            await self._require_name_if_linked(handle.inode)
        await self._pending.writes.flush(handle, is_close_checked)

    async def fsync(self, handle: FileHandle) -> None:
        await self._require_name_if_linked(handle.inode)
        await self._pending.writes.fsync(handle)

    async def _require_name_if_linked(self, inode: Inode) -> None:
        await drop_lost_names(self._tree, self._pending.names, inode)
        if inode.is_unlinked and inode.shown.links and self._pending.drafts.get(inode):
            await require_name(self._tree, self._pending.names, inode)
