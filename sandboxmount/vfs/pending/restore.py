"""Shows the changes that an earlier mount left unsent, as if they had just been made.

Other mounts wait for those to be delivered before they answer about their paths. One with no link cannot.
"""

from contextlib import suppress
from stat import S_IFDIR, S_IFLNK, S_IFREG

from sandboxmount.remote import NoAnswer, Op, User, Version
from sandboxmount.vfs.outbox import QueuedChange, Spool
from sandboxmount.vfs.pending.changes import Changes
from sandboxmount.vfs.pending.last_seen import LastSeen
from sandboxmount.vfs.pending.overlay import Layer
from sandboxmount.vfs.pending.records import Subjects
from sandboxmount.vfs.tree import Inode, Place, Tree

_TYPES = {Op.WRITE: S_IFREG, Op.MKDIR: S_IFDIR, Op.SYMLINK: S_IFLNK, Op.MKNOD: 0}  # A node's mode has its type.


class Restorer:
    """A change that does not fit what was last seen stays unshown, and so do later ones at, above or below it."""

    def __init__(self, tree: Tree, changes: Changes, last_seen: LastSeen, user: User) -> None:
        self._tree = tree
        self._changes = changes
        self._last_seen = last_seen
        self._owner = user.uid, user.gid

    def restore(self, queue: list[QueuedChange]) -> None:
        unknown: set[bytes] = set()
        above_unknown: set[bytes] = set()
        for queued in queue:
            change = queued.change
            # One that amends a write moves the file's version, so the file's later writes must follow on from it.
            if change.is_optional and not change.amends_our_write:
                continue
            is_shown = False
            moves_unknown = change.op is Op.RENAME and not above_unknown.isdisjoint(change.paths)
            is_in_unknown = not unknown.isdisjoint([*change.paths, *queued.touched.ancestors])
            if not (moves_unknown or is_in_unknown or queued.row.is_damaged):
                with suppress(NoAnswer):
                    is_shown = self._show(queued)
            if not (is_shown or change.is_optional):
                unknown.update(change.paths)
                above_unknown.update(queued.touched.ancestors)

    def _show(self, queued: QueuedChange) -> bool:
        change, row = queued.change, queued.row
        if change.op is Op.SETATTR and change.path == self._tree.root.name:
            return self._adopt(queued, Subjects(self._tree.root))
        if change.base is None or (place := self._last_seen.place_of(change.path)) is None:
            return False
        inode = self._last_seen.find(place)
        if change.op in _TYPES and (change.create or change.op is not Op.WRITE):
            if inode and inode.has_pending:
                return False
            mode = _TYPES[change.op] | (0o777 if change.mode is None else change.mode)
            with self._tree.creating(place.directory, mode, self._owner, change.target) as inode:
                self._tree.restore(inode, row.file, change.base)
                if change.op is not Op.WRITE:
                    return self._adopt(queued, Subjects(inode, target=place))
                self._tree.add_name(inode, place)
                return self._adopt(queued, Subjects(inode))
        if inode is None or not _may_be(inode, row.file) or (change.op is Op.WRITE and not inode.shown.is_file):
            return False
        if change.op is Op.RENAME:
            return _has_inode_of(inode, change.base) and self._show_rename(queued, inode, place)
        if change.op in (Op.UNLINK, Op.RMDIR):
            return self._adopt(queued, Subjects(inode, source=place))
        return change.op in (Op.WRITE, Op.SETATTR) and self._adopt(queued, Subjects(inode))

    def _show_rename(self, queued: QueuedChange, inode: Inode, source: Place) -> bool:
        change = queued.change
        if (target := self._last_seen.place_of(change.paths[-1])) is None:
            return False
        displaced = self._last_seen.find(target)
        if displaced and change.replaces:
            if displaced is inode or not _may_be(displaced, queued.row.replaced_file):
                return False
            self._tree.restore(displaced, queued.row.replaced_file, change.replaces)
        elif change.replaces or (displaced and displaced.has_pending):
            return False
        return self._adopt(queued, Subjects(inode, source, target, displaced if change.replaces else None))

    def _adopt(self, queued: QueuedChange, subjects: Subjects) -> bool:
        change, inode, layer = queued.change, subjects.inode, None
        if change.base:
            self._tree.restore(inode, queued.row.file, change.base)
        if change.op is Op.WRITE:
            keep = inode.shown.size if change.keep is None else change.keep
            spool = Spool(queued.row.spool) if queued.row.spool else None
            layer = Layer(change.size, keep, change.append, spool, list(change.extents))
            inode.show_write(now := self._tree.times.now_ns(), change.size)
            inode.show_attributes(now, change.mode, change.uid, change.gid, change.mtime_ns)
        self._changes.adopt(queued, subjects, layer)
        return True


def _may_be(inode: Inode, file_id: int) -> bool:
    """Whether the inode can be the file that has this id in the journal."""
    return not inode.has_pending or inode.file_id == file_id


def _has_inode_of(inode: Inode, base: Version) -> bool:
    """If not, the listing may be from after a rename that got no answer, and showing that again would undo it."""
    return inode.has_pending or not (base.inode and inode.shown.inode) or base.inode == inode.shown.inode
