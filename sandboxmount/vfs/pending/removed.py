"""Keeps a file's bytes for those who still have it open when we take its last name away."""

import errno
from dataclasses import dataclass

from sandboxmount.remote import Change, Op, os_error
from sandboxmount.vfs.cache import Cache, RemoteFile
from sandboxmount.vfs.outbox import ChangeState, Outbox, QueuedChange, Spool
from sandboxmount.vfs.pending.changes import Changes
from sandboxmount.vfs.pending.overlay import Layer
from sandboxmount.vfs.pending.records import PendingFiles
from sandboxmount.vfs.tree import Inode


@dataclass
class _SandboxCopy:
    file: RemoteFile
    making: QueuedChange


class RemovedFiles:
    """A copy is either on local disk, or in the sandbox's staging directory, which needs no transfer."""

    def __init__(self, cache: Cache, outbox: Outbox, files: PendingFiles, changes: Changes) -> None:
        self._cache = cache
        self._outbox = outbox
        self._files = files
        self._changes = changes
        self._in_sandbox: dict[Inode, _SandboxCopy] = {}

    def keep_local_copy(self, inode: Inode, descriptor: int, size: int) -> None:
        """Take over a file that holds all of the inode's bytes."""
        self.drop(inode)
        self._files.edit(inode).removed_copy = Layer(size, 0, spool=Spool(None, descriptor), extents=[(0, size)])

    async def copy_in_sandbox(self, inode: Inode, *, is_waited: bool) -> None:
        """The copy is ahead of the removal in the outbox. If nobody waits, only the readers hear of its failure."""
        if (path := self._outbox.new_staged_path()) is None:
            raise os_error(errno.EROFS)
        self.drop(inode)
        change = Change(Op.COPY, inode.path, destination=path, base=inode.remote_version, base_is_required=True)
        making = self._changes.submit_unshown(change, inode.file_id, is_waited=True)  # So that it is not journalled.
        self._in_sandbox[inode] = _SandboxCopy(RemoteFile(path, inode.remote_stat), making)
        if is_waited:
            await self._changes.wait_for_success(making)

    def sandbox_copy(self, inode: Inode) -> RemoteFile | None:
        copy = self._in_sandbox.get(inode) if inode.is_unlinked else None
        return copy.file if copy and copy.making.state is ChangeState.DELIVERED else None

    async def download(self, inode: Inode, start: int, stop: int) -> bytes:
        if copy := self._in_sandbox.get(inode):
            await self._outbox.wait([copy.making])
        if not (copy and self.sandbox_copy(inode)):
            raise os_error(errno.ESTALE)
        try:
            stat, data, *_ = await self._cache.downloads.read(copy.file, start, stop)
        except FileNotFoundError as error:  # The sandbox has lost its temporary directory.
            raise os_error(errno.ESTALE) from error
        copy.file = copy.file._replace(stat=stat)
        return data

    def drop(self, inode: Inode) -> None:
        if copy := self._in_sandbox.pop(inode, None):
            self._changes.remove_later(copy.file.path, None)
        if inode.has_pending and (file := self._files.get(inode)).removed_copy:
            file.removed_copy.close()
            file.removed_copy = None
            self._files.drop_if_empty(inode)
