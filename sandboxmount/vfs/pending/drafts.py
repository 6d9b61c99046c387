"""Gathers a file's writes on local disk, and turns them into one change."""

import errno
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from sandboxmount.remote import MAX_READ, Change, Op, Save, Version, new_conflict_name, os_error, paths
from sandboxmount.vfs.cache import SMALL_FILE, Cache, RemoteFile
from sandboxmount.vfs.git_files import git_file
from sandboxmount.vfs.outbox import Outbox, QueuedChange
from sandboxmount.vfs.pending.changes import Changes
from sandboxmount.vfs.pending.digests import digest_of
from sandboxmount.vfs.pending.overlay import Layer, read_layers, unwritten_ranges
from sandboxmount.vfs.pending.records import Draft, GrantedLock, PendingChange, PendingFiles, Subjects
from sandboxmount.vfs.staleness import Staleness
from sandboxmount.vfs.tree import FileHandle, Inode, Tree, note_digest, number_to_check

T = TypeVar("T")

_INHERITED_ATTRIBUTES = ("mode", "uid", "gid", "atime_ns")
_LONGEST_JOINED_APPEND = 4 << 20
_MOST_RESTORED = 64 << 20  # Nothing else runs while they are copied.


class Drafts:
    """A file has at most one draft, which all of its writers share. A draft is not in the journal."""

    def __init__(
        self, tree: Tree, cache: Cache, outbox: Outbox, files: PendingFiles, changes: Changes, staleness: Staleness
    ) -> None:
        self._tree = tree
        self._cache = cache
        self._outbox = outbox
        self._files = files
        self._changes = changes
        self._staleness = staleness
        self._drafts: dict[Inode, Draft] = {}  # In the order in which they were begun.

    def items(self) -> list[tuple[Inode, Draft]]:
        return list(self._drafts.items())

    def get(self, inode: Inode) -> Draft | None:
        return self._drafts.get(inode)

    def granted_lock(self, path: bytes) -> GrantedLock | None:
        draft = self._drafts.get(inode) if (inode := self._tree.find(path)) else None
        return draft.lock if draft else None

    def begin(self, inode: Inode, base: Version, *, is_append: bool) -> Draft:
        """The inode's draft. An append may join any draft, but nothing else may join a draft of appends."""
        draft = self._drafts.get(inode)
        if draft and draft.layer.is_append and not is_append:
            if draft.layer.extents and not inode.is_unlinked:
                self.submit(inode, is_waited=False)
                draft = None
            else:
                draft.layer.is_append = False
        if draft is None:
            draft = Draft(Layer(inode.shown.size, keep=inode.shown.size, is_append=is_append), base)
            self._drafts[inode] = self._files.edit(inode).draft = draft
        elif not is_append and draft.base == inode.remote_version:
            draft.base = base  # If any writer has missed a change in the sandbox, so has the draft.
        return draft

    def write(self, handle: FileHandle, offset: int, data: bytes) -> None:
        inode, is_append = handle.inode, handle.is_appender
        draft = self.begin(inode, inode.remote_version if is_append else handle.base_version, is_append=is_append)
        layer = draft.layer
        start = layer.size if is_append else offset
        self._files.unflushed.add(handle)
        try:
            self._with_room(lambda: self._write(inode, layer, start, data))
        except OSError as error:
            draft.local_error = 0 if layer.is_append else error.errno or errno.EIO
            raise
        draft.local_error = 0
        self._show_write(inode, draft)
        if is_append:
            self._staleness.pages_differ(inode)
            if start != offset:
                self._staleness.attributes_changed(inode)
        self._upload_ahead(inode, draft, start)

    def truncate(self, inode: Inode, base: Version, size: int) -> None:
        draft = self.begin(inode, base, is_append=False)
        if draft.uploaded and size < draft.uploaded:
            self._cancel_upload(draft)
        draft.shortens = draft.shortens or size < draft.layer.keep or size == 0
        draft.layer.truncate(size)
        self._show_write(inode, draft)

    def mark_save(self, inode: Inode, save: Save) -> None:
        """The draft destroys what the file held. If several programs share it, one that had not read that counts."""
        if (draft := self._drafts.get(inode)) and not (draft.save and draft.save.is_unseen):
            draft.save = save

    def submit_unopened(self, inode: Inode, *, is_waited: bool, may_conflict: bool) -> QueuedChange | None:
        try:
            return self.submit(inode, is_waited=is_waited, may_conflict=may_conflict)
        except OSError:
            if not inode.handles:
                self.discard(inode)
            raise

    def submit(self, inode: Inode, *, is_waited: bool, may_conflict: bool = True) -> QueuedChange | None:
        """Hand the draft to the outbox, unless we have removed the file. On OSError it stays a draft."""
        draft = self._drafts.get(inode)
        if draft is None or draft.lock or inode.is_unlinked:
            return None
        if draft.local_error:
            raise os_error(draft.local_error)
        self._changes.resend_parked(inode, is_waited=is_waited, is_overwritten=draft.layer.is_whole)
        change = self._change_for(inode, draft, may_conflict)
        if change.is_whole:
            with suppress(OSError):
                self.note_contents(inode)
        if not is_waited:
            change = self._adapt_to_git(change)
        try:
            queued = self._with_room(lambda: self._enqueue(inode, change, draft.layer, is_waited))
        except OSError as error:
            draft.local_error = error.errno or errno.EIO
            raise
        draft.layer.close()
        self._end(inode)
        self._changes.on_shown(change, inode)
        return queued

    def park_removed(self, inode: Inode) -> None:
        """Keep what was written to a removed file, which its other hard links should have had. Raises OSError."""
        draft = self._drafts[inode]
        change = self._change_for(inode, draft, may_conflict=True)
        queued = self._outbox.submit(change, 0, 0, draft.layer.spool, is_waited=False)
        draft.layer.close()
        self._end(inode)
        self._outbox.cancel([queued], OSError(errno.EIO, "it was written after its removal, and has other hard links"))

    def submit_below(self, top: Inode, unless: Callable[[Inode], object] = lambda _: False) -> None:
        """A release may come late or never, so this precedes whatever must see the files as they are shown."""
        drafted = [top] if top.shown.is_file else [each for each in self._drafts if top in each.self_and_ancestors()]
        for inode in drafted:
            if (draft := self._drafts.get(inode)) and not (draft.local_error or unless(inode)):
                self.submit(inode, is_waited=False)

    def discard(self, inode: Inode) -> None:
        if draft := self._drafts.get(inode):
            self._cancel_upload(draft)
            if draft.layer.spool:
                draft.layer.spool.remove()
            self._end(inode)
            if not inode.is_unlinked:
                layers = self._files.get(inode).layers
                self._tree.revert(inode, layers[-1].size if layers else None)

    def add_cached_rest(self, inode: Inode) -> None:
        """Add to the draft all that our writes have left as it was, if that is cached."""
        file, layers = self._remote_file(inode), self._files.get(inode).layers
        rest = unwritten_ranges(layers, inode.shown.size)
        rest = [(start, min(stop, file.stat.size)) for start, stop in rest if start < file.stat.size]
        is_cached = all(self._cache.contents.has_range(file, start, stop) for start, stop in rest)
        if not (is_cached and 0 < sum(stop - start for start, stop in rest) <= _MOST_RESTORED):
            return
        with suppress(OSError):
            layer = self.begin(inode, inode.remote_version, is_append=False).layer
            layer.spool = layer.spool or self._outbox.new_spool()
            for start, stop in rest:
                for offset in range(start, stop, MAX_READ):
                    if data := self._cache.contents.read(file, offset, min(offset + MAX_READ, stop)):
                        layer.write(offset, data)

    def _show_write(self, inode: Inode, draft: Draft) -> None:
        draft.attributes.pop("mtime_ns", None)
        draft.attributes.pop("is_dated_on_arrival", None)
        inode.show_write(self._tree.times.now_ns(), draft.layer.size)

    def _write(self, inode: Inode, layer: Layer, offset: int, data: bytes) -> None:
        if layer.spool is None:
            layer.spool = self._outbox.new_spool()
            # A small file travels whole, so that a conflict copy or an export is all of our version.
            if layer.keep and not layer.is_append and layer.size <= SMALL_FILE and (whole := self._cached_whole(inode)):
                layer.write(0, whole)
        layer.write(offset, data)

    def _cached_whole(self, inode: Inode) -> bytes | None:
        """The file as it is shown, if that takes no round trip. Bytes that may have changed unseen would undo that."""
        may_change_unseen = self._cache.contents.expiry(self._remote_file(inode)) < math.inf
        return None if may_change_unseen or self._changes.locks.is_partly_locked(inode) else self.cached_contents(inode)

    def cached_contents(self, inode: Inode) -> bytes | None:
        """The cached bytes with ours on top, unless some are missing."""
        file = self._remote_file(inode)
        buffer, gaps = read_layers(self._files.get(inode).layers, 0, inode.shown.size)
        for start, stop in gaps:
            data = self._cache.contents.read(file, start, stop)
            if start + len(data) < min(stop, file.stat.size):
                return None
            buffer[start : start + len(data)] = data
        return bytes(buffer)

    def note_contents(self, inode: Inode, start: bytes = b"") -> None:
        """Record the digest of a small file as it is shown. `start` has its first bytes, if those were just read."""
        if 0 < inode.shown.size <= SMALL_FILE:
            is_all = len(start) == inode.shown.size and not inode.has_pending
            if whole := start if is_all else self.cached_contents(inode):
                note_digest(inode, digest_of(whole))

    def _remote_file(self, inode: Inode) -> RemoteFile:
        return RemoteFile(self._changes.paths.in_sandbox(inode), inode.remote_stat)

    def _change_for(self, inode: Inode, draft: Draft, may_conflict: bool) -> Change:
        layer, path = draft.layer, inode.path
        creates = draft.creates or (inode.is_local_only and not self._files.get(inode).changes)
        attributes: dict[str, Any] = {
            "mode": inode.shown.mode & 0o7777 if creates else None,
            "mtime_ns": inode.shown.mtime_ns,
            "is_dated_on_arrival": True,
            **draft.attributes,
        }
        return Change(
            Op.WRITE,
            path,
            base=draft.base,
            base_is_required=not paths.has_generated_contents(path),
            linked_inode=number_to_check(inode),
            create=creates,
            exclusive=draft.is_exclusive,
            append=layer.is_append,
            keep=layer.keep if draft.shortens or layer.ends_in_hole else None,
            extents=tuple(layer.extents),
            size=layer.size,
            conflict_name=new_conflict_name(inode.name) if may_conflict else None,
            save=draft.save,
            **attributes,
        )

    def _adapt_to_git(self, write: Change) -> Change:
        if not (file := git_file(write.path)):
            return write
        if file.is_scratch and self._cache.connection.is_offline:
            return replace(write, conflict_name=None, is_optional=True)
        if write.append and file.ref_of_stack and (lock := self.granted_lock(file.ref_of_stack + b".lock")):
            return replace(write, conflict_name=lock.conflict_name, expects=lock.expects)
        return write

    def _enqueue(self, inode: Inode, change: Change, layer: Layer, is_waited: bool) -> QueuedChange:
        """A write that has not left yet is replaced by a rewrite of the whole file, or joined to the next append."""
        earlier = None if is_waited else self._last_unsent_write(inode, change)
        if earlier and earlier.layer:
            if change.is_whole and not (earlier.layer.is_append and earlier.layer.extents):
                return self._changes.replace_write(earlier, _inherit(change, earlier.queued.change), layer)
            if joined := _join_appends(earlier.layer, layer):
                change = replace(change, extents=tuple(joined.extents))
                queued = self._changes.replace_write(earlier, _inherit(change, earlier.queued.change), joined)
                if layer.spool:
                    self._outbox.cancel_upload(layer.spool)
                    layer.spool.remove()
                return queued
        return self._changes.submit(change, Subjects(inode), layer, is_waited=is_waited)

    def _last_unsent_write(self, inode: Inode, change: Change) -> PendingChange | None:
        last = next(reversed(self._files.get(inode).changes.values()), None)
        if last is None or not last.queued.is_replaceable or (change.save and change.save.is_unseen):
            return None
        earlier = last.queued.change
        if earlier.expects or change.expects or earlier.lock:
            return None
        return last if (earlier.op, earlier.path, earlier.base) == (Op.WRITE, change.path, change.base) else None

    def _end(self, inode: Inode) -> None:
        del self._drafts[inode]
        self._files.get(inode).draft = None
        self._files.drop_if_empty(inode)

    def _upload_ahead(self, inode: Inode, draft: Draft, written_at: int) -> None:
        layer = draft.layer
        if draft.uploaded is None:
            return
        if written_at < draft.uploaded:
            self._cancel_upload(draft)
        elif layer.spool and layer.extents[0][0] == 0 and not inode.is_unlinked:
            draft.uploaded = layer.extents[0][1]
            self._outbox.upload_ahead(layer.spool, draft.uploaded)

    def _cancel_upload(self, draft: Draft) -> None:
        draft.uploaded = None
        if draft.layer.spool:
            self._outbox.cancel_upload(draft.layer.spool)

    def _with_room(self, act: Callable[[], T]) -> T:
        """Cached bytes give way to unsent ones when the local disk is full."""
        while True:
            try:
                return act()
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not self._cache.store.release_disk(
                    self._outbox.device()
                ):
                    raise


def _inherit(change: Change, earlier: Change) -> Change:
    """The change, which is to take the earlier one's place, with what only that one would have done."""
    kept = {name: getattr(earlier, name) for name in _INHERITED_ATTRIBUTES if getattr(change, name) is None}
    kept |= {"digest": earlier.digest, "linked_inode": earlier.linked_inode or change.linked_inode}
    return replace(change, create=earlier.create, exclusive=earlier.exclusive, save=earlier.save or change.save, **kept)


def _join_appends(earlier: Layer, later: Layer) -> Layer | None:
    """One layer for both, in the earlier one's spool. Neither of them changes, in case the journal refuses it.

    The bytes that this adds to the spool lie past what the earlier change names, so a crash meanwhile does no harm.
    """
    are_adjacent = earlier.is_append and later.is_append and earlier.size == later.keep
    if not (are_adjacent and earlier.spool and earlier.length + later.length <= _LONGEST_JOINED_APPEND):
        return None
    joined = replace(earlier, extents=list(earlier.extents))
    try:
        for start, end in later.extents:
            joined.write(start, later.read(start, end))
    except OSError:
        return None
    return joined
