"""Brings the tree and the cache up to date when a change is delivered or fails."""

import errno
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

from sandboxmount.remote import Change, Op, Outcome, paths
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.outbox import ChangeState, QueuedChange
from sandboxmount.vfs.pending.changes import Changes
from sandboxmount.vfs.pending.dates import DateOrder
from sandboxmount.vfs.pending.drafts import Drafts
from sandboxmount.vfs.pending.records import PendingChange, PendingFiles
from sandboxmount.vfs.staleness import Staleness
from sandboxmount.vfs.tree import Inode, Place, Tree, note_linked


@dataclass(eq=False, repr=False)
class Results:
    """The outbox's listener. No method awaits, so no call sees a result that is half applied."""

    _tree: Tree
    _cache: Cache
    _files: PendingFiles
    _changes: Changes
    _drafts: Drafts
    _dates: DateOrder
    _staleness: Staleness
    listeners: list[Callable[[Change, Outcome], None]] = field(default_factory=list)  # They hear of a delivery first.
    _unmade: dict[int, Inode] = field(default_factory=dict)  # Open files whose creation by an append failed, by id.

    def on_delivered(self, queued: QueuedChange, outcome: Outcome) -> None:
        change, pending = queued.change, self._changes.get(queued.number)
        for listener in self.listeners:
            listener(change, outcome)
        self._staleness.on_delivered(change, outcome)
        self._dates.on_delivered(queued, outcome, pending.subjects.inode if pending else None)
        named_again = self._name_again(queued) if self._unmade else None
        if pending is None:
            if change.op is not Op.COPY:
                self._cache.apply(change, outcome, queued.row.spool)
            if named_again:
                self._tree.confirm(named_again, outcome.stat, as_shown=False, has_unsent_bytes=named_again.has_pending)
            self._end_unshown(queued)
            return
        inode = pending.subjects.inode
        # A patch's conflict copy is the sandbox's new bytes with ours on top. Writing the old bytes over the rest
        # makes it our whole version, and those are in the cache only until the result is applied.
        is_mixed_copy = outcome.conflict and change.op is Op.WRITE and not (change.is_whole or change.append)
        had_draft = self._drafts.get(inode) is not None
        if is_mixed_copy:
            self._drafts.add_cached_rest(inode)
        self._cache.apply(change, outcome, queued.row.spool)
        self._apply_to_tree(pending, outcome)
        if is_mixed_copy and not had_draft:
            with suppress(OSError):  # The copy still has our changes.
                self._drafts.submit(inode, is_waited=False)
            self._drafts.discard(inode)
        self._changes.locks.on_ended(queued)
        self._free_inodes(pending)

    def on_batch_delivered(self) -> None:
        self._dates.restore_if_idle()
        # After a crash, a mount with no link must find each change either in the journal or in the cache.
        if self._cache.connection.works_offline:
            self._cache.store.save()

    def on_failed(self, queued: QueuedChange, error: OSError) -> None:
        change, pending = queued.change, self._changes.get(queued.number)
        self._staleness.on_failed(change, error)
        if pending is None:
            self._end_unshown(queued)
            return
        inode, layer = pending.subjects.inode, pending.layer
        if layer:
            self._files.tell_writers(inode, error.errno or errno.EIO)
            is_open = any(handle.is_writer for handle in inode.handles)
            if is_open and queued.state is ChangeState.PARKED and not layer.is_append:
                self._changes.keep_showing(pending)
                self._changes.locks.on_ended(queued)
                return
            if is_open and inode.is_local_only:
                self._unmade = {key: each for key, each in self._unmade.items() if each.handles}
                self._unmade[inode.file_id] = inode
        self._changes.forget(queued.number)
        if pending.is_shown:
            self._undo(pending)
        self._changes.locks.on_ended(queued)
        self._free_inodes(pending)

    def _name_again(self, delivered: QueuedChange) -> Inode | None:
        """An open file lost its name when it could not be made. Now that it has been, its writes must follow it."""
        inode, change = self._unmade.pop(delivered.row.file, None), delivered.change
        if not (inode and inode.handles and inode.is_replaced and change.create and change.append):
            return None
        directory = inode.parent
        if not (directory and directory.is_reachable and inode.path == change.path):
            return None
        if directory.child(inode.name) or directory.decides_name(inode.name):
            return None
        self._tree.add_name(inode, Place(directory, inode.name))
        return inode

    def _apply_to_tree(self, pending: PendingChange, outcome: Outcome) -> None:
        inode, change, stat = pending.subjects.inode, pending.queued.change, outcome.stat
        self._changes.show(pending)
        if change.op is Op.LINK:
            note_linked(inode, outcome.linked_inode)
        self._forget_with_earlier_writes(pending)
        self._advance_parents(pending, outcome)
        if stat and change.base and (outcome.applied_on_base or outcome.conflict):
            inode.advance_handles(change.base, stat.version)
            if (draft := self._drafts.get(inode)) and draft.base == change.base:
                draft.base = stat.version
        if stat and stat.is_file and not _has_bytes_as_shown(inode, change, outcome):
            self._staleness.pages_differ(inode)
        file = self._files.get(inode)
        self._tree.confirm(
            inode, stat, as_shown=outcome.applied_on_base, has_unsent_bytes=bool(file.writes or file.draft)
        )
        if outcome.conflict:
            self._files.tell_writers(inode, errno.ESTALE)
            has_same_name = inode.name == paths.split(change.paths[-1])[1] and not self._changes.paths.is_losing_name(
                inode
            )
            if change.conflict_name and has_same_name:
                self._tree.follow_conflict_copy(inode, change.conflict_name)
        inode.set_expiry(self._cache.freshness.expiry_after_delivery())
        if (displaced := pending.subjects.displaced) and displaced.is_hard_linked:
            displaced.ignore_earlier_stats()  # A listing from while this was on its way still counts the lost link.
        self._staleness.links_changed(_links_not_in_reply(pending))

    def _forget_with_earlier_writes(self, pending: PendingChange) -> None:
        """Earlier writes that are still shown were parked, and would hide the bytes that the sandbox has now."""
        number, writes = pending.queued.number, self._files.get(pending.subjects.inode).writes
        earlier = list(takewhile(lambda other: other != number, writes)) if number in writes else []
        for each in (*earlier, number):
            self._changes.forget(each)

    def _advance_parents(self, pending: PendingChange, outcome: Outcome) -> None:
        change, parents = pending.queued.change, dict(outcome.directories)
        for place, path in ((pending.subjects.source, change.path), (pending.subjects.target, change.paths[-1])):
            if place and (stat := parents.get(paths.parent(path))):
                self._tree.set_remote_version(place.directory, stat)

    def _undo(self, pending: PendingChange) -> None:
        """The names that it took away come back by themselves, at the next lookup."""
        target = pending.subjects.target
        for inode in pending.subjects.inodes:
            if target and target.directory.child(target.name) is inode:
                self._tree.mark_name_replaced(target)
            elif pending.is_exchange:
                self._tree.mark_replaced(inode)
            self._tree.revert(inode)

    def _end_unshown(self, queued: QueuedChange) -> None:
        self._changes.forget(queued.number)
        for path in queued.change.paths:
            if inode := self._tree.find(path):
                self._staleness.attributes_changed(inode)

    def _free_inodes(self, pending: PendingChange) -> None:
        for inode in pending.subjects.inodes:
            self._tree.free_if_unused(inode)
        if source := pending.subjects.source:
            self._tree.free_if_unused(source.directory)


def _links_not_in_reply(pending: PendingChange) -> tuple[Place, ...]:
    """Once a hard link is removed, a late event about it no longer leads to the names that remain."""
    inode, displaced = pending.subjects.inode, pending.subjects.displaced
    links = inode.latest_names()[0 if pending.queued.change.op is Op.UNLINK else 1 :]
    return links + displaced.latest_names() if displaced and displaced.is_hard_linked else links


def _has_bytes_as_shown(inode: Inode, change: Change, outcome: Outcome) -> bool:
    """Whether the sandbox's file now holds just what we have been showing."""
    is_on_our_version = outcome.applied_on_base and (change.is_whole or inode.remote_version == change.base)
    has_our_size = change.op is not Op.WRITE or (outcome.stat is not None and outcome.stat.size == change.size)
    return is_on_our_version and has_our_size
