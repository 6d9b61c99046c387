"""The interface to our unsent changes."""

import errno
import logging
import os
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, TypeVar

import trio

from sandboxmount.remote import Change, NoAnswer, Op, Save, User, Version, os_error, paths
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.git_files import git_file
from sandboxmount.vfs.outbox import Outbox, QueuedChange
from sandboxmount.vfs.pending.changes import Changes
from sandboxmount.vfs.pending.dates import DateOrder
from sandboxmount.vfs.pending.drafts import Drafts
from sandboxmount.vfs.pending.last_seen import LastSeen
from sandboxmount.vfs.pending.overlay import Extent, read_layers
from sandboxmount.vfs.pending.records import GrantedLock, PendingFiles, Subjects
from sandboxmount.vfs.pending.removed import RemovedFiles
from sandboxmount.vfs.pending.restore import Restorer
from sandboxmount.vfs.pending.results import OnDelivered, Results
from sandboxmount.vfs.tree import FileHandle, Inode, Place, Tree

T = TypeVar("T")
log = logging.getLogger(__name__)

_LONG_UPLOAD = 1 << 20


class Pending:
    """Both write modes take the same path. They differ only in `calls_wait`: whether a call waits for its change."""

    def __init__(
        self, tree: Tree, cache: Cache, outbox: Outbox, on_delivered: OnDelivered, *, calls_wait: bool
    ) -> None:
        self.calls_wait = calls_wait
        self._tree = tree
        self._cache = cache
        self._outbox = outbox
        self._files = PendingFiles()
        self.changes = Changes(tree, self._files, outbox)
        self.drafts = Drafts(tree, cache, outbox, self._files, self.changes)
        self.removed = RemovedFiles(cache, outbox, self._files, self.changes)
        self.last_seen = LastSeen(tree, cache, self.changes)
        self._dates = DateOrder(tree, outbox, self.changes)
        self._results = Results(tree, cache, self._files, self.changes, self.drafts, self._dates, on_delivered)

    def restore(self, user: User) -> None:
        """Show what an earlier mount left unsent. Call it before `run`."""
        Restorer(self._tree, self.changes, self.last_seen, user).restore(self._outbox.queued_below(b"/"))

    async def run(self) -> NoReturn:
        await self._outbox.run(self._results)

    def draft_lengths(self) -> list[int]:
        """The bytes in each draft that will become a change."""
        return [draft.layer.length for inode, draft in self.drafts.items() if inode.has_name and not draft.lock]

    def check_invariants(self) -> None:
        self.changes.check_invariants()
        spools = [draft.layer.spool for _, draft in self.drafts.items()]
        self._outbox.check_invariants([spool.path for spool in spools if spool and spool.path])

    # Paths. The tree shows a rename before the sandbox has made it.

    def sandbox_path(self, inode: Inode) -> bytes:
        """The path that the sandbox has for it, until our renames are delivered."""
        return self.changes.sandbox_path(inode)

    def is_at(self, inode: Inode, path: bytes) -> bool:
        """Whether it has this path both here and in the sandbox, and no change of ours is about to alter that."""
        return self.changes.is_at(inode, path)

    async def wait_for_renames(self, inode: Inode) -> None:
        """Return at a moment when the sandbox has the inode at the path that is shown."""
        await self.changes.wait_for_renames(inode)

    @property
    def has_unshown(self) -> bool:
        return self.changes.has_unshown

    async def wait_for_unshown(self, matters: Callable[[bytes], bool]) -> None:
        """Wait for those changes that no inode shows, and that have a path which matters to the caller."""
        await self.changes.wait_for_unshown(matters)

    def find_last_seen(self, place: Place) -> Inode | None:
        """What has the name, with no call to the sandbox. Raises NoAnswer if that is not known."""
        self.require_shown(partial(paths.within, place.path))
        return self.last_seen.find(place)

    def require_shown(self, matters: Callable[[bytes], bool]) -> None:
        """As `wait_for_unshown`, with no link: it raises NoAnswer where that would wait."""
        if self.changes.is_altered_unseen(matters):
            raise self._cache.offline_error()

    async def wait_for_room(self, *, frees_room: bool = False) -> None:
        await self._outbox.wait_for_room(frees_room=frees_room)

    async def wait_to_submit(self, *inodes: Inode, frees_room: bool = False) -> None:
        """Return at a moment when a change may be submitted with the paths of these inodes."""
        await self.wait_for_room(frees_room=frees_room)
        await self._wait_for_waited_renames(*inodes)

    # Changes to names and attributes.

    async def perform(
        self,
        change: Change,
        inode: Inode,
        *,
        source: Place | None = None,
        target: Place | None = None,
        displaced: Inode | None = None,
        is_waited: bool | None = None,
    ) -> None:
        """The change takes the name `source` from the inode, and gives it `target`, which `displaced` had."""
        is_waited = self.calls_wait if is_waited is None else is_waited
        if not is_waited:  # It may be delivered long after it was made, so it must not act on a newer file.
            change = _with_precondition(change)
        queued = self.changes.submit(change, Subjects(inode, source, target, displaced), None, is_waited=is_waited)
        if displaced and not is_waited:
            self._release_if_closed(displaced)
        if is_waited:
            await self.changes.wait_for_success(queued)

    def should_wait_for_name_change(self, moved: Inode | None, removed: Inode | None) -> bool:
        """Whether a rename or removal waits for the sandbox. The kernel locks the directories meanwhile.

        So one that must follow a long upload does not wait. It is journalled, and goes as soon as the bytes have.
        """
        if not self.calls_wait:
            return False
        moving, leaving = self._files.below(moved), self._files.below(removed)
        queued = sum(pending.queued.length for file in (*moving, *leaving) for pending in file.changes.values())
        return queued + sum(file.draft.layer.length for file in moving if file.draft) <= _LONG_UPLOAD

    def cancel_unsent_create(self, inode: Inode, place: Place) -> bool:
        """Remove a file that the sandbox has not heard of, so that it never does. False if it may have."""
        if is_cancelled := self.changes.cancel_unsent_create(inode):
            self._tree.remove_name(inode, place)
            self._release_if_closed(inode)
        return is_cancelled

    async def set_attributes(self, inode: Inode, values: dict[str, Any]) -> None:
        """`values` go by the names of their fields in `Change`."""
        draft, is_being_written = self.drafts.get(inode), any(each.has_unflushed_writes for each in inode.handles)
        # A file that is being written from scratch takes these along: its creation, bytes and mode are one change.
        if inode.is_unlinked or (draft and (draft.creates or (draft.layer.is_whole and is_being_written))):
            inode.show_attributes(self._tree.times.now_ns(), *map(values.get, ("mode", "uid", "gid", "mtime_ns")))
        elif inode.is_reachable:
            await self.perform(Change(Op.SETATTR, inode.path, base=inode.remote_version, **values), inode)
        else:
            raise os_error(errno.ESTALE)
        if draft := self.drafts.get(inode):
            draft.attributes.update(values)

    # Writing.

    def create_file(
        self, inode: Inode, place: Place, *, is_exclusive: bool, is_append: bool, lock: GrantedLock | None = None
    ) -> None:
        self._tree.add_name(inode, place)
        draft = self.drafts.begin(inode, inode.remote_version, is_append=is_append)
        draft.creates, draft.is_exclusive, draft.lock = True, is_exclusive, lock

    async def write(self, handle: FileHandle, offset: int, data: bytes) -> None:
        draft = self.drafts.get(handle.inode)
        if draft is None:
            await self.wait_for_room()
        elif draft.layer.is_append and not handle.is_appender:  # The appends are about to be submitted.
            await self._wait_for_waited_renames(handle.inode)
        if data:
            self.drafts.write(handle, offset, data)

    def truncate(self, inode: Inode, base: Version, size: int) -> None:
        self.drafts.truncate(inode, base, size)

    def mark_save(self, inode: Inode, save: Save) -> None:
        """The draft destroys what the file held. If several programs share it, one that had not read that counts."""
        if (draft := self.drafts.get(inode)) and not (draft.save and draft.save.is_unseen):
            draft.save = save

    async def flush_unopened(self, inode: Inode, *, must_be_new: bool = False) -> None:
        """Submit a draft that no handle will flush. With `must_be_new`, a caller who waits hears of a taken name."""
        is_waited = self.calls_wait
        queued = self.submit_unopened(inode, is_waited=is_waited, may_conflict=not (must_be_new and is_waited))
        if queued and is_waited:
            await self.changes.wait_for_success(queued)

    async def fsync(self, handle: FileHandle) -> None:
        if self.calls_wait or not self._cache.works_offline:
            return await self.flush(handle, always_wait=True)
        # The changes are not claimed, so one that gets no answer stays queued.
        inode = handle.inode
        if handle.is_writer and self.drafts.get(inode) is None:
            self.changes.resend_parked(inode, is_waited=False, is_overwritten=False)
        await self.flush(handle)
        changes = [each.queued for each in self._files.get(inode).changes.values() if not each.queued.is_waited]
        try:
            await self.durable_if_offline(self._outbox.wait_for_success(changes))
        except OSError:
            handle.unreported_error = 0
            raise

    async def durable_if_offline(self, delivery: Awaitable[T]) -> T | None:
        """With `--offline`, the local disk will do for an fsync during an outage."""
        try:
            return await delivery
        except NoAnswer as error:
            is_outage = error.errno == errno.EHOSTDOWN or self._cache.is_offline
            if self.calls_wait or not (self._cache.works_offline and is_outage):
                raise
        await self._outbox.make_durable()
        return None

    async def flush(self, handle: FileHandle, *, always_wait: bool = False, is_heard: bool = True) -> None:
        """If nobody would hear of a failure, a write that gets no answer stays queued, and the flush succeeds."""
        inode, is_waited = handle.inode, self.calls_wait or always_wait
        await self._wait_for_waited_renames(inode)
        handle.has_unflushed_writes = False
        if is_waited and handle.is_writer and self.drafts.get(inode) is None:
            self.changes.resend_parked(inode, is_waited=True, is_overwritten=False)
        self.drafts.submit(inode, is_waited=is_waited)
        if not is_waited:
            return
        changes = [pending.queued for pending in self._files.get(inode).changes.values()]
        last_rename = max((queued.number for queued in self.changes.renames_above(inode)), default=0)
        for queued in changes:
            # A rename or a sync may have submitted these bytes, but it is this caller who hears what becomes of them.
            if self.calls_wait and queued.change.op is Op.WRITE:
                is_relied_on = queued.outlasts_outage or queued.number < last_rename  # By a call that has succeeded.
                self._outbox.claim(queued, outlasts_outage=is_relied_on or not is_heard)
        try:
            await self._outbox.wait_for_success([queued for queued in changes if queued.is_journalled])
        except OSError as error:
            handle.unreported_error = 0
            if is_heard or not isinstance(error, NoAnswer) or any(queued.error for queued in changes):
                raise
            log.warning("%s will be sent when the sandbox answers", os.fsdecode(inode.path))
        except trio.Cancelled:
            for queued in changes:
                if queued.is_journalled:
                    self._outbox.withdraw(queued)
            raise

    def parked_write_error(self, inode: Inode) -> int:
        """Why a write that the open file still shows was parked, or 0."""
        if not inode.has_pending:
            return 0
        errors = (pending.queued.error for pending in self._files.get(inode).parked_writes.values())
        return next((error.errno or errno.EIO for error in errors if error), 0)

    def has_draft_without_writer(self, inode: Inode) -> bool:
        """A removed file keeps its draft for its readers, and may then turn out to have another link."""
        return bool(self.drafts.get(inode)) and not any(each.is_writer or each.truncates for each in inode.handles)

    async def release_writer(self, handle: FileHandle) -> None:
        """What a flush has not taken is a bare truncation, or came through mmap. Nobody hears of an error."""
        try:
            await self._wait_for_waited_renames(handle.inode)
        finally:  # Its bytes are better journalled under the old path than not at all.
            self._submit_released(handle)

    def _submit_released(self, handle: FileHandle) -> None:
        inode = handle.inode
        is_last = not any(other.is_writer and other is not handle for other in inode.handles)
        if handle.has_unflushed_writes or is_last:
            try:
                self.drafts.submit(inode, is_waited=False)
            except OSError as error:
                log.warning("%s was not saved: %s", os.fsdecode(inode.path), error.strerror)
        if is_last:
            if not (inode.is_unlinked or self._is_granted_lock(inode)):
                self.drafts.discard(inode)
            self.changes.stop_showing_parked(inode)

    def release_file(self, inode: Inode) -> None:
        """Its last handle has closed, so what was kept only for its handles can go."""
        if inode.has_pending and not self._is_granted_lock(inode):
            if inode.is_unlinked and inode.shown.links and self.drafts.get(inode):
                log.warning("%s was written after its removal, so its other links lack that", os.fsdecode(inode.path))
            self.drafts.discard(inode)
        self.removed.drop(inode)

    def submit_drafts(self, top: Inode) -> None:
        """A release may come late or never, so this precedes whatever must see the files as they are shown."""
        self.drafts.submit_below(top)

    async def sync(self, top: Inode, keeps_draft: Callable[[Inode], bool] = lambda _: False) -> bool:
        """Wait until all changes so far below `top` have ended. False if one failed, with no caller to hear of it."""
        # The wait may be cut short.
        self.drafts.submit_below(top, unless=lambda each: keeps_draft(each) or self.changes.undecided_renames(each))
        await self._wait_for_waited_renames(*(inode for inode, _ in self.drafts.items()))
        self.drafts.submit_below(top, unless=keeps_draft)
        changes = self._outbox.queued_below(top.path)
        await self._outbox.wait(changes)
        await self._outbox.wait(self._dates.restore())
        return not any(queued.error and not (queued.is_waited or queued.change.is_optional) for queued in changes)

    def retry(self, numbers: Iterable[int]) -> None:
        self.changes.retry(numbers)

    def discard(self, numbers: Iterable[int]) -> None:
        self.changes.discard(numbers)

    # Reading what we wrote.

    def read_overlay(self, inode: Inode, start: int, stop: int) -> tuple[bytearray, list[Extent]]:
        """A range as our unsent writes have it, and the gaps in it that the sandbox's file must fill."""
        return read_layers(self._files.get(inode).layers, start, min(stop, inode.shown.size))

    def has_overlay(self, inode: Inode) -> bool:
        return inode.has_pending and bool(self._files.get(inode).layers)

    def has_all_bytes(self, inode: Inode) -> bool:
        """Whether reading it needs nothing from the sandbox."""
        return inode.has_pending and any(layer.is_whole for layer in self._files.get(inode).layers)

    def _is_granted_lock(self, inode: Inode) -> bool:
        draft = self.drafts.get(inode)
        return bool(draft and draft.lock and inode.has_name)

    def _release_if_closed(self, removed: Inode) -> None:
        """A granted lock has a draft even after its last handle has closed."""
        if removed.is_unlinked and not removed.handles:
            self.drafts.discard(removed)

    def submit_unopened(self, inode: Inode, *, is_waited: bool, may_conflict: bool) -> QueuedChange | None:
        try:
            return self.drafts.submit(inode, is_waited=is_waited, may_conflict=may_conflict)
        except OSError:
            if not inode.handles:
                self.drafts.discard(inode)
            raise

    async def _wait_for_waited_renames(self, *inodes: Inode) -> None:
        """Wait for any rename of these files, or of a directory above them, so that a change gets the right path.

        A journalled one needs no wait: the tree has the new path, and the rename is sent first.
        """
        while renames := [queued for inode in inodes for queued in self.changes.undecided_renames(inode)]:
            await self._outbox.wait(renames)


def _with_precondition(change: Change) -> Change:
    """Two of git's objects with one name are the same, and git touches one only to keep it from being pruned."""
    if (file := git_file(change.paths[-1])) and file.is_object:
        if change.op is Op.RENAME and not change.flags:
            return change
        if change.op is Op.SETATTR and change.is_dated_on_arrival:
            change = replace(change, is_optional=True)
    return replace(change, base_is_required=True)
