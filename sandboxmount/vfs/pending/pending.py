"""The parts that hold our unsent changes, and changes to names and attributes."""

import errno
from dataclasses import replace
from typing import Any

from sandboxmount.remote import Change, Op, Remote, User, os_error
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.git_files import git_file
from sandboxmount.vfs.outbox import Outbox
from sandboxmount.vfs.pending.changes import Changes
from sandboxmount.vfs.pending.dates import DateOrder
from sandboxmount.vfs.pending.drafts import Drafts
from sandboxmount.vfs.pending.records import PendingFiles, Subjects
from sandboxmount.vfs.pending.removed import RemovedFiles
from sandboxmount.vfs.pending.restore import Restorer
from sandboxmount.vfs.pending.results import Results
from sandboxmount.vfs.pending.shown_names import ShownNames
from sandboxmount.vfs.pending.successors import Successors
from sandboxmount.vfs.pending.writes import Writes
from sandboxmount.vfs.staleness import Staleness
from sandboxmount.vfs.tree import Inode, Place, Tree, number_to_check

_LONG_UPLOAD = 1 << 20


class Pending:
    """Both write modes take the same path. They differ only in `calls_wait`: whether a call waits for its change."""

    def __init__(
        self, remote: Remote, tree: Tree, cache: Cache, outbox: Outbox, staleness: Staleness, *, calls_wait: bool
    ) -> None:
        self.calls_wait = calls_wait
        self._tree = tree
        self._outbox = outbox
        self.wait_for_room = outbox.wait_for_room
        self.files = PendingFiles()
        self.changes = Changes(tree, cache, self.files, outbox)
        self.paths, self.unshown = self.changes.paths, self.changes.unshown
        self.drafts = Drafts(tree, cache, outbox, self.files, self.changes, staleness)
        self.removed = RemovedFiles(cache, outbox, self.files, self.changes)
        dates = DateOrder(tree, outbox, self.changes)
        self.writes = Writes(
            tree, cache, outbox, self.files, self.changes, self.drafts, self.removed, dates, calls_wait
        )
        self.names = ShownNames(tree, cache, self.changes, self.removed, staleness, Successors(remote))
        self.results = Results(tree, cache, self.files, self.changes, self.drafts, dates, staleness)

    def restore(self, user: User) -> None:
        """Show what an earlier mount left unsent. Call it before the outbox runs."""
        Restorer(self._tree, self.changes, self.names.last_seen, user).restore(self._outbox.queued_below(b"/"))

    def draft_lengths(self) -> list[int]:
        """The bytes in each draft that will become a change."""
        return [draft.layer.length for inode, draft in self.drafts.items() if inode.has_name and not draft.lock]

    def check_invariants(self) -> None:
        self.changes.check_invariants()
        assert all(each in each.inode.handles for each in (*self.files.unflushed, *self.files.errors))
        spools = [draft.layer.spool for _, draft in self.drafts.items()]
        self._outbox.check_invariants([spool.path for spool in spools if spool and spool.path])

    async def wait_to_submit(self, *inodes: Inode, frees_room: bool = False) -> None:
        """Return at a moment when a change may be submitted with the paths of these inodes."""
        await self.wait_for_room(frees_room=frees_room)
        await self.paths.wait_until_decided(*inodes)

    async def wait_for_paths(self, *inodes: Inode, frees_room: bool = False) -> None:
        """Likewise, for a change that cannot do without their paths."""
        await self.wait_to_submit(*inodes, frees_room=frees_room)
        for inode in inodes:
            if not inode.is_reachable:
                raise os_error(errno.ENOENT if inode.is_unlinked else errno.ESTALE)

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
        moving, leaving = self.files.below(moved), self.files.below(removed)
        queued = sum(pending.queued.length for file in (*moving, *leaving) for pending in file.changes.values())
        return queued + sum(file.draft.layer.length for file in moving if file.draft) <= _LONG_UPLOAD

    def cancel_unsent_create(self, inode: Inode, place: Place) -> bool:
        """Remove a file that the sandbox has not heard of, so that it never does. False if it may have."""
        if is_cancelled := self.changes.cancel_unsent_create(inode):
            self._tree.remove_name(inode, place)
            self.changes.on_shown(Change(Op.UNLINK, place.path), inode)
            self._release_if_closed(inode)
        return is_cancelled

    async def set_attributes(self, inode: Inode, values: dict[str, Any]) -> None:
        """`values` go by the names of their fields in `Change`."""
        draft, is_being_written = self.drafts.get(inode), not self.files.unflushed.isdisjoint(inode.handles)
        # A file that is being written from scratch takes these along: its creation, bytes and mode are one change.
        if inode.is_unlinked or (draft and (draft.creates or (draft.layer.is_whole and is_being_written))):
            inode.show_attributes(self._tree.times.now_ns(), *map(values.get, ("mode", "uid", "gid", "mtime_ns")))
        elif inode.is_reachable:
            # Vim gives a file the mode that it has just made it with. If the sandbox gets in between, nothing is lost.
            is_repeat = inode.is_local_only and inode.shown.is_file and values == {"mode": inode.shown.mode & 0o7777}
            change = Change(Op.SETATTR, inode.path, base=inode.remote_version, is_optional=is_repeat, **values)
            await self.perform(replace(change, linked_inode=number_to_check(inode)), inode)
        else:
            raise os_error(errno.ESTALE)
        if draft := self.drafts.get(inode):
            draft.attributes.update(values)

    def _release_if_closed(self, removed: Inode) -> None:
        """A granted lock has a draft even after its last handle has closed."""
        if removed.is_unlinked and not removed.handles:
            self.drafts.discard(removed)


def _with_precondition(change: Change) -> Change:
    """Two of git's objects with one name are the same, and git touches one only to keep it from being pruned."""
    if (file := git_file(change.paths[-1])) and file.is_object:
        if change.op is Op.RENAME and not change.flags:
            return change
        if change.op is Op.SETATTR and change.is_dated_on_arrival:
            change = replace(change, is_optional=True)
    return replace(change, base_is_required=True)
