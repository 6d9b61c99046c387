"""The life of a write: from a file's creation or first write, through flush and fsync, to its release."""

import errno
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import trio

from sandboxmount.remote import NoAnswer, Op, os_error
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.outbox import Outbox
from sandboxmount.vfs.pending.changes import Changes
from sandboxmount.vfs.pending.dates import DateOrder
from sandboxmount.vfs.pending.drafts import Drafts
from sandboxmount.vfs.pending.records import GrantedLock, PendingFiles
from sandboxmount.vfs.pending.removed import RemovedFiles
from sandboxmount.vfs.tree import FileHandle, Inode, Place, Tree

log = logging.getLogger(__name__)


@dataclass(eq=False, repr=False)
class Writes:
    """Decides when a draft is submitted, who waits for it, and who hears of its failure."""

    _tree: Tree
    _cache: Cache
    _outbox: Outbox
    _files: PendingFiles
    _changes: Changes
    _drafts: Drafts
    _removed: RemovedFiles
    _dates: DateOrder
    _calls_wait: bool

    def create_file(
        self, inode: Inode, place: Place, *, is_exclusive: bool, is_append: bool, lock: GrantedLock | None = None
    ) -> None:
        self._tree.add_name(inode, place)
        draft = self._drafts.begin(inode, inode.remote_version, is_append=is_append)
        draft.creates, draft.is_exclusive, draft.lock = True, is_exclusive, lock

    async def write(self, handle: FileHandle, offset: int, data: bytes) -> None:
        draft = self._drafts.get(handle.inode)
        if draft is None:
            await self._outbox.wait_for_room(frees_room=False)
        elif draft.layer.is_append and not handle.is_appender:  # The appends are about to be submitted.
            await self._changes.paths.wait_until_decided(handle.inode)
        if data:
            self._drafts.write(handle, offset, data)

    async def flush_unopened(self, inode: Inode, *, must_be_new: bool = False) -> None:
        """Submit a draft that no handle will flush. With `must_be_new`, a caller who waits hears of a taken name."""
        is_waited = self._calls_wait
        queued = self._drafts.submit_unopened(inode, is_waited=is_waited, may_conflict=not (must_be_new and is_waited))
        if queued and is_waited:
            await self._changes.wait_for_success(queued)

    async def flush(self, handle: FileHandle, is_close_checked: Callable[[FileHandle], bool]) -> None:
        """A shell flushes between truncating a file and writing it, so a flush with nothing written sends nothing."""
        if handle in self._files.unflushed:
            if self._calls_wait:
                await self._deliver(handle, is_heard=is_close_checked(handle))
            else:
                await self._submit(handle, is_waited=False)
        self._report_error(handle)

    async def fsync(self, handle: FileHandle) -> None:
        if self._calls_wait or not self._cache.connection.works_offline:
            await self._deliver(handle, is_heard=True)
        else:
            await self._deliver_or_make_durable(handle)
        self._report_error(handle)

    async def fsync_below(self, top: Inode) -> bool:
        """As `sync`, for a program's fsync of a directory."""
        delivery = self.sync(top)
        return await (delivery if self._calls_wait else self._outbox.durable_if_offline(delivery)) is not False

    async def _deliver_or_make_durable(self, handle: FileHandle) -> None:
        """The changes are not claimed, so one that gets no answer stays queued."""
        inode = handle.inode
        if handle.is_writer and self._drafts.get(inode) is None:
            self._changes.resend_parked(inode, is_waited=False, is_overwritten=False)
        await self._submit(handle, is_waited=False)
        changes = [each.queued for each in self._files.get(inode).changes.values() if not each.queued.is_waited]
        try:
            await self._outbox.durable_if_offline(self._outbox.wait_for_success(changes))
        except OSError:
            self._files.errors.pop(handle, None)
            raise

    async def _submit(self, handle: FileHandle, *, is_waited: bool) -> None:
        inode = handle.inode
        await self._changes.paths.wait_until_decided(inode)
        self._files.unflushed.discard(handle)
        if is_waited and handle.is_writer and self._drafts.get(inode) is None:
            self._changes.resend_parked(inode, is_waited=True, is_overwritten=False)
        self._drafts.submit(inode, is_waited=is_waited)

    async def _deliver(self, handle: FileHandle, *, is_heard: bool) -> None:
        """If nobody would hear of a failure, a write that gets no answer stays queued, and this succeeds."""
        inode = handle.inode
        await self._submit(handle, is_waited=True)
        changes = [pending.queued for pending in self._files.get(inode).changes.values()]
        last_rename = max((queued.number for queued in self._changes.paths.renames_above(inode)), default=0)
        for queued in changes:
            # A rename or a sync may have submitted these bytes, but it is this caller who hears what becomes of them.
            if self._calls_wait and queued.change.op is Op.WRITE:
                is_relied_on = queued.outlasts_outage or queued.number < last_rename  # By a call that has succeeded.
                queued.claim(outlasts_outage=is_relied_on or not is_heard)
        try:
            await self._outbox.wait_for_success([queued for queued in changes if queued.is_journalled])
        except OSError as error:
            self._files.errors.pop(handle, None)
            if is_heard or not isinstance(error, NoAnswer) or any(queued.error for queued in changes):
                raise
            log.warning("%s will be sent when the sandbox answers", os.fsdecode(inode.path))
        except trio.Cancelled:
            for queued in changes:
                if queued.is_journalled:
                    self._outbox.withdraw(queued)
            raise

    async def sync(self, top: Inode, keeps_draft: Callable[[Inode], bool] = lambda _: False) -> bool:
        """Wait until all changes so far below `top` have ended. False if one failed, with no caller to hear of it."""
        paths = self._changes.paths
        # The wait may be cut short.
        self._drafts.submit_below(top, unless=lambda each: keeps_draft(each) or paths.undecided_renames(each))
        await paths.wait_until_decided(*(inode for inode, _ in self._drafts.items()))
        self._drafts.submit_below(top, unless=keeps_draft)
        changes = self._outbox.queued_below(top.path)
        await self._outbox.wait(changes)
        await self._outbox.wait(self._dates.restore())
        return not any(queued.error and not (queued.is_waited or queued.change.is_optional) for queued in changes)

    async def release(self, handle: FileHandle) -> None:
        """What a flush has not taken is a bare truncation, or came through mmap. Nobody hears of an error."""
        inode = handle.inode
        try:
            if handle.is_writer or handle.truncates or self._has_draft_without_writer(inode):
                try:
                    await self._changes.paths.wait_until_decided(inode)
                finally:  # Its bytes are better journalled under the old path than not at all.
                    self._submit_released(handle)
        finally:
            self._tree.close(handle)
            self._files.unflushed.discard(handle)
            self._files.errors.pop(handle, None)
            if not inode.handles:
                self._release_file(inode)
                self._tree.free_if_unused(inode)

    def _report_error(self, handle: FileHandle) -> None:
        """A parked write is an error for as long as the open file shows it."""
        error = self._files.errors.pop(handle, 0)
        if not error and handle.is_writer and handle.inode.has_pending:
            parked = (pending.queued.error for pending in self._files.get(handle.inode).parked_writes.values())
            error = next((each.errno or errno.EIO for each in parked if each), 0)
        if error:
            raise os_error(error)

    def _has_draft_without_writer(self, inode: Inode) -> bool:
        """A removed file keeps its draft for its readers, and may then turn out to have another link."""
        return bool(self._drafts.get(inode)) and not any(each.is_writer or each.truncates for each in inode.handles)

    def _submit_released(self, handle: FileHandle) -> None:
        inode = handle.inode
        is_last = not any(other.is_writer and other is not handle for other in inode.handles)
        if handle in self._files.unflushed or is_last:
            with _logging_loss(inode):
                self._drafts.submit(inode, is_waited=False)
        if is_last:
            if not (inode.is_unlinked or self._is_granted_lock(inode)):
                self._drafts.discard(inode)
            self._changes.stop_showing_parked(inode)

    def _release_file(self, inode: Inode) -> None:
        """Its last handle has closed, so what was kept only for its handles can go."""
        if inode.has_pending and not self._is_granted_lock(inode):
            if inode.is_unlinked and inode.shown.links and self._drafts.get(inode):
                with _logging_loss(inode):
                    self._drafts.park_removed(inode)
            self._drafts.discard(inode)
        self._removed.drop(inode)

    def _is_granted_lock(self, inode: Inode) -> bool:
        draft = self._drafts.get(inode)
        return bool(draft and draft.lock and inode.has_name)


@contextmanager
def _logging_loss(inode: Inode) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        log.warning("%s was not saved: %s", os.fsdecode(inode.path), error.strerror)
